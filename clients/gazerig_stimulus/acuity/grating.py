"""Stripes that give nothing else away: the same light as the background, no edge, no flash, no aliasing."""

import functools

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.rig import Vector
from gazerig_stimulus.artwork import Codes, Figure

FINEST_PERIOD_PX = 4
LEAST_CYCLES = 2.5
RAMP_S = 0.3
_RAMP_FRAMES = 18
_LEVELS_IN_OCTAVE = 3
_FLAT_SHARE = 0.3  # Of the window's radius, before its raised cosine begins.
_STEPS = 2047  # Each way from the background, in linear light.


def periods_px(half_px: int) -> Vector:
    """Those that a patch can show, finest first."""
    octaves = np.log2(2 * half_px / LEAST_CYCLES / FINEST_PERIOD_PX)
    return np.asarray(
        FINEST_PERIOD_PX * 2 ** (np.arange(int(octaves * _LEVELS_IN_OCTAVE) + 1) / _LEVELS_IN_OCTAVE)
    )


class Grating(Figure):
    """Horizontal, since a panel's pixels sway their neighbours along a row and not down a column."""

    ramp_s = RAMP_S

    def __init__(self, light_cd_m2: Vector, background: int, half_px: int, period_px: float) -> None:
        if period_px < FINEST_PERIOD_PX:
            raise ValueError(f"A period of {period_px} pixels would alias.")
        self.half_px, self._period_px = half_px, period_px
        self._light_cd_m2, self._mean_cd_m2 = light_cd_m2, light_cd_m2[background]
        self._swing_cd_m2 = min(self._mean_cd_m2 - light_cd_m2[0], light_cd_m2[-1] - self._mean_cd_m2)

    def frame_at(self, elapsed_s: float) -> int:
        return min(int(_RAMP_FRAMES * elapsed_s / RAMP_S), _RAMP_FRAMES)

    def pixels(self, frame: int) -> Codes:
        contrast = np.sin(np.pi / 2 * frame / _RAMP_FRAMES) ** 2
        wanted_cd_m2 = self._mean_cd_m2 + contrast * self._swing_cd_m2 * np.linspace(-1, 1, 2 * _STEPS + 1)
        fine_codes = (
            (256 * np.interp(wanted_cd_m2, self._light_cd_m2, np.arange(256))).round().astype(np.uint16)
        )
        # One code is over 1% of the background, so the rounding is left to chance, which keeps the mean.
        dithered = fine_codes[_pattern(self.half_px, self._period_px)] + _noise(self.half_px)
        return np.asarray(dithered >> 8, np.uint8)


@functools.lru_cache(maxsize=2)
def _pattern(half_px: int, period_px: float) -> NDArray[np.intp]:
    """A sine about the centre is odd, so the window leaves its mean at nothing."""
    rows = np.sin(2 * np.pi * np.arange(-half_px, half_px + 1) / period_px).astype(np.float32)
    return np.asarray(np.rint(_STEPS * _window(half_px) * rows[:, None]).astype(np.intp) + _STEPS)


@functools.lru_cache(maxsize=4)
def _window(half_px: int) -> NDArray[np.float32]:
    line = np.linspace(-1, 1, 2 * half_px + 1, dtype=np.float32)
    outwards = np.clip((np.hypot(line, line[:, None]) - _FLAT_SHARE) / (1 - _FLAT_SHARE), 0, 1)
    return np.asarray(np.cos(np.pi / 2 * outwards) ** 2, np.float32)


@functools.lru_cache(maxsize=4)
def _noise(half_px: int) -> Codes:
    return np.random.default_rng(0).integers(256, size=(2 * half_px + 1,) * 2, dtype=np.uint8)
