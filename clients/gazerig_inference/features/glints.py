"""Small bright spots near a pupil, each with its centre to a fraction of a pixel."""

import math

import numpy as np

from gazerig_inference.features.conic import Shape
from gazerig_inference.features.kernel import Floats, Image, kernel, ring_level

MOST_GLINTS = 24
_SUMMIT_PX = 0.75  # How far an unsaturated glint's centre can be from its brightest pixel.


@kernel
def find_glints(
    image: Image, pupil: Shape, dark: float, iris: float, reach_px: float, ring_px: int
) -> Floats:
    """Spots within reach of the pupil that fit inside the ring. Rows: x, y, area and strength."""
    glints, found = np.empty((MOST_GLINTS, 4)), 0
    least = min(max(0.6 * iris, 12.0), 0.4 * (255 - iris))
    flags = np.empty(int(2 * reach_px) + 2, np.uint8)
    for y in range(
        max(int(pupil[1] - reach_px), ring_px), min(int(pupil[1] + reach_px), image.shape[0] - ring_px)
    ):
        half = math.sqrt(max(reach_px**2 - (y - pupil[1]) ** 2, 0.0))
        left, right = max(int(pupil[0] - half), ring_px), min(int(pupil[0] + half), image.shape[1] - ring_px)
        if right <= left or not _flag_row(image, y, left, right, ring_px, max(int(least), 4), flags):
            continue
        for x in range(left, right):
            if not flags[x - left] or not _is_summit(image, x, y) or image[y, x] < iris + least:
                continue
            known = False
            for i in range(found):  # A saturated glint has a flat top, with many summits.
                known |= (glints[i, 0] - x) ** 2 + (glints[i, 1] - y) ** 2 < 2 + glints[i, 2] / 2
            if known:
                continue
            spot = _measure(image, x, y, ring_px, pupil, iris - dark, iris, least)
            for i in range(found):
                known |= (glints[i, 0] - spot[0]) ** 2 + (glints[i, 1] - spot[1]) ** 2 < 2 + glints[i, 2] / 4
            if spot[3] > 0 and not known:
                found = _insert(glints, found, spot)
    return glints[:found]


@kernel
def _flag_row(image: Image, y: int, left: int, right: int, ring_px: int, least: int, flags: Image) -> bool:
    """Flag pixels well above at least three of four around them. The fourth may be another glint."""
    here, west, east = image[y, left:], image[y, left - ring_px :], image[y, left + ring_px :]
    north, south = image[y - ring_px, left:], image[y + ring_px, left:]
    flagged = np.uint8(0)
    for i in range(right - left):
        second = max(min(west[i], east[i]), min(north[i], south[i]))
        second = max(second, min(max(west[i], east[i]), max(north[i], south[i])))
        flags[i] = np.int16(np.int16(here[i]) - np.int16(second)) >= np.int16(least)
        flagged = max(flagged, flags[i])
    return bool(flagged)


@kernel
def _is_summit(image: Image, x: int, y: int) -> bool:
    for row in range(y - 1, y + 2):
        for column in range(x - 1, x + 2):
            if image[row, column] > image[y, x]:
                return False
    return True


@kernel
def _measure(
    image: Image, x: int, y: int, ring_px: int, pupil: Shape, rise: float, iris: float, least: float
) -> tuple[float, float, float, float]:
    peak = float(image[y, x])
    around = ring_level(image, float(x), float(y), float(ring_px), 0.7)
    if peak - around < max(least, min(0.4 * around, 0.4 * (255 - around))):  # Skin has bright specks too.
        return 0.0, 0.0, 0.0, 0.0
    ground = max(around, iris)
    spot = _centroid(image, x, y, ring_px, pupil, rise, ground + 0.08 * (peak - ground))
    if peak < 250 and math.hypot(spot[0] - x, spot[1] - y) > _SUMMIT_PX + 0.05 * ring_px:
        # A lid beside it drew the centroid away. Only its top stands clear of the lid.
        spot = _centroid(image, x, y, max(ring_px // 3, 2), pupil, 0.0, ground + 0.55 * (peak - ground))
    return spot


@kernel
def _centroid(
    image: Image, x: int, y: int, ring_px: int, pupil: Shape, rise: float, ground: float
) -> tuple[float, float, float, float]:
    """In a window that follows it and fits the glint, so that neighbours stay out."""
    peak = float(image[y, x])
    cos, sin = math.cos(pupil[4]), math.sin(pupil[4])
    centre_x, centre_y, window = float(x), float(y), 0.7 * ring_px
    area = total = 0.0
    for _ in range(8):
        area = total = moment_x = moment_y = 0.0
        for row in range(max(int(centre_y - window), 0), min(int(centre_y + window) + 2, image.shape[0])):
            for column in range(
                max(int(centre_x - window), 0), min(int(centre_x + window) + 2, image.shape[1])
            ):
                cover = min(window + 0.5 - math.sqrt((column - centre_x) ** 2 + (row - centre_y) ** 2), 1.0)
                if cover <= 0:
                    continue
                # Raise the pupil to the iris's level, or a glint on its edge would lean outwards.
                u = ((column - pupil[0]) * cos + (row - pupil[1]) * sin) / pupil[2]
                v = ((row - pupil[1]) * cos - (column - pupil[0]) * sin) / pupil[3]
                inside = min(max(0.5 + (1 - u * u - v * v) * pupil[3] / 6, 0.0), 1.0)
                height = cover * max(min(image[row, column] + inside * rise, 255.0) - ground, 0.0)
                total += height
                moment_x += height * column
                moment_y += height * row
                area += min(max(2.5 * height / (peak - ground) - 0.65, 0.0), 1.0)
        if total <= 0:
            break
        moved = abs(moment_x / total - centre_x) + abs(moment_y / total - centre_y)
        centre_x, centre_y = moment_x / total, moment_y / total
        fitting = min(1.3 * math.sqrt(area / math.pi) + 1.2, float(ring_px))
        if moved < 0.01 and abs(fitting - window) < 0.1:
            break
        window = fitting
    return centre_x, centre_y, area, total


@kernel
def _insert(glints: Floats, found: int, spot: tuple[float, float, float, float]) -> int:
    """Keep the strongest, in order."""
    if found == len(glints) and spot[3] <= glints[-1, 3]:
        return found
    slot = min(found, len(glints) - 1)
    while slot and glints[slot - 1, 3] < spot[3]:
        for j in range(4):
            glints[slot, j] = glints[slot - 1, j]
        slot -= 1
    for j in range(4):
        glints[slot, j] = spot[j]
    return min(found + 1, len(glints))
