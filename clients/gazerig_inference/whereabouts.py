"""What earlier bundles say of where a subject's eyes are now, and of what they are doing."""

import math
from collections.abc import Mapping

import numpy as np

from gazerig_inference.eyemodel.anatomy import PIVOT_MM
from gazerig_inference.eyemodel.forward import RADIUS_THEN, SIGHT_THEN, anywhere_near
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.head import Head
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Vector

SEATED_SD_MM = 90.0  #: How far from the seat a head is likely to be.
_HELD_SD_MM, _FRESH_SD_MM = 25.0, 4.5
_FRESH_S, _HOLD_S = 0.08, 0.6  # A frame or two; a long blink.
_FROM_NECK_MM = np.array([0.0, 50.0, 85.0])  # Right, up and forward, to the eyes.
_TO_PUPIL_MM = PIVOT_MM + 3
_USUAL_APART_MM, _WIDEST_APART_MM, _MISALIGNED_MM = 63.0, 78.0, 35.0
_IN_ORBIT_COS = math.cos(math.radians(65))  # No eye turns farther, so the head is not where it was thought.
_SACCADE_RAD_S = 8.0
_DILATION_MM_S = 0.5


class Whereabouts:
    def __init__(self, seat_mm: Vector) -> None:
        self.head = Head()
        self.direction = np.array([0.0, 0.0, -1.0])
        self.pivots_mm = np.array([seat_mm, seat_mm])  #: Each eye's centre of rotation.
        self.apart_mm = _USUAL_APART_MM
        self.last: Mapping[int, Sighting] = {}  #: By side, from the last bundle that showed an eye.
        self.now_s = 0.0
        self._seen_s = -math.inf
        self._pupils: dict[int, tuple[float, Sighting]] = {}  # By side, with its time, however old.

    @property
    def known(self) -> bool:
        return math.isfinite(self._seen_s)

    @property
    def held(self) -> bool:
        """The eyes were seen no longer ago than a blink lasts."""
        return abs(self.now_s - self._seen_s) < _HOLD_S

    @property
    def fresh(self) -> bool:
        return abs(self.now_s - self._seen_s) < _FRESH_S

    @property
    def between_mm(self) -> Vector:
        return np.asarray((self.pivots_mm[0] + self.pivots_mm[1]) / 2)

    @property
    def across_mm(self) -> Vector:
        """From the left eye to the right."""
        return np.asarray(self.apart_mm * self.head.axes[0])

    def advance(self, header: Bundle) -> None:
        """Carry the eyes round the neck by as much as the IMU says the head has turned."""
        self.now_s, before = header.t_ns / 1e9, self.head.axes
        self.head.turn(header.pose)
        self.pivots_mm = self.pivots_mm + _FROM_NECK_MM @ (self.head.axes - before)

    def pupil_mm(self, side: int) -> Vector:
        return np.asarray(self.pivots_mm[side] + _TO_PUPIL_MM * self.direction)

    def expect(self, side: int) -> Vector:
        sd_mm = _FRESH_SD_MM if self.fresh else _HELD_SD_MM if self.held else SEATED_SD_MM
        expected = anywhere_near(self.pivots_mm[side] + PIVOT_MM * self.direction, sd_mm)
        expected[SIGHT_THEN:] = (
            *self.direction.tolist(),
            0.1 + _SACCADE_RAD_S * abs(self.now_s - self._seen_s),
        )
        # Under a low lid a larger pupil and a higher gaze look alike, but pupils change slowly.
        if side in self._pupils:
            then_s, eye = self._pupils[side]
            sd_mm = eye.radius_sd_mm + _DILATION_MM_S * abs(self.now_s - then_s)
            expected[RADIUS_THEN:SIGHT_THEN] = eye.pupil_mm / 2, sd_mm
        return expected

    def relocate(self, side: int, eye: Sighting, partner: Sighting | None = None) -> None:
        """Start afresh from one eye, whose distance one camera has told only roughly."""
        if not self.known or eye.direction @ self.head.axes[2] < _IN_ORBIT_COS:
            self.head.face(eye.direction)
        if partner:
            across_mm = (partner.centre_mm - eye.centre_mm) * (1 - 2 * side)
            if not self.known or math.dist(across_mm, self.across_mm) > _MISALIGNED_MM:
                self.head.face(eye.direction)
                self.head.align(across_mm, 0.05)
                self.apart_mm = min(math.hypot(*across_mm), _WIDEST_APART_MM)
        self._put(side, eye)
        self.direction, self.last, self._seen_s = eye.direction, {}, self.now_s - 2 * _FRESH_S

    def remember(self, eyes: Mapping[int, Sighting]) -> None:
        side, best = min(eyes.items(), key=lambda pair: pair[1].sd_rad)
        self.direction, self.last, self._seen_s = best.direction, eyes, self.now_s
        self._pupils |= {side: (self.now_s, eye) for side, eye in eyes.items()}
        if len(eyes) == 1:
            self._put(side, best)
            return
        self.pivots_mm = np.array([pivot_mm(eyes[0]), pivot_mm(eyes[1])])
        across_mm = self.pivots_mm[1] - self.pivots_mm[0]
        # One camera tells depth only roughly, and depth is what gives yaw.
        weight = 1.0 if all(len(eye.cameras) > 1 for eye in eyes.values()) else 0.05
        self.head.align(across_mm, weight)
        self.apart_mm += 0.2 * weight * (math.hypot(*across_mm.tolist()) - self.apart_mm)

    def _put(self, side: int, eye: Sighting) -> None:
        self.pivots_mm = pivot_mm(eye) + np.outer((-side, 1 - side), self.across_mm)


def pivot_mm(eye: Sighting) -> Vector:
    return eye.centre_mm - PIVOT_MM * eye.direction
