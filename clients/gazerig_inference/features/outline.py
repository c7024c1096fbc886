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
_RAY_X, _RAY_Y = (wave(2 * np.pi * np.arange(_RAYS) / _RAYS) for wave in (np.cos, np.sin))
_MOST_PROFILES = 96
_REACH = 6  # Steps of a profile either side of the ellipse.
_SLOPE = (0.775, 0.721, 0.302)  # The derivative of a Gaussian, one, two and three steps out.
_SEEDS = np.arange(48) + 0.5  # A sunflower's spiral covers a disc evenly.
_DISC_X, _DISC_Y = (0.8 * np.sqrt(_SEEDS / len(_SEEDS)) * wave(2.39996 * _SEEDS) for wave in (np.cos, np.sin))

#: Grey levels of pupil and iris; shares of the outline seen and hidden by something bright;
#: the edge points' scatter, the centre's standard error and the edge's width, in pixels.
Evidence = tuple[float, float, float, float, float, float, float]


@kernel
def rough_outline(image: Image, x: float, y: float, radius: float) -> Shape:
    """An ellipse around a dark spot, good to a pixel or two. It has no size if nothing was found."""
    points, weights = np.empty((_RAYS, 2)), np.empty(_RAYS)
    for _ in range(3):
        found = _cast_rays(image, x, y, radius, points)
        shape = fit_ellipse(points[:found], x, y, radius, 0.3 + 0.06 * radius, weights[:found])[0]
        size = math.sqrt(shape[2] * shape[3])
        if math.hypot(shape[0] - x, shape[1] - y) + abs(size - radius) < 0.25 * radius:
            break
        # The spot was off: a glint beside it makes it look small. Cast again from the dark part's middle.
        if not 0.5 * radius < size < 2.5 * radius:
            radius *= 1.4
        elif sample(image, shape[0], shape[1]) > sample(image, x, y) * 1.5 + 5:
            x, y, radius = (x + shape[0]) / 2, (y + shape[1]) / 2, (radius + size) / 2
        else:
            x, y, radius = shape[0], shape[1], size
    return shape


@kernel
def refine_outline(image: Image, shape: Shape) -> tuple[Shape, Evidence, Floats]:
    """The exact ellipse near a rough one, its evidence and its edge points. It too may have no size."""
    points, weights = np.empty((_MOST_PROFILES, 2)), np.empty(_MOST_PROFILES)
    dark = iris = width = scatter = error = 0.0
    count = hidden = found = 0
    largest = 1.6 * shape[2]
    for turn in range(3):
        if shape[3] < 1.5 or shape[2] > largest or found < 0.4 * (count - hidden):
            return (0.0, 0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), points[:0]
        size = math.sqrt(shape[2] * shape[3])
        # Once the edge's width is known, a sharp one gets shorter profiles, which pass closer to glints.
        step_px = max(min(size / 11, width / 3.5) if turn else size / 11, 0.6)
        count = min(max(int(2 * math.pi * size / step_px), 48), _MOST_PROFILES) if turn else 40
        found, hidden, dark, iris, width = cross_edge(image, shape, step_px, count, (0.0, 0.0), points)
        x, y, _, minor, _ = shape
        shape, scatter, error = fit_ellipse(points[:found], x, y, size, 0.9 * step_px, weights[:found])
        if turn and math.hypot(shape[0] - x, shape[1] - y) + abs(shape[3] - minor) < 0.5 * step_px:
            break
    kept = 0
    for i in range(found if shape[3] > 0 else 0):
        if weights[i] > 0.3:
            points[kept, 0], points[kept, 1] = points[i, 0], points[i, 1]
            kept += 1
    return shape, (dark, iris, kept / count, hidden / count, scatter, error, width), points[:kept]


@kernel
def _cast_rays(image: Image, x: float, y: float, radius: float, points: Floats) -> int:
    step = radius / _STEPS_PER_RADIUS
    rays, inner, outer = np.empty((_RAYS, _RAY_STEPS)), np.empty(_RAYS), np.empty(_RAYS)
    for ray in range(_RAYS):
        dx, dy = step * _RAY_X[ray], step * _RAY_Y[ray]
        for i in range(1, _RAY_STEPS):
            rays[ray, i] = sample(image, x + i * dx, y + i * dy)
        inner[ray] = (rays[ray, 3] + rays[ray, 4] + rays[ray, 5]) / 3
        outer[ray] = (rays[ray, 15] + rays[ray, 16] + rays[ray, 17]) / 3
    dark, iris = quantile(inner, 0.3), quantile(outer, 0.3)
    middle, bright = dark + 0.42 * (iris - dark), iris + 1.2 * (iris - dark)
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
            points[found, 0], points[found, 1] = x + reach * _RAY_X[ray], y + reach * _RAY_Y[ray]
            found += 1
    return found


