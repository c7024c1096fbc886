"""Where to look: spots darker than what surrounds them on nearly every side, at any size.

The picture is reduced to a grid of cells, and that to a pyramid. Grids are flat arrays with a
margin, so that each pass is one long loop which the compiler turns into vector instructions.
"""

import math

import numpy as np

from gazerig_inference.features.kernel import Floats, Image, Levels, kernel

_MARGIN = 4  # Cells beyond the region: the widest ring, and one for smoothing.
_RADIUS_PER_RING = 0.62  # The disc that scores best, as a share of the ring's radius.
_FAINTEST = 0.025


@kernel
def dark_spots(
    image: Image, left: int, top: int, width: int, height: int, cell_px: int, largest_px: float, count: int
) -> Floats:
    """The best spots of a region, best first. Rows: x, y, radius, and contrast from 0 to 1."""
    columns, rows = max(width // cell_px, 1), max(height // cell_px, 1)
    grid, stride = _reduce(image, left, top, columns, rows, cell_px), columns + 2 * _MARGIN
    floor = np.float32(4 + 0.25 * grid.sum() / len(grid))  # Keeps noise in the blacks from scoring.
    spots = np.zeros((count, 4))
    across = stride // stride  # A literal 1 would have Numba compile each filter twice.
    size_px = float(cell_px)
    while min(rows, columns) >= 3 and 2 * _RADIUS_PER_RING * size_px <= largest_px:
        smooth, spare = grid.copy(), grid.copy()
        for darken in (1.0, -1.0):  # A grey opening takes the glints out.
            _extreme(grid, spare, across, darken)
            _extreme(spare, grid, stride, darken)
        _smooth(grid, spare, across)
        _smooth(spare, smooth, stride)
        for ring in range(2, 4):
            _contrast(smooth, spare, stride, ring, floor)
            radius_px = ring * _RADIUS_PER_RING * size_px
            _collect(spare, rows, columns, left - 0.5, top - 0.5, size_px, radius_px, spots)
        grid = _halve(grid, rows, columns)
        rows, columns, size_px = rows // 2, columns // 2, size_px * 2
        stride = columns + 2 * _MARGIN
    found = 0
    while found < count and spots[found, 3] > 0:
        found += 1
    _put_inner_first(spots[:found])
    return spots[:found]


@kernel
def _reduce(image: Image, left: int, top: int, columns: int, rows: int, cell_px: int) -> Levels:
    """Four pixels stand for each cell: most of a large frame is never read."""
    stride, near, far = columns + 2 * _MARGIN, cell_px // 4, 3 * cell_px // 4
    grid = np.empty((rows + 2 * _MARGIN) * stride, np.float32)
    first, second = np.empty(stride, np.uint32), np.empty(stride, np.uint32)
    for i in range(stride):
        x = left + (i - _MARGIN) * cell_px
        first[i] = min(max(x + near, 0), image.shape[1] - 1)
        second[i] = min(max(x + far, 0), image.shape[1] - 1)
    for row in range(rows + 2 * _MARGIN):
        y = top + (row - _MARGIN) * cell_px
        upper = image[min(max(y + near, 0), image.shape[0] - 1)]
        lower = image[min(max(y + far, 0), image.shape[0] - 1)]
        line = grid[row * stride :]
        for i in range(stride):
            total = np.int32(upper[first[i]]) + upper[second[i]] + lower[first[i]] + lower[second[i]]
            line[i] = np.float32(np.int32(total)) * np.float32(0.25)
    return grid


@kernel
def _extreme(source: Levels, result: Levels, step: int, darken: float) -> None:
    centre, after, line, sign = source[step:], source[2 * step :], result[step:], np.float32(darken)
    for i in range(len(after)):
        line[i] = sign * min(sign * source[i], sign * centre[i], sign * after[i])


@kernel
def _smooth(source: Levels, result: Levels, step: int) -> None:
    centre, after, line = source[step:], source[2 * step :], result[step:]
    for i in range(len(after)):
        line[i] = np.float32(0.2) * (source[i] + after[i]) + np.float32(0.6) * centre[i]


@kernel
def _halve(grid: Levels, rows: int, columns: int) -> Levels:
    stride, half_stride = columns + 2 * _MARGIN, columns // 2 + 2 * _MARGIN
    half = np.empty((rows // 2 + 2 * _MARGIN) * half_stride, np.float32)
    for row in range(rows // 2 + 2 * _MARGIN):
        upper = grid[min(max(2 * row - _MARGIN, 0), rows + 2 * _MARGIN - 2) * stride :]
        lower, line = upper[stride:], half[row * half_stride :]
        for i in range(half_stride):
            j = np.uint32(min(max(2 * i - _MARGIN, 0), stride - 2))
            k = np.uint32(j + 1)
            line[i] = np.float32(0.25) * (upper[j] + upper[k] + lower[j] + lower[k])
    return half


@kernel
def _contrast(grid: Levels, result: Levels, stride: int, ring: int, floor: np.float32) -> None:
    """Compare each cell with the darkest two of eight around it: lines and corners score little."""
    # Between the axes, the cells nearest to the ring are a knight's move away, or two each way.
    start, slant, other = ring * (stride + 1), (ring - 1) * stride + 2, 2 * stride - (ring - 1)
    centre, line = grid[start:], result[start:]
    a, b, c, d = grid[start - ring :], grid[start + ring :], grid[ring:], grid[start + ring * stride :]
    e, f, g, h = grid[start - slant :], grid[start + slant :], grid[start - other :], grid[start + other :]
    for i in range(len(grid) - 2 * start):
        lowest, second = min(a[i], b[i]), max(a[i], b[i])
        lowest, second = min(lowest, c[i]), min(second, max(lowest, c[i]))
        lowest, second = min(lowest, d[i]), min(second, max(lowest, d[i]))
        lowest, second = min(lowest, e[i]), min(second, max(lowest, e[i]))
        lowest, second = min(lowest, f[i]), min(second, max(lowest, f[i]))
        lowest, second = min(lowest, g[i]), min(second, max(lowest, g[i]))
        lowest, second = min(lowest, h[i]), min(second, max(lowest, h[i]))
        around = np.float32(0.5) * (lowest + second)
        line[i] = (around - centre[i]) / (around + centre[i] + floor)


@kernel
def _collect(
    contrast: Levels,
    rows: int,
    columns: int,
    left: float,
    top: float,
    size_px: float,
    radius_px: float,
    spots: Floats,
) -> None:
    stride = columns + 2 * _MARGIN
    for row in range(rows):
        start = (row + _MARGIN) * stride + _MARGIN
        line, bar = contrast[start:], np.float32(max(_FAINTEST, spots[-1, 3]))
        above = 0
        for i in range(columns):
            above += line[i] > bar
        for i in range(columns if above else 0):
            if line[i] <= bar:
                continue
            here, west, east = line[i], contrast[start + i - 1], line[i + 1]
            north, south = contrast[start + i - stride], line[i + stride]
            if here >= max(west, east, north, south):
                x = i + 0.5 + 0.5 * (east - west) / (2 * here - east - west + 1e-9)
                y = row + 0.5 + 0.5 * (south - north) / (2 * here - south - north + 1e-9)
                _insert(spots, left + x * size_px, top + y * size_px, radius_px, float(here))


@kernel
def _insert(spots: Floats, x: float, y: float, radius: float, contrast: float) -> None:
    """Keep the list sorted, and only the better of two spots of one size that overlap."""
    slot = len(spots) - 1
    for i in range(len(spots)):
        if spots[i, 2] == radius and (spots[i, 0] - x) ** 2 + (spots[i, 1] - y) ** 2 < 2 * radius**2:
            slot = i
            break
    if contrast <= spots[slot, 3]:
        return
    while slot and spots[slot - 1, 3] < contrast:
        for j in range(4):
            spots[slot, j] = spots[slot - 1, j]
        slot -= 1
    spots[slot, 0], spots[slot, 1], spots[slot, 2], spots[slot, 3] = x, y, radius, contrast


@kernel
def _put_inner_first(spots: Floats) -> None:
    """An iris often stands out more than the pupil in it: a small spot takes the place of one around it."""
    for outer in range(len(spots)):
        best, most = outer, spots[outer, 3]
        for inner in range(outer + 1, len(spots)):
            apart = math.hypot(spots[inner, 0] - spots[outer, 0], spots[inner, 1] - spots[outer, 1])
            merit = spots[inner, 3] * (spots[outer, 2] / spots[inner, 2]) ** 0.7
            if apart + 0.5 * spots[inner, 2] < spots[outer, 2] and merit > most:
                best, most = inner, merit
        for row in range(best, outer, -1):
            for j in range(4):
                spots[row, j], spots[row - 1, j] = spots[row - 1, j], spots[row, j]
