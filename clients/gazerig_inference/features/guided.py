"""A pupil whose size, shape and grey levels are already known, so that only its place is in question.

That takes far less of its outline than a free ellipse does: a quarter will do, under a low lid or in the
corner of the eye. It is also several times quicker.
"""

import math

import numpy as np

from gazerig_inference.features.conic import Shape, solve
from gazerig_inference.features.kernel import Floats, Image, kernel
from gazerig_inference.features.outline import Evidence, cross_edge

_SPOKES = 24
_COS, _SIN = (wave(2 * np.pi * np.arange(_SPOKES) / _SPOKES) for wave in (np.cos, np.sin))
_ROUGH_PROFILES, _FINE_PROFILES = 40, 80
_EDGE_SD_PX, _OVAL_SD = 0.4, 0.03
_F = np.float32


@kernel
def follow_outline(
    image: Image, expected: Shape, size_sd: float, reach_px: float, known: tuple[float, float]
) -> tuple[Shape, Evidence, Floats]:
    """As `refine_outline`, within reach of an expected ellipse whose size is good to the share `size_sd`."""
    points, weights, change = np.empty((_FINE_PROFILES, 2)), np.empty(_FINE_PROFILES), np.zeros(5)
    _, _, major, minor, angle = expected
    dark, iris = known
    x, y, support = _place(image, expected, reach_px, dark, iris)
    shape, size = (x, y, major, minor, angle), math.sqrt(major * minor)
    step_px, scatter, width = max(size / 11, 0.6), 0.0, 0.0
    count = found = hidden = 0
    for turn in range(3):
        count = _FINE_PROFILES if turn else _ROUGH_PROFILES
        if support > 0.1:
            found, hidden, dark, iris, width = cross_edge(image, shape, step_px, count, known, points)
        if found < 0.09 * count:
            return (0.0, 0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), points[:0]
        scatter = _adjust(
            points[:found], (x, y, major, minor, angle), size_sd, step_px, turn, change, weights
        )
        before, shape = shape, _changed((x, y, major, minor, angle), change)
        if turn and math.hypot(shape[0] - before[0], shape[1] - before[1]) < 0.5 * step_px:
            break
        step_px = max(min(size / 11, width / 3.5), 0.6)
    kept = 0
    for i in range(found):
        if weights[i] > 0.3:
            points[kept, 0], points[kept, 1] = points[i, 0], points[i, 1]
            kept += 1
    error = scatter * math.sqrt(2 / max(kept, 1))
    return shape, (dark, iris, kept / count, hidden / count, scatter, error, width), points[:kept]