@kernel
def cross_edge(
    image: Image, shape: Shape, step_px: float, count: int, known: tuple[float, float], points: Floats
) -> tuple[int, int, float, float, float]:
    """Edge points found, profiles hidden, the levels of pupil and iris, and the edge's width.

    `known` are those levels as they were, or zeros.
    """
    lines = _normals(shape, step_px, count)
    profiles, slopes = np.empty((count, 2 * _REACH + 1)), np.zeros(2 * _REACH + 1)
    inner, outer = np.empty(count), np.empty(count)
    for k in range(count):
        for i in range(2 * _REACH + 1):
            profiles[k, i] = sample(
                image, lines[k, 0] + (i - _REACH) * lines[k, 2], lines[k, 1] + (i - _REACH) * lines[k, 3]
            )
        inner[k] = (profiles[k, 1] + profiles[k, 2]) / 2
        outer[k] = (profiles[k, 2 * _REACH - 1] + profiles[k, 2 * _REACH - 2]) / 2
    dark, iris, spread = _levels(inner, outer, known)
    rise = max(iris - dark, 1.0)
    bright = iris + min(0.3 * rise + 6 * spread, 0.9 * rise)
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
        # A lid's margin can be as dark as the iris, but the skin just beyond it is not.
        far = 8.0
        beyond = sample(image, lines[k, 0] + far * lines[k, 2], lines[k, 1] + far * lines[k, 3])
        lid = min(beyond, 2 * profiles[k, 2 * _REACH] - iris) > iris + 0.9 * rise
        framed = 2 <= lines[k, 0] <= image.shape[1] - 3 and 2 <= lines[k, 1] <= image.shape[0] - 3
        if brightest > bright or fall > 0.4 * rise or lid or inner[k] > iris + 0.2 * rise or not framed:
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
def _levels(inner: Floats, outer: Floats, known: tuple[float, float]) -> tuple[float, float, float]:
    """Of pupil and iris, and the iris's spread, from the profiles that start in the dark."""
    cut, darkest, brightest = (
        (known[0] + known[1]) / 2,
        (known[0] + known[1]) / 2,
        1.7 * known[1] - 0.7 * known[0],
    )
    if not cut:
        cut, brightest = (quantile(inner, 0.15) + quantile(outer, 0.25)) / 2, 255.0
    starts, ends, count = np.empty(len(inner)), np.empty(len(inner)), 0
    for k in range(len(inner)):
        if inner[k] <= cut and darkest <= outer[k] <= brightest:
            starts[count], ends[count] = inner[k], outer[k]
            count += 1
    if count < 3:
        return known[0] or cut, known[1] or cut, 0.0
    dark, iris = quantile(starts[:count], 0.4), quantile(ends[:count], 0.4)
    for k in range(count):
        ends[k] = abs(ends[k] - iris)
    return dark, iris, quantile(ends[:count], 0.5)


@kernel
def _normals(shape: Shape, step_px: float, count: int) -> Floats:
    """Rows: a point of the ellipse, and one step outwards from it."""
    x, y, major, minor, angle = shape
    cos, sin = math.cos(angle), math.sin(angle)
    lines = np.empty((count, 4))
    # The points keep their places when the axes turn, as those of a near circle do from frame to frame.
    along, across = cos, -sin
    turn_cos, turn_sin = math.cos(2 * math.pi / count), math.sin(2 * math.pi / count)
    for k in range(count):
        u, v, normal_u, normal_v = major * along, minor * across, minor * along, major * across
        scale = step_px / math.sqrt(normal_u**2 + normal_v**2)
        lines[k, 0], lines[k, 1] = x + u * cos - v * sin, y + u * sin + v * cos
        lines[k, 2] = scale * (normal_u * cos - normal_v * sin)
        lines[k, 3] = scale * (normal_u * sin + normal_v * cos)
        along, across = along * turn_cos - across * turn_sin, along * turn_sin + across * turn_cos
    return lines


@kernel
def darker_core(image: Image, shape: Shape, dark: float, iris: float) -> tuple[float, float, float, float]:
    """The darkest part of an ellipse's inside as a spot: x, y, radius, contrast. An iris has a marked one."""
    x, y, major, minor, angle = shape
    cos, sin = math.cos(angle), math.sin(angle)
    levels, xs, ys = np.empty(len(_SEEDS)), np.empty(len(_SEEDS)), np.empty(len(_SEEDS))
    for i in range(len(_SEEDS)):
        u, v = major * _DISC_X[i], minor * _DISC_Y[i]
        xs[i], ys[i] = x + u * cos - v * sin, y + u * sin + v * cos
        levels[i] = (sample(image, xs[i] - 0.5, ys[i] - 0.5) + sample(image, xs[i] + 0.5, ys[i] + 0.5)) / 2
    core = quantile(levels, 0.1)
    count, sum_x, sum_y = 1e-9, 0.0, 0.0
    for i in range(len(_SEEDS)):
        if levels[i] <= max(core, (core + dark) / 2):
            count, sum_x, sum_y = count + 1, sum_x + xs[i], sum_y + ys[i]
    radius = 0.8 * math.sqrt(major * minor * count / len(_SEEDS))
    return sum_x / count, sum_y / count, radius, (dark - core) / max(min(iris - dark, dark + core + 8), 1.0)
