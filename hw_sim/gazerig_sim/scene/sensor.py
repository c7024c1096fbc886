"""From light to grey levels, and the coarse grid on which all but the eyes is drawn."""

import functools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.rig import Camera
from gazerig_protocol.ring import Image
from gazerig_sim.scene import raster
from gazerig_sim.scene.face import Picture, mottle

GAIN_NONUNIFORMITY = 0.005
_BANK = 1 << 21
_COARSE_MM = 1.0

Window = tuple[int, int, int, int]  #: Left, top, right and bottom, on the coarse grid's lines.


@functools.cache
def _noise_bank() -> NDArray[np.int8]:
    """Fresh numbers for every pixel would take longer than a frame, so each row starts anywhere in this."""
    noise = np.random.default_rng(0).standard_normal(_BANK, np.float32) * raster.NOISE_STEPS
    return np.clip(noise.round(), -127, 127).astype(np.int8)


@functools.lru_cache(maxsize=64)
def _feather(height: int, width: int) -> Picture:
    down, across = (
        np.clip(np.minimum(np.arange(n), np.arange(n)[::-1]) / (0.07 * n), 0, 1) for n in (height, width)
    )
    return np.outer(down, across).astype(np.float32)


class Sensor:
    """The coarse grid has one cell of margin all round the frame."""

    def __init__(self, camera: Camera, rng: np.random.Generator) -> None:
        self._rng = rng
        self._width, self._height = camera.size_px
        pixels_per_mm = camera.intrinsics[0, 0] / math.dist(camera.position_mm, camera.aim_mm)
        self.step = max(1, round(pixels_per_mm * _COARSE_MM))
        self.coarse_origin_px = (-self.step, -self.step)
        shape = (-(-self._height // self.step) + 3, -(-self._width // self.step) + 2)
        self.room = np.asarray(np.exp(0.2 * cv2.resize(mottle(rng, (32, 32), 3, 5), shape[::-1])), np.float32)
        self._rows = np.empty((shape[0], shape[1] * self.step), np.float32)
        self._gains = 1 + np.float32(GAIN_NONUNIFORMITY) * rng.standard_normal(
            camera.size_px[::-1], np.float32
        )

    def window(self, x: float, y: float, half_width: float, half_height: float) -> Window | None:
        """A region around a point, or None if it lies outside the frame."""
        step = self.step
        left, top = max(int((x - half_width) // step), 0), max(int((y - half_height) // step), 0)
        right = min(int((x + half_width) // step) + 1, self._width // step)
        bottom = min(int((y + half_height) // step) + 1, self._height // step)
        return (
            (left * step, top * step, right * step, bottom * step) if left < right and top < bottom else None
        )

    def cells(self, coarse: Picture, window: Window) -> Picture:
        """Those under a window, and one more all round."""
        left, top, right, bottom = (edge // self.step for edge in window)
        return coarse[top : bottom + 2, left : right + 2]

    def enlarge(self, cells: Picture) -> Picture:
        step = self.step
        return np.ascontiguousarray(
            cv2.resize(cells, None, fx=step, fy=step)[step:-step, step:-step], np.float32
        )

    def feather(self, shape: tuple[int, ...]) -> Picture:
        """1 within a window, falling to 0 at its edges."""
        return _feather(*shape)

    def expose_frame(self, coarse: Picture, gain: float, out: Image) -> None:
        cv2.resize(coarse, self._rows.shape[::-1], self._rows)
        raster.expose(self._rows, self.step, gain, _noise_bank(), self._starts(out), out)

    def expose_patch(
        self, light: Picture, where: NDArray[np.bool_], origin_px: tuple[int, int], gain: float, out: Image
    ) -> None:
        (x, y), (height, width) = origin_px, light.shape
        light = light * self._gains[y : y + height, x : x + width]
        light = np.asarray(cv2.copyMakeBorder(light, 1, 1, 1, 1, cv2.BORDER_REPLICATE), np.float32)
        pixels = np.empty((height, width), np.uint8)
        raster.expose(light, 1, gain, _noise_bank(), self._starts(pixels), pixels)
        np.copyto(out[y : y + height, x : x + width], pixels, where=where)

    def _starts(self, out: Image) -> NDArray[np.int64]:
        return self._rng.integers(_BANK - out.shape[1], size=len(out))
