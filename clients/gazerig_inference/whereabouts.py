"""What earlier bundles say of where a subject's eyes are now, and of what they are doing."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gazerig_inference.eyemodel.anatomy import PIVOT_MM, USUAL_PUPIL_RADIUS_MM
from gazerig_inference.eyemodel.forward import PIVOT_SD
from gazerig_inference.eyemodel.matching import PIVOT_SDS
from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint
from gazerig_inference.features import Ellipse
from gazerig_inference.head import Head
from gazerig_inference.screens import unit
from gazerig_inference.skull import Skull
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Matrix, Vector

SEATED_SD_MM = 90.0  #: How far from the seat a head is likely to be.
_HELD_SD_MM, _FRESH_SD_MM = 7.0, 4.5
_FRESH_S, _HOLD_S = 0.08, 0.6  # A frame or two; a long blink.
_LONGEST_GAP_S = 5.0
_TO_PUPIL_MM = PIVOT_MM + 3
_PIVOT_SD_MM = 0.8  # An eye has no one centre of rotation.
_DEPTH_SD_MM = (300.0, 25.0, 10.0)  # From one camera: with one glint, two, and more.
_STEREO_SD_MM, _UNFITTED_SD_MM = 1.5, 8.0
_ASTRAY_SDS = 4.0
_USUAL_APART_MM, _WIDEST_APART_MM, _MISALIGNED_MM = 63.0, 78.0, 25.0
_IN_ORBIT_COS = math.cos(math.radians(65))  # No eye turns farther, so the head is not where it was thought.
_SACCADE_RAD_S = 8.0
_DILATION_MM_S, _UNEQUAL_MM = 0.3, 0.1
_LEAST_REACH_MM, _ORBIT_REACH_MM, _MOST_REACH_MM = 0.5, 7.0, 26.0  # The last is well short of the other eye.


class Whereabouts:
    def __init__(self, seat_mm: Vector) -> None:
        self.head = Head()
        self.direction = np.array([0.0, 0.0, -1.0])
        self.apart_mm = _USUAL_APART_MM
        self.last: Mapping[int, Sighting] = {}  #: By side, from the last bundle that showed an eye.
        self.now_s = 0.0
        self.camera = ""  #: The best of those that last saw an eye.
        self.known = False
        self.held = False  #: The eyes were seen no longer ago than a blink lasts.
        self.fresh = False
        self.skull = Skull(seat_mm)
        self._seen_s = -math.inf
        self._pupils: dict[int, tuple[float, float, float]] = {}  # By side: when, the radius and its error.

    @property
    def pivots_mm(self) -> Matrix:
        return self.skull.pivots_mm

    @property
    def between_mm(self) -> Vector:
        return np.array([(left + right) / 2 for left, right in zip(*self.pivots_mm.tolist(), strict=True)])

    @property
    def across_mm(self) -> Vector:
        """From the left eye to the right."""
        return np.asarray(self.apart_mm * self.head.axes[0])

    def advance(self, header: Bundle) -> None:
        elapsed_s, before = min(abs(header.t_ns / 1e9 - self.now_s), _LONGEST_GAP_S), self.head.axes
        self.now_s = header.t_ns / 1e9
        self.head.turn(header.pose)
        self._note_sight(self._seen_s)
        if self.known:
            self.skull.advance(before, self.head.axes, elapsed_s, imu=header.pose is not None)
        if self.known and not self.fresh:  # Unseen eyes tend to come back to straight ahead.
            self.direction = unit(self.direction + elapsed_s / _HOLD_S * 2 * self.head.axes[2])

    def pupil_mm(self, side: int) -> Vector:
        return np.asarray(self.pivots_mm[side] + _TO_PUPIL_MM * self.direction)

    def sd_mm(self, side: int, camera_mm: Vector) -> float:
        """Of an eye's centre of rotation, in a camera's picture."""
        return math.hypot(_PIVOT_SD_MM, self.skull.sd_mm(side, camera_mm))

    def reach_mm(self, side: int, camera_mm: Vector) -> float:
        """How far a pupil can be from where a camera expects it."""
        turned_mm = min(_SACCADE_RAD_S * _TO_PUPIL_MM * abs(self.now_s - self._seen_s), _ORBIT_REACH_MM)
        return min(_LEAST_REACH_MM + math.hypot(turned_mm, 2.5 * self.sd_mm(side, camera_mm)), _MOST_REACH_MM)

    def pupil_radius_mm(self, side: int) -> tuple[float, float]:
        """With its standard error. Pupils change together, so the other eye's can be the better guide."""
        known = [
            (sd_mm + _DILATION_MM_S * abs(self.now_s - then_s) + _UNEQUAL_MM * (other != side), radius_mm)
            for other, (then_s, radius_mm, sd_mm) in self._pupils.items()
        ]
        return min(known, default=(10.0, USUAL_PUPIL_RADIUS_MM))[::-1]

    def expect(self, side: int, camera_mm: Vector) -> Vector:
        # Under a low lid a larger pupil and a higher gaze look alike, but pupils change slowly.
        return np.array(
            [
                *(self.pivots_mm[side] + PIVOT_MM * self.direction).tolist(),
                _FRESH_SD_MM if self.fresh else min(_HELD_SD_MM + self.skull.spread_mm(side), SEATED_SD_MM),
                *self.pupil_radius_mm(side),
                *self.direction.tolist(),
                0.1 + _SACCADE_RAD_S * abs(self.now_s - self._seen_s),
                self.sd_mm(side, camera_mm),
            ]
        )

    def relocate(self, side: int, eye: Sighting, partner: Sighting | None = None) -> None:
        """Start afresh from one eye that a search found, whose distance one camera has told only roughly."""
        afresh = not self.known or eye.direction @ self.head.axes[2] < _IN_ORBIT_COS
        if afresh:
            self.head.face(eye.direction)
        if partner:
            across_mm = (partner.centre_mm - eye.centre_mm) * (1 - 2 * side)
            if not self.known or math.dist(across_mm, self.across_mm) > _MISALIGNED_MM:
                self.head.face(eye.direction)
                self.head.align(across_mm, 0.05)
                self.apart_mm, afresh = min(math.hypot(*across_mm), _WIDEST_APART_MM), True
        span_mm = self.pivots_mm[1] - self.pivots_mm[0]
        if afresh or math.dist(span_mm, self.across_mm) > _MISALIGNED_MM / 2:
            self.skull.place(
                pivot_mm(eye) + np.outer((-side, 1 - side), self.across_mm), self.head.axes, 30.0
            )
        else:
            self.skull.loosen(math.dist(pivot_mm(eye), self.pivots_mm[side]))
        self.resume({side: eye} | ({1 - side: partner} if partner else {}))

    def resume(self, eyes: Mapping[int, Sighting]) -> None:
        """Take eyes that one camera has found again, for the others to look at."""
        for side, eye in eyes.items():
            self._take(side, eye)
        self.direction, self.last = min(eyes.values(), key=lambda eye: eye.sd_rad).direction, {}
        self._note_sight(self.now_s - 2 * _FRESH_S)

    def glimpse(self, viewpoint: Viewpoint, pupils: Sequence[Ellipse]) -> None:
        """Take in the left pupil and the right where no gaze could be fitted, to keep hold of the head."""
        for side, pupil in enumerate(pupils):
            pupil_mm = viewpoint.point_mm(pupil.x, pupil.y, self.pupil_mm(side))
            guess_mm = pupil_mm - _TO_PUPIL_MM * self.direction
            self.skull.observe(side, guess_mm, viewpoint.position_mm, _UNFITTED_SD_MM, _DEPTH_SD_MM[0])

    def remember(self, eyes: Mapping[int, Sighting]) -> None:
        self.last = eyes
        if not eyes:
            return
        self.direction = min(eyes.values(), key=lambda eye: eye.sd_rad).direction
        self._note_sight(self.now_s)
        for side, eye in eyes.items():
            self._take(side, eye)
        if len(eyes) == 2:
            across_mm = pivot_mm(eyes[1]) - pivot_mm(eyes[0])
            # One camera tells depth only roughly, and depth is what gives yaw.
            weight = 1.0 if all(len(eye.cameras) > 1 for eye in eyes.values()) else 0.05
            self.head.align(across_mm, weight)
            self.apart_mm += 0.2 * weight * (math.hypot(*across_mm.tolist()) - self.apart_mm)

    def _take(self, side: int, eye: Sighting) -> None:
        if (surprise := eye.report[PIVOT_SDS]) > _ASTRAY_SDS:  # Such as after the IMU slipped.
            self.skull.loosen(surprise * eye.expected[PIVOT_SD], each_mm=_PIVOT_SD_MM * _ASTRAY_SDS)
        self.camera = eye.cameras[0]
        depth_mm = _STEREO_SD_MM if len(eye.cameras) > 1 else _DEPTH_SD_MM[min(len(eye.glints), 3) - 1]
        self.skull.observe(side, pivot_mm(eye), eye.views[0, :3], _PIVOT_SD_MM, depth_mm)
        self._pupils[side] = self.now_s, eye.pupil_mm / 2, eye.radius_sd_mm

    def _note_sight(self, seen_s: float) -> None:
        self._seen_s, age_s = seen_s, abs(self.now_s - seen_s)
        self.known, self.held, self.fresh = age_s < math.inf, age_s < _HOLD_S, age_s < _FRESH_S


def pivot_mm(eye: Sighting) -> Vector:
    return eye.centre_mm - PIVOT_MM * eye.direction
