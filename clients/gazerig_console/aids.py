"""Measures of a picture that guide focus and exposure."""

from typing import Literal

import cv2
import numpy as np

from gazerig_protocol.messages.base import Record
from gazerig_protocol.ring import Image

BINS = 64
CLIPPED = 250
MOST_CLIPPED_SHARE = 0.03  # Glints clip by design, and cover less than this.
DIMMEST_SKIN = 60
_SKIN_QUANTILE = 0.8
_FINE_PX, _COARSE_PX = 1.0, 3.0
_FAINTEST_EDGE = 1.2  # Grey levels for each pixel. Below this, only noise would be measured.


class Exposure(Record, frozen=True):
    histogram: list[int]
    skin: int  #: The grey level of the brighter parts.
    clipped_share: float
    verdict: Literal["dark", "good", "clipped"]


def exposure(regions: list[Image]) -> Exposure:
    counts = sum(cv2.calcHist([region], [0], None, [256], [0, 256]) for region in regions)
    counts = np.ravel(counts).astype(int)
    skin = int(np.searchsorted(counts.cumsum(), _SKIN_QUANTILE * counts.sum()))
    clipped_share = float(counts[CLIPPED:].sum() / counts.sum())
    return Exposure(
        counts.reshape(BINS, -1).sum(1).tolist(),
        skin,
        clipped_share,
        "clipped" if clipped_share > MOST_CLIPPED_SHARE else "dark" if skin < DIMMEST_SKIN else "good",
    )


def sharpness(region: Image) -> float | None:
    """From 0 to 1: how much of its strongest edges' slope a further blur takes away. None with no edges.

    It is a ratio, so exposure does not move it, and the fourth power leaves noise little say. Only the
    region's middle counts, which is the eye and not the brow or a frame of glasses.
    """
    height, width = region.shape
    pixels = region[height // 4 : height - height // 4, width // 4 : width - width // 4].astype(np.float32)
    fine, coarse = (_slope(cv2.GaussianBlur(pixels, (0, 0), sigma)) for sigma in (_FINE_PX, _COARSE_PX))
    return max(0.0, 1 - coarse / fine) if coarse > _FAINTEST_EDGE else None


def _slope(pixels: cv2.typing.MatLike) -> float:
    across, down = (cv2.Sobel(pixels, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
    squares = across * across + down * down
    return float(np.mean(squares * squares) ** 0.25)
