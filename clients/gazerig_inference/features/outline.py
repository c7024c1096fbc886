"""From a dark spot to the pupil's outline, to a fraction of a pixel.

Rays from the spot give a rough ellipse. Short profiles across that ellipse then place the edge
where the level rises fastest. A profile that touches anything brighter than the iris, a glint or
a lid, is left out. Every level and length is taken from the spot itself; none is fixed.
"""

import math

import numpy as np

from gazerig_inference.features.conic import Shape, fit_ellipse
from gazerig_inference.features.kernel import Floats, Image, kernel, quantile, sample

_RAYS, _RAY_STEPS, _STEPS_PER_RADIUS = 32, 24, 10
_MOST_PROFILES = 96
_REACH = 6  # Steps of a profile either side of the ellipse.
_SLOPE = (0.775, 0.721, 0.302)  # The derivative of a Gaussian, one, two and three steps out.

#: Grey levels of pupil and iris; shares of the outline seen and hidden by something bright;
#: the edge points' scatter, the centre's standard error and the edge's width, in pixels;
#: how uneven the inside is, as a share of the step from pupil to iris.
Evidence = tuple[float, float, float, float, float, float, float, float]


@kernel
def trace_outline(image: Image, x: float, y: float, radius: float) -> tuple[Shape, Evidence, Floats]:
    """The ellipse, the evidence for it and its edge points. It has no size if nothing was found."""
    points, weights = np.empty((_MOST_PROFILES, 2)), np.empty(_MOST_PROFILES)
    for _ in range(3):
        found = _cast_rays(image, x, y, radius, points)
        shape, scatter, error = fit_ellipse(
            points[:found], x, y, radius, 0.3 + 0.06 * radius, weights[:found]
        )
        size = math.sqrt(shape[2] * shape[3])
        if math.hypot(shape[0] - x, shape[1] - y) + abs(size - radius) < 0.25 * radius:
            break
        # The spot was off: a glint beside it makes it look small. Cast again from the middle.
        if not 0.5 * radius < size < 2 * radius:
            radius *= 1.4
        else:
            x, y, radius = shape[0], shape[1], size
    dark = iris = width = 0.0
    count = hidden = 0
    for final in range(2):
        if shape[3] < 1.5 or shape[2] > 3 * radius:
            return (x, y, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), points[:0]
        size = math.sqrt(shape[2] * shape[3])
        step_px = max(size / 11, 0.6)
        count = min(max(int(2 * math.pi * size / step_px), _RAYS), _MOST_PROFILES) if final else _RAYS
        found, hidden, dark, iris, width = _cross_edge(image, shape, step_px, count, points)
        shape, scatter, error = fit_ellipse(
            points[:found], shape[0], shape[1], size, 0.8 * step_px, weights[:found]
        )
    kept = 0
    for i in range(found if shape[3] > 0 else 0):
        if weights[i] > 0.3:
            points[kept, 0], points[kept, 1] = points[i, 0], points[i, 1]
            kept += 1
    uneven = _unevenness(image, shape, dark) / max(iris - dark, 1.0)
    return shape, (dark, iris, kept / count, hidden / count, scatter, error, width, uneven), points[:kept]


@kernel
def _cast_rays(image: Image, x: float, y: float, radius: float, points: Floats) -> int:
    step = radius / _STEPS_PER_RADIUS
    rays, inner, outer = np.empty((_RAYS, _RAY_STEPS)), np.empty(_RAYS), np.empty(_RAYS)
    for ray in range(_RAYS):
        dx, dy = step * math.cos(2 * math.pi * ray / _RAYS), step * math.sin(2 * math.pi * ray / _RAYS)
        for i in range(_RAY_STEPS):
            rays[ray, i] = sample(image, x + i * dx, y + i * dy)
        inner[ray] = (rays[ray, 3] + rays[ray, 4] + rays[ray, 5]) / 3
        outer[ray] = (rays[ray, 15] + rays[ray, 16] + rays[ray, 17]) / 3
    dark, iris = quantile(inner, 0.3), quantile(outer, 0.4)
    middle, bright = (dark + iris) / 2, iris + 1.5 * (iris - dark)
    found = 0
    for ray in range(_RAYS):
        # The likeliest edge has the most dark behind it, whatever noise or glint lies on the way.
        darkness, most, edge = 0.0, -1e30, 0
        for i in range(1, _RAY_STEPS - 3):
            level = rays[ray, i]
            darkness += (middle - min(max(level, dark), iris)) * (0.3 if level > bright else 1.0)
            if level < middle <= rays[ray, i + 1] and darkness > most:
                most, edge = darkness, i
        if edge > 1 and max(rays[ray, edge + 2], rays[ray, edge + 3]) < bright:
            reach = step * (edge + (middle - rays[ray, edge]) / (rays[ray, edge + 1] - rays[ray, edge]))
            points[found, 0] = x + reach * math.cos(2 * math.pi * ray / _RAYS)
            points[found, 1] = y + reach * math.sin(2 * math.pi * ray / _RAYS)
            found += 1
    return found


