"""Glints, by Loy and Zelinsky's fast radial symmetry."""

import math

import cv2
import numpy as np

from gazerig_inference.features.kernel import Floats, Image, Levels, kernel, ring_level

_RADII_MM = (0.18, 0.35, 0.55)
_WEAKEST = 14  # Of gradients, in grey levels over two pixels.
_LEAST_RISE = 12.0
_STRICTNESS = 2
_MOST_SPOTS, _LEAST_SHARE = 12, 0.03  # Of the strongest spot's symmetry.


def symmetry(image: Image, radii_px: list[int]) -> Levels:
    """High at the centres of bright, round spots of these radii."""
    total = np.zeros(image.shape, np.float32)
    for radius in radii_px:
        total += cv2.GaussianBlur(_votes(image, radius), (3, 3), max(radius / 4, 0.5))
    return np.asarray(total / len(radii_px), np.float32)


def find_spots(image: Image, px_per_mm: float) -> Floats:
    """Rows of x, y and strength, strongest first."""
    radii_px = sorted({max(round(mm * px_per_mm), 1) for mm in _RADII_MM})
    strength = symmetry(image, radii_px)
    summits = cv2.dilate(strength, np.ones((5, 5), np.uint8))
    ys, xs = np.nonzero((strength == summits) & (strength > _LEAST_SHARE * strength.max()))
    order = np.argsort(-strength[ys, xs])[:_MOST_SPOTS]
    spots = np.column_stack([xs, ys, strength[ys, xs]])[order].astype(np.float64)
    _centre(image, spots, radii_px[-1] + 1.0)
    return spots[spots[:, 2] > 0]


@kernel
def _votes(image: Image, radius: int) -> Levels:
    height, width = image.shape
    counts, weights = np.zeros((height, width), np.float32), np.zeros((height, width), np.float32)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            across = np.int32(image[y, x + 1]) - np.int32(image[y, x - 1])
            down = np.int32(image[y + 1, x]) - np.int32(image[y - 1, x])
            if across * across + down * down > _WEAKEST**2:
                size = math.sqrt(across * across + down * down)
                i, j = round(x + radius * across / size), round(y + radius * down / size)
                if 0 <= i < width and 0 <= j < height:
                    counts[j, i] += 1
                    weights[j, i] += size
    most = np.float32(8.0 if radius == 1 else 9.9)
    for y in range(height):
        for x in range(width):
            weights[y, x] *= (min(counts[y, x], most) / most) ** _STRICTNESS / most
    return weights


@kernel
def _centre(image: Image, spots: Floats, reach_px: float) -> None:
    """Move each spot to its centroid above the background: a degree of gaze is less than a pixel.

    One that hardly stands out, like skin between lashes, loses its strength.
    """
    for spot in spots:
        for _ in range(2):
            x, y = spot[0], spot[1]
            ground = ring_level(image, x, y, reach_px + 1, 0.7)
            rise = image[round(y), round(x)] - ground
            if rise < min(_LEAST_RISE + 0.5 * ground, 0.8 * (255 - ground)):
                spot[2] = 0
            ground += 0.15 * rise
            total = moment_x = moment_y = 0.0
            for j in range(max(int(y - reach_px), 0), min(int(y + reach_px) + 2, image.shape[0])):
                for i in range(max(int(x - reach_px), 0), min(int(x + reach_px) + 2, image.shape[1])):
                    if (i - x) ** 2 + (j - y) ** 2 <= reach_px**2:
                        height = max(image[j, i] - ground, 0.0)
                        total, moment_x, moment_y = (
                            total + height,
                            moment_x + height * i,
                            moment_y + height * j,
                        )
            if total > 0:
                spot[0], spot[1] = moment_x / total, moment_y / total
