"""Attention getters: bold faces that sway gently. They never flash, and none is red."""

import math

import numpy as np

from gazerig_stimulus.artwork import Codes, Figure

# The face's colour, and its ears or petals: their number, the angle between them, and their radius.
_KINDS = (
    ((20, 50, 190), 2, 1.5, 0.27),
    ((0, 85, 40), 7, math.tau / 7, 0.2),
    ((95, 25, 150), 2, 0.8, 0.24),
    ((0, 70, 120), 5, math.tau / 5, 0.26),
    ((40, 40, 40), 3, 0.7, 0.2),
)
TOYS = len(_KINDS)
_FRAMES, _SWAY_S, _SWAY_RAD = 18, 1.2, 0.35
_PETAL_COLOUR, _WHITE, _BLACK = (255, 225, 40), (255, 255, 255), (0, 0, 0)


class Toy(Figure):
    def __init__(self, kind: int, background: int, half_px: int) -> None:
        self.half_px, self._kind, self._background = half_px, _KINDS[kind], background

    def frame_at(self, elapsed_s: float) -> int:
        return int(_FRAMES * elapsed_s / _SWAY_S) % _FRAMES

    def pixels(self, frame: int) -> Codes:
        import cv2

        colour, ears, apart_rad, ear_radius = self._kind
        size, turn = 2 * self.half_px + 1, _SWAY_RAD * math.sin(math.tau * frame / _FRAMES)
        codes = np.full((size, size, 3), self._background, np.uint8)

        def disc(
            angle: float, out: float, radius: float, fill: tuple[int, int, int], arc_deg: int = 360
        ) -> None:
            x, y = 1 + out * math.sin(angle + turn), 1 - out * math.cos(angle + turn)
            centre, axes = (
                (round(x * self.half_px), round(y * self.half_px)),
                (round(radius * self.half_px),) * 2,
            )
            cv2.ellipse(codes, centre, axes, math.degrees(turn), 0, arc_deg, fill, -1, cv2.LINE_AA)

        for ear in range(ears):
            disc(apart_rad * (ear - (ears - 1) / 2), 0.96 - ear_radius, ear_radius, colour)
            disc(apart_rad * (ear - (ears - 1) / 2), 0.96 - ear_radius, 0.65 * ear_radius, _PETAL_COLOUR)
        disc(0, 0, 0.72, colour)
        for angle in (-1.05, 1.05):
            disc(angle, 0.3, 0.19, _WHITE)
            disc(angle, 0.28, 0.1, _BLACK)
        disc(math.pi, 0.2, 0.3, _WHITE, 180)
        return codes