@kernel
def _cross_edge(
    image: Image, shape: Shape, step_px: float, count: int, points: Floats
) -> tuple[int, int, float, float, float]:
    """Edge points found, profiles hidden, the levels of pupil and iris, and the edge's width."""
    x, y, major, minor, angle = shape
    cos, sin = math.cos(angle), math.sin(angle)
    profiles, lines = np.empty((count, 2 * _REACH + 1)), np.empty((count, 4))
    inner, outer, slopes = np.empty(count), np.empty(count), np.zeros(2 * _REACH + 1)
    # Profiles keep their places when the axes turn, as those of a near circle do from frame to frame.
    along, across = cos, -sin
    turn_cos, turn_sin = math.cos(2 * math.pi / count), math.sin(2 * math.pi / count)
    for k in range(count):
        u, v, normal_u, normal_v = major * along, minor * across, minor * along, major * across
        scale = step_px / math.sqrt(normal_u**2 + normal_v**2)
        at_x, at_y = x + u * cos - v * sin, y + u * sin + v * cos
        dx, dy = scale * (normal_u * cos - normal_v * sin), scale * (normal_u * sin + normal_v * cos)
        lines[k, 0], lines[k, 1], lines[k, 2], lines[k, 3] = at_x, at_y, dx, dy
        for i in range(2 * _REACH + 1):
            profiles[k, i] = sample(image, at_x + (i - _REACH) * dx, at_y + (i - _REACH) * dy)
        inner[k] = (profiles[k, 1] + profiles[k, 2]) / 2
        outer[k] = (profiles[k, 2 * _REACH - 1] + profiles[k, 2 * _REACH - 2]) / 2
        along, across = along * turn_cos - across * turn_sin, along * turn_sin + across * turn_cos
    dark, iris = quantile(inner, 0.35), quantile(outer, 0.4)
    rise = max(iris - dark, 1.0)
    found, hidden, steepness = 0, 0, 0.0
    for k in range(count):
        peak = 3
        for i in range(3, 2 * _REACH - 2):
            slope = 0.0
            for j in range(3):
                slope += _SLOPE[j] * (profiles[k, i + j + 1] - profiles[k, i - j - 1])
            slopes[i] = slope
            if slope > slopes[peak]:
                peak = i
        brightest = fall = 0.0
        for i in range(1, 2 * _REACH):
            brightest = max(brightest, profiles[k, i])
            fall = max(fall, brightest - profiles[k, i])
        if brightest > iris + 0.8 * rise or fall > 0.5 * rise:
            hidden += 1
        elif 3 < peak < 2 * _REACH - 3 and slopes[peak] > 0.4 * rise and inner[k] < dark + 0.5 * rise:
            before, after = slopes[peak] - slopes[peak - 1], slopes[peak] - slopes[peak + 1]
            offset = peak - _REACH + 0.5 * (before - after) / (before + after + 1e-9)
            points[found, 0] = lines[k, 0] + offset * lines[k, 2]
            points[found, 1] = lines[k, 1] + offset * lines[k, 3]
            steepness += (profiles[k, peak + 1] - profiles[k, peak - 1]) / (2 * step_px)
            found += 1
    return found, hidden, dark, iris, rise * found / max(steepness, 1e-9)


@kernel
def _unevenness(image: Image, shape: Shape, dark: float) -> float:
    """How far the darkest part of the inside lies below its rim: an iris has a pupil in it."""
    x, y, major, minor, angle = shape
    levels = np.empty(32)
    for i in range(32):  # A sunflower's spiral covers a disc evenly.
        reach = 0.7 * math.sqrt((i + 0.5) / 32)
        u, v = major * reach * math.cos(2.39996 * i), minor * reach * math.sin(2.39996 * i)
        levels[i] = sample(
            image,
            x + u * math.cos(angle) - v * math.sin(angle),
            y + u * math.sin(angle) + v * math.cos(angle),
        )
    return dark - quantile(levels, 0.15)
