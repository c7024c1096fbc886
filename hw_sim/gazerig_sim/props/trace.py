"""One ray a pixel: to a print, or through its window to the mirror and on to the cards on the screens."""

import math

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Matrix, Vector
from gazerig_sim.scene.face import Picture
from gazerig_sim.scene.optics import along, dot
from gazerig_sim.scene.raster import kernel

PAPER_MM = 0.1
_MARGIN_MM = 12.0  # Of blank paper around a sheet's pattern.
_TONER, _ROOM = 0.07, 0.04  # Albedo, against white paper. An LCD is as dark as the room.
_FAR_MM = 1500.0


@kernel
def lens_rays(lens: Vector, rays: NDArray[np.float32]) -> None:
    """Each pixel's x and y at unit depth, by undoing Brown's distortion."""
    focal, centre_x, centre_y, k1, k2, p1, p2, k3 = lens
    for j in range(rays.shape[0]):
        for i in range(rays.shape[1]):
            x = seen_x = (i - centre_x) / focal
            y = seen_y = (j - centre_y) / focal
            for _ in range(4):
                r2 = x * x + y * y
                radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
                x, y = (
                    (seen_x - 2 * p1 * x * y - p2 * (r2 + 2 * x * x)) / radial,
                    (seen_y - 2 * p2 * x * y - p1 * (r2 + 2 * y * y)) / radial,
                )
            rays[j, i, 0], rays[j, i, 1] = x, y


@kernel
def _row(matrix: Matrix, row: int) -> Vec3:
    return matrix[row, 0], matrix[row, 1], matrix[row, 2]


@kernel
def _ink(art: Picture, x: float, y: float) -> float:
    """The albedo at a place given as shares of the art's width and height."""
    x, y = x * art.shape[1] - 0.5, y * art.shape[0] - 0.5
    if not (0 <= x < art.shape[1] - 1 and 0 <= y < art.shape[0] - 1):
        return 1.0
    i, j = int(x), int(y)
    upper = art[j, i] + (x - i) * (art[j, i + 1] - art[j, i])
    lower = art[j + 1, i] + (x - i) * (art[j + 1, i + 1] - art[j + 1, i])
    return float(_TONER + (1 - _TONER) * (upper + (y - j) * (lower - upper)))


@kernel
def trace(
    rays: NDArray[np.float32],
    camera: Matrix,
    art: Picture,
    sheet: tuple[float, float, float, float, float],
    cards: Matrix,
    card_arts: NDArray[np.float32],
    levels: tuple[float, float],
    light: Picture,
    nearness: Picture,
) -> None:
    """Fill in each pixel's grey level and inverse depth. All is in the sheet's axes, from its middle.

    `camera` and each card are rows of x, y and z axis and place; a card's x and y are divided by its size.
    `sheet` is half its width and height, half its window's, and its bow. `levels` are of white paper
    on the sheet and on the screens.
    """
    half_x, half_y, window_x, window_y, bow_mm = sheet
    start = _row(camera, 3)
    for j in range(rays.shape[0]):
        for i in range(rays.shape[1]):
            ray = along(
                along(_row(camera, 2), rays[j, i, 0], _row(camera, 0)), rays[j, i, 1], _row(camera, 1)
            )
            x, y, _ = along(start, -start[2] / ray[2], ray)
            depth = (bow_mm * ((x / half_x) ** 2 - (y / half_y) ** 2) - start[2]) / ray[2]
            x, y, _ = along(start, depth, ray)
            level = _ROOM * levels[0]
            if depth <= 0 or ray[2] <= 0 or abs(x) > half_x + _MARGIN_MM or abs(y) > half_y + _MARGIN_MM:
                depth = _FAR_MM
            elif abs(x) >= window_x or abs(y) >= window_y:
                shading = 1 + 0.0006 * x - 0.0004 * y
                level = levels[0] * shading * _ink(art, (x / half_x + 1) / 2, (y / half_y + 1) / 2)
            else:
                near = (PAPER_MM - start[2]) / ray[2]
                on_mirror, onward = along(start, near, ray), (ray[0], ray[1], -ray[2])
                level, depth = _ROOM * levels[1], 2 * near
                for n in range(len(cards)):
                    offset = along(on_mirror, -1.0, _row(cards[n], 3))
                    far = -dot(offset, _row(cards[n], 2)) / dot(onward, _row(cards[n], 2))
                    hit = along(offset, far, onward)
                    x, y = dot(hit, _row(cards[n], 0)), dot(hit, _row(cards[n], 1))
                    if far > 0 and max(math.fabs(x), math.fabs(y)) < 0.5:
                        level, depth = levels[1] * _ink(card_arts[n], x + 0.5, y + 0.5), near + far
            light[j, i], nearness[j, i] = level, 1 / depth