@kernel
def _place(
    image: Image, shape: Shape, reach_px: float, dark: float, iris: float
) -> tuple[float, float, float]:
    """Where the most of the ellipse has pupil inside and iris outside, and about what share does."""
    x, y, major, minor, angle = shape
    cell_px = max(int(math.sqrt(major * minor) / 5.5), 1)
    reach, rim = int(reach_px / cell_px) + 1, int(major / cell_px + 2.5)
    side, places = 2 * (reach + rim) + 1, 2 * reach + 1
    left, top = round(x) - (reach + rim) * cell_px, round(y) - (reach + rim) * cell_px
    pupils, irises = np.empty(side * side, np.float32), np.full(side * side, _F(9))
    per_rise, base = _F(0.25 / max(iris - dark, 1.0)), _F(4 * dark)
    first, last = max(-(left // cell_px), 0), min((image.shape[1] - 2 - left) // cell_px + 1, side)
    for row in range(max(-(top // cell_px), 0), min((image.shape[0] - 2 - top) // cell_px + 1, side)):
        upper, lower = image[top + row * cell_px], image[top + row * cell_px + 1]
        for i in range(first, last):
            at, beside = np.uint32(left + i * cell_px), np.uint32(left + i * cell_px + 1)
            total = np.int32(upper[at]) + upper[beside] + lower[at] + lower[beside]
            irises[np.uint32(row * side + i)] = (_F(np.int32(total)) - base) * per_rise
    for i in range(len(pupils)):
        level = irises[i]  # 0 at the pupil's level and 1 at the iris's.
        pupils[i] = min(max(_F(1.75) - _F(2.5) * level, _F(0)), _F(1))
        irises[i] = min(max(min(_F(2.5) * level - _F(0.75), _F(4.5) - _F(2) * level), _F(0)), _F(1))
    scores, cos, sin = np.zeros((places - 1) * side + places, np.float32), math.cos(angle), math.sin(angle)
    for k in range(_SPOKES):
        inner = outer = 0
        for ring in range(2):
            u, v = (
                (major / cell_px + 2.6 * ring - 1.3) * _COS[k],
                (minor / cell_px + 2.6 * ring - 1.3) * _SIN[k],
            )
            inner, outer = outer, (rim + round(u * sin + v * cos)) * side + rim + round(u * cos - v * sin)
        pupil_in, iris_in, pupil_out, iris_out = (
            pupils[inner:],
            irises[inner:],
            pupils[outer:],
            irises[outer:],
        )
        for i in range(len(scores)):
            scores[i] += pupil_in[i] * (iris_out[i] + _F(0.25)) - pupil_out[i] - _F(0.25) * iris_in[i]
    best = 0
    for row in range(places):
        for i in range(row * side, row * side + places):
            if scores[i] > scores[best]:
                best = i
    row, column = divmod(best, side)
    return left + (column + rim) * cell_px + 0.5, top + (row + rim) * cell_px + 0.5, scores[best] / _SPOKES


@kernel
def _adjust(
    points: Floats, shape: Shape, size_sd: float, step_px: float, turn: int, change: Floats, weights: Floats
) -> float:
    """Fit `change` robustly: a shift in pixels, then growth and two kinds of stretch as shares of the size.

    Returns the points' scatter, and fills in their weights.
    """
    size, system, terms = math.sqrt(shape[2] * shape[3]), np.empty((5, 6)), np.empty(6)
    scatter = 0.0
    for attempt in range(4):
        reach_px = max(step_px * (1.6 if turn else 3.0) * 0.75**attempt, 0.7)
        x, y, major, minor, angle = _changed(shape, change)
        cos, sin, total, squares = math.cos(angle), math.sin(angle), 0.0, 0.0
        for row in range(5):
            for column in range(row, 6):
                system[row, column] = 0.0
        for i in range(len(points)):
            dx, dy = points[i, 0] - x, points[i, 1] - y
            u, v = (dx * cos + dy * sin) / major, (dy * cos - dx * sin) / minor
            radius, slope = math.sqrt(u * u + v * v), math.sqrt((u / major) ** 2 + (v / minor) ** 2) + 1e-9
            nx, ny = (u / major * cos - v / minor * sin) / slope, (u / major * sin + v / minor * cos) / slope
            terms[0], terms[1], terms[5] = nx, ny, (radius - 1) * radius / slope
            terms[2], terms[3], terms[4] = nx * dx + ny * dy, nx * dx - ny * dy, nx * dy + ny * dx
            # Lids only ever cut into a pupil, so a point inside is the likelier to be false.
            weights[i] = max(1 - (terms[5] / (reach_px if terms[5] < 0 else 1.5 * reach_px)) ** 2, 0.0) ** 2
            total, squares = total + weights[i], squares + weights[i] * terms[5] ** 2
            for row in range(5):
                for column in range(row, 6):
                    system[row, column] += weights[i] * terms[row] * terms[column]
        for row in range(5):
            pull = (_EDGE_SD_PX / (size if row < 2 else size_sd if row == 2 else _OVAL_SD + size_sd / 2)) ** 2
            system[row, row] += pull
            system[row, 5] -= pull * change[row]
        if solve(system, terms[:5]):
            for row in range(5):
                change[row] += terms[row]
        scatter = math.sqrt(squares / max(total - 2, 1.0))
    return scatter


@kernel
def _changed(shape: Shape, change: Floats) -> Shape:
    x, y, major, minor, angle = shape
    size, oval = math.sqrt(major * minor) * math.exp(change[2]), math.log(major / minor) / 2
    along, across = oval * math.cos(2 * angle) + change[3], oval * math.sin(2 * angle) + change[4]
    stretch = math.exp(math.hypot(along, across))
    return x + change[0], y + change[1], size * stretch, size / stretch, math.atan2(across, along) / 2
