"""A rig with cards on its screens, and its cameras' pictures of a sheet held before them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gazerig_protocol.rig import Camera, Matrix, Rig, Vector
from gazerig_protocol.ring import Image
from gazerig_sim.props import trace
from gazerig_sim.scene import raster
from gazerig_sim.scene.face import Picture
from gazerig_sim.scene.sensor import Sensor

_PAPER_LEVEL = 40.0  # Of white paper that faces one LED at 600 mm, at f/5.6.
_LAMP_LEVEL = 70.0  # Of a card, under a desk lamp: the LEDs face away from the screens.
_BRIGHTEST_PAPER = 220.0  # The operator shortens the exposure if the board would be brighter.
_SHARPEST_PX = 0.75
_BLURS_PX = (0.0, 1.0, 2.5, 6.0)
_LED_GLARE_PX = 28.0  # Out to here, scatter in the lens saturates the sensor around an LED.
_STUCK_ON_MM = 0.4
_CARD_PX = 900


@dataclass(frozen=True)
class Print:
    art: Image
    size_mm: tuple[float, float]
    window_mm: tuple[float, float] = (0.0, 0.0)  #: Of a hole in its middle, with a mirror behind it.
    bow_mm: float = 0.0  #: How far the middles of its edges stand out of its plane.

    @cached_property
    def albedo(self) -> Picture:
        """Toner spreads a little."""
        return np.asarray(cv2.GaussianBlur(self.art.astype(np.float32) / 255, (0, 0), 0.8), np.float32)


class Studio:
    """`cards` holds each screen's four, clockwise from the top left."""

    def __init__(self, rig: Rig, cards: Sequence[Print], seed: int) -> None:
        rng = np.random.default_rng([seed, 8])
        self._rig = rig
        self._sensors = {camera.name: Sensor(camera, rng) for camera in rig.cameras}
        self._rays = {camera.name: np.empty((*camera.size_px[::-1], 2), np.float32) for camera in rig.cameras}
        for camera in rig.cameras:
            trace.lens_rays(_lens(camera), self._rays[camera.name])
        self._card_arts = np.array(
            [cv2.resize(card.albedo, (_CARD_PX, _CARD_PX)) for card in cards], np.float32
        )
        corners = [(screen, side) for screen in rig.screens for side in ((-1, 1), (1, 1), (1, -1), (-1, -1))]
        frames = []
        for card, (screen, side) in zip(cards, corners, strict=True):
            on_screen_mm = rng.normal(np.subtract(screen.size_mm, card.size_mm) / 2 * side, _STUCK_ON_MM)
            right, up, out = screen.rotation.T
            middle_mm = screen.rotation @ np.append(on_screen_mm, trace.PAPER_MM) + screen.centre_mm
            frames.append([right / card.size_mm[0], -up / card.size_mm[1], out, middle_mm])
        self._cards = np.array(frames)

    def photograph(
        self, name: str, sheet: Print, axes: Matrix, middle_mm: Vector, leds: Sequence[int], lamp: bool
    ) -> Image:
        """One camera's frame of a sheet whose right, down and inward directions are the columns of `axes`."""
        camera = self._rig.camera(name)
        seer = np.array([*camera.rotation.T, camera.position_mm - middle_mm]) @ axes
        cards = (self._cards - np.outer([0, 0, 0, 1], middle_mm)) @ axes
        lit_mm = [(led.position_mm - middle_mm) @ axes for led in self._rig.leds if led.channel in leds]
        paper = _PAPER_LEVEL * (5.6 / camera.lens.f_number) ** 2
        paper *= sum(max(-led[2], 0) * 600**2 / float(np.linalg.norm(led)) ** 3 for led in lit_mm)
        levels = (min(float(paper), _BRIGHTEST_PAPER), _LAMP_LEVEL if lamp else 0.1 * _LAMP_LEVEL)
        half_x, half_y, window_x, window_y = (mm / 2 for mm in (*sheet.size_mm, *sheet.window_mm))
        shape = (half_x, half_y, window_x, window_y, sheet.bow_mm)
        light, nearness = np.empty((2, *camera.size_px[::-1]), np.float32)
        trace.trace(
            self._rays[name], seer, sheet.albedo, shape, cards, self._card_arts, levels, light, nearness
        )
        light = _defocus(camera, light, nearness)
        for led_mm in lit_mm:
            towards_mm = led_mm * (1, 1, -1) + (0, 0, 2 * trace.PAPER_MM) - seer[3]
            x, y, _ = seer[3] - towards_mm * seer[3, 2] / towards_mm[2]
            if max(led_mm[2], seer[3, 2]) < 0 and abs(x) < window_x and abs(y) < window_y:
                right, down, ahead = seer[:3] @ towards_mm
                _add_glare(light, raster.project(right, down, ahead, _lens(camera)))
        frame = np.empty(light.shape, np.uint8)
        self._sensors[name].expose_patch(light, np.ones(light.shape, bool), (0, 0), 1.0, frame)
        return frame


def _lens(camera: Camera) -> Vector:
    return np.array([camera.intrinsics[0, 0], *camera.intrinsics[:2, 2], *camera.lens.distortion])


def _defocus(camera: Camera, light: Picture, nearness: Picture) -> Picture:
    """Blend between a few blurs, by how far each pixel is out of focus."""
    aperture_px = camera.intrinsics[0, 0] * camera.lens.focal_mm / camera.lens.f_number
    focus = 1 / math.dist(camera.position_mm, camera.aim_mm)
    blur_px = cv2.blur(np.abs(nearness - np.float32(focus)), (9, 9)) * np.float32(aperture_px / 4)
    result = cv2.GaussianBlur(light, (0, 0), _SHARPEST_PX)
    for less, more in itertools.pairwise(_BLURS_PX):
        share = np.clip((blur_px - np.float32(less)) / np.float32(more - less), 0, 1)
        result += share * (cv2.GaussianBlur(light, (0, 0), math.hypot(_SHARPEST_PX, more)) - result)
    return np.asarray(result, np.float32)


def _add_glare(light: Picture, at_px: tuple[float, float]) -> None:
    down, across = (
        np.arange(n, dtype=np.float32) - np.float32(c) for n, c in zip(light.shape, at_px[::-1], strict=True)
    )
    squared = (down[:, None] ** 2 + across**2) / np.float32(_LED_GLARE_PX**2) + np.float32(0.1)
    light += np.float32(255) / (squared * np.sqrt(squared))
