"""Find a subject's eyes again, and tell which is which.

An eye's side is never guessed: kappa's sign, which is some ten degrees of gaze, hangs on it.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from gazerig_inference.examiner import Examiner, Exposure
from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint
from gazerig_inference.features import Ellipse, EyeTracker
from gazerig_inference.features.detector import detect_near
from gazerig_inference.features.kernel import frozen
from gazerig_inference.whereabouts import Whereabouts, pivot_mm
from gazerig_protocol.rig import Vector

APART_MM = (35.0, 110.0)  #: From an infant's eyes to a large adult's, misjudged in depth.
SAME_HEAD_MM = 130.0
_SAME_MOVE_MM, _SAME_EYE_MM = 12.0, 22.0
# Eyes that are this many times farther off than the seat, or than the subject last was, are someone else's.
_BEHIND_SEAT, _BEHIND_SUBJECT = 1.3, 1.18
_EVERY_S = 0.03


class Search:
    """Each method takes cameras that gave a frame, the best first, and says whether it placed the eyes."""

    def __init__(self, subject: Whereabouts, examiner: Examiner, sides: list[int], seat_mm: Vector) -> None:
        self._subject, self._examiner, self._sides, self._seat_mm = subject, examiner, sides, seat_mm
        self._searched_s = -math.inf
        self._turns = itertools.cycle((0, 1, 0, 2))

    def nearby(self, ranked: Sequence[Viewpoint], exposure: Exposure) -> bool:
        """Look widely round the old places. One eye found alone there may be the other."""
        for viewpoint in ranked:
            glimpses = {side: self._examiner.follow(side, [viewpoint], exposure) for side in self._sides}
            pupils = [eye.pupil for glimpse in glimpses.values() for _, eye in glimpse.found if eye.pupil]
            eyes = {side: eye for side, glimpse in glimpses.items() for eye in glimpse.sightings}
            if not self._have_moved_together(viewpoint, pupils) or any(map(self._is_behind, eyes.values())):
                continue
            if eyes:
                self._subject.resume(eyes)
                return True
            if len(pupils) == 2:
                self._subject.glimpse(viewpoint, pupils)
        return False

    def everywhere(self, ranked: Sequence[Viewpoint], exposure: Exposure, *, pair_only: bool = False) -> bool:
        """Search whole frames, and place the eyes afresh from the first that shows them."""
        subject, near_mm = self._subject, self._seat_mm
        if abs(subject.now_s - self._searched_s) < _EVERY_S:
            return False
        self._searched_s = subject.now_s
        if subject.held:  # Most likely a blink, so the cameras take turns.
            ranked, near_mm = [ranked[next(self._turns) % len(ranked)]], subject.between_mm
        for viewpoint in ranked:
            found = EyeTracker(viewpoint.pixels_per_mm).track(exposure.frames[viewpoint.name])
            seen = [
                one
                for eye in found
                for one in self._examiner.fit_alone(
                    (viewpoint, eye), exposure, exposure.traits.mean(0), near_mm
                )
                if (
                    math.dist(one.centre_mm, near_mm) < SAME_HEAD_MM
                    if subject.held
                    else not self._is_behind(one)
                )
            ]
            seen.sort(key=lambda one: one.sd_rad)
            if len(seen) == 2 and len(self._sides) == 2 and _are_a_pair(*seen):
                rightward = np.cross(seen[0].direction, (0, 1, 0))
                subject.relocate(int((seen[1].centre_mm - seen[0].centre_mm) @ rightward < 0), *seen)
                return True
            if seen and not pair_only and (side := self._side_of(seen[0], viewpoint, exposure)) is not None:
                subject.relocate(side, seen[0])
                return True
            pupils = [eye.pupil for eye in reversed(found) if eye.pupil]
            if (
                subject.known
                and not subject.held
                and len(pupils) == 2
                and self._have_moved_together(viewpoint, pupils)
            ):
                subject.skull.loosen(SAME_HEAD_MM / 4)
                subject.glimpse(viewpoint, pupils)
        return False

    def rename(self, side: int, eye: Sighting, ranked: Sequence[Viewpoint], exposure: Exposure) -> bool:
        """Mend a lone eye's side if the other eye turns out to be beyond it."""
        if mistaken := any(self._has_partner(eye, 1 - side, viewpoint, exposure) for viewpoint in ranked):
            self._subject.relocate(1 - side, eye)
        return mistaken

    def _have_moved_together(self, viewpoint: Viewpoint, pupils: Sequence[Ellipse]) -> bool:
        """Whether these can be the subject's pupils, as far as their places tell."""
        places = [place for side in self._sides if (place := viewpoint.pixel(self._subject.pupil_mm(side)))]
        if not len(pupils) == len(places) == len(self._sides):
            return False
        moves_px = np.array(pupils)[:, :2] - places
        return bool(math.dist(moves_px[0], moves_px[-1]) < _SAME_MOVE_MM * viewpoint.pixels_per_mm)

    def _is_behind(self, eye: Sighting) -> bool:
        camera_mm = eye.views[0, :3]
        limit_mm = _BEHIND_SEAT * math.dist(camera_mm, self._seat_mm)
        if self._subject.known:
            nearest_mm = max(math.dist(camera_mm, at) for at in (self._seat_mm, self._subject.between_mm))
            limit_mm = min(limit_mm, _BEHIND_SUBJECT * nearest_mm)
        return math.dist(camera_mm, eye.centre_mm) > limit_mm

    def _side_of(self, eye: Sighting, viewpoint: Viewpoint, exposure: Exposure) -> int | None:
        """Which eye a lone one is, if that can be told."""
        subject = self._subject
        if len(self._sides) == 1:
            return self._sides[0]
        if not subject.known:
            subject.head.face(eye.direction)
        gaps_mm = [math.dist(pivot_mm(eye), old_mm) for old_mm in subject.pivots_mm]
        if subject.held and min(gaps_mm) < _SAME_EYE_MM:
            return gaps_mm.index(min(gaps_mm))
        could_be = [side for side in (0, 1) if self._has_partner(eye, side, viewpoint, exposure)]
        return could_be[0] if len(could_be) == 1 else None

    def _has_partner(self, eye: Sighting, side: int, viewpoint: Viewpoint, exposure: Exposure) -> bool:
        """Whether there is a pupil where the other eye would be, were this one on `side`."""
        pupil_mm = eye.centre_mm + 3 * eye.direction
        here, there = (viewpoint.pixel(pupil_mm + k * self._subject.across_mm) for k in (0, 1 - 2 * side))
        # From the side, both places fall on the one eye.
        if not there or (here and math.dist(here, there) < _SAME_EYE_MM * viewpoint.pixels_per_mm):
            return False
        other = detect_near(frozen(exposure.frames[viewpoint.name]), *there, viewpoint.pixels_per_mm)
        return bool(other.pupil and len(other.glints))


def _are_a_pair(one: Sighting, other: Sighting) -> bool:
    """A nostril with a spark of light in it can pass for an eye, but not for an eye's partner."""
    across_mm = other.centre_mm - one.centre_mm
    apart_mm = math.hypot(*across_mm)
    return bool(
        APART_MM[0] < apart_mm < APART_MM[1]
        and abs(across_mm[1]) < 0.6 * apart_mm
        and abs(across_mm @ one.direction) < 0.85 * apart_mm
        and math.dist(one.direction, other.direction) < 0.5
        and 1 / 1.4 < one.pupil_mm / other.pupil_mm < 1.4
    )
