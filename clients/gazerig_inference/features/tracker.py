"""Find one person's eyes in whole frames, and follow them.

No face is needed: an eye is a pupil with a glint on it, or with a darker iris around it and
another like it beside it. Of several people the subject is the nearest, who is the brightest
under the rig's own light and has the eyes farthest apart.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gazerig_inference.features.detector import (
    WINDOW_MM,
    Ellipse,
    Eye,
    confirm,
    detect_eye,
    detect_near,
    examine,
    eye_box,
    has_corneal_glint,
)
from gazerig_inference.features.kernel import Image, frozen, ring_level
from gazerig_inference.features.spots import dark_spots

_SEARCH_CELL_MM, _SEARCH_RADIUS_MM, _SEARCH_SPOTS, _SEARCH_PLACES = 1.0, 5.5, 30, 7
_SEARCH_EVERY, _AUDIT_EVERY = 3, 45  # Frames between searches: while an eye is missing, and otherwise.
_MOST_CONFIRMED = 10  # Then the region is searched afresh, so that a wrong fit cannot feed itself.
_STEADY_MM = 4.0
_HOLD_FRAMES = 60  # How long an eye that shows no pupil keeps its place.
_EYES_APART_MM, _USUAL_APART_MM = (18.0, 95.0), 63.0  # From an infant seen from the side to a near adult.
_STEEPEST_DEG = 45.0
_SAME_PLACE_MM = 25.0
_RIVAL_SHARE = 0.72  # Of the subject's nearness, below which eyes elsewhere are someone else's.
_FORGETTING = 0.998  # Of that nearness, each frame in which the subject is not seen.


@dataclass(slots=True, eq=False)
class _Track:
    number: int
    x: float
    y: float
    dx: float = 0.0
    dy: float = 0.0
    missed: int = 0
    last: Eye | None = None
    confirmed: int = 0  #: Frames in a row in which the pupil was where the last one put it.

    def distance(self, to: tuple[float, float]) -> float:
        return math.dist((self.x, self.y), to)


@dataclass(slots=True, eq=False)
class _Seen:
    eye: Eye
    pupil: Ellipse
    skin: float
    has_glint: bool


class EyeTracker:
    """One for each camera. `px_per_mm` is the picture's scale at the subject's usual distance."""

    def __init__(self, px_per_mm: float) -> None:
        self._px_per_mm = px_per_mm
        self._numbers = itertools.count(1)
        self.reset()

    def reset(self) -> None:
        """Forget the subject."""
        self._tracks: list[_Track] = []
        self._nearness = 0.0
        self._since_search = _AUDIT_EVERY

    def warm_up(self) -> None:
        """Compile or load the kernels now, rather than during the first frame."""
        image = np.full((40, 40), 100, np.uint8)
        image[np.hypot(*np.ogrid[-20:20, -20:20]) < 8] = 20
        detect_eye(image)
        ring_level(frozen(image), 20.0, 20.0, 10.0, 0.5)

    def track(self, frame: Image) -> list[Eye]:
        """The subject's eyes, left to right in the picture."""
        image = frozen(frame)
        self._since_search += 1
        eyes = self._drop_stale([self._follow(image, track) for track in self._tracks], image)
        open_eyes = sum(eye.pupil is not None for eye in eyes)
        self._nearness *= 1.0 if open_eyes else _FORGETTING
        if self._since_search >= (_AUDIT_EVERY if open_eyes > 1 else _SEARCH_EVERY):
            self._since_search = 0
            eyes = self._search(image, eyes)
        return sorted(eyes, key=lambda eye: eye.box[0] + eye.box[2] / 2)

    def _follow(self, image: Image, track: _Track) -> Eye:
        x, y, eye = track.x + track.dx, track.y + track.dy, None
        if track.last and track.last.pupil and track.confirmed < _MOST_CONFIRMED:
            expected = track.last.pupil._replace(x=x, y=y)
            eye = confirm(image, expected, 0.7 * track.last.confidence, self._px_per_mm)
        track.confirmed = track.confirmed + 1 if eye else 0
        eye = eye or detect_near(image, x, y, self._px_per_mm)
        if eye.pupil:
            step = (eye.pupil.x - track.x, eye.pupil.y - track.y)
            # The head keeps moving, but a saccade does not.
            steady = track.last and not track.missed and math.hypot(*step) < _STEADY_MM * self._px_per_mm
            track.dx, track.dy = (0.8 * step[0], 0.8 * step[1]) if steady else (0.0, 0.0)
            track.x, track.y, track.missed = eye.pupil.x, eye.pupil.y, 0
        else:
            track.dx, track.dy, track.missed = 0.0, 0.0, track.missed + 1
        track.last = eye
        eye.box, eye.track = eye_box(image, track.x, track.y, self._px_per_mm), track.number
        return eye

    def _drop_stale(self, eyes: list[Eye], image: Image) -> list[Eye]:
        """Those long unseen, those off the frame, and the second of two that ran onto the same eye."""
        kept: list[tuple[_Track, Eye]] = []
        for track, eye in sorted(zip(self._tracks, eyes, strict=True), key=lambda pair: pair[0].missed):
            twin = any(t.distance((track.x, track.y)) < WINDOW_MM * self._px_per_mm for t, _ in kept)
            if track.missed <= _HOLD_FRAMES and min(eye.box[2:]) > 0 and not twin:
                kept.append((track, eye))
        self._tracks = [track for track, _ in kept]
        return [eye for _, eye in kept]

    def _search(self, image: Image, followed: list[Eye]) -> list[Eye]:
        seen = [self._appraise(image, eye) for eye in (*followed, *self._other_eyes(image, followed))]
        candidates = [one for one in seen if one]
        faces: list[tuple[_Seen, ...]] = [(one,) for one in candidates if one.has_glint]
        pairs = [pair for pair in itertools.combinations(candidates, 2) if self._is_pair(*pair)]
        faces += pairs
        faces = [f for f in faces if self._is_in_place(f) or self._near(f) >= _RIVAL_SHARE * self._nearness]
        if not faces:
            return followed
        face = _completed(max(faces, key=self._claim), pairs)
        if len(face) == 2 or not self._is_in_place(face):
            self._nearness = self._near(face)
        if not any(one.eye.track for one in face) and not self._is_in_place(face):
            self._tracks, followed = [], []
        return self._adopt(face, followed, image)

    def _other_eyes(self, image: Image, followed: list[Eye]) -> list[Eye]:
        scale, frame = self._px_per_mm, (0, 0, image.shape[1], image.shape[0])
        cell_px = max(round(_SEARCH_CELL_MM * scale), 1)
        spots = dark_spots(image, *frame, cell_px, _SEARCH_RADIUS_MM * scale, _SEARCH_SPOTS).tolist()
        taken = [eye.pupil[:2] for eye in followed if eye.pupil]
        found: list[Eye] = []
        tries = 0
        for spot in spots:
            if tries < _SEARCH_PLACES and all(math.dist(spot[:2], at) > WINDOW_MM * scale for at in taken):
                tries += 1
                eye = examine(image, [spot], frame, scale)
                if eye.pupil:
                    taken.append(eye.pupil[:2])
                    found.append(eye)
        return found

    def _appraise(self, image: Image, eye: Eye) -> _Seen | None:
        """None for a nostril or a button: a dark spot with neither glint nor iris."""
        if not eye.pupil:
            return None
        x, y, scale = eye.pupil.x, eye.pupil.y, self._px_per_mm
        skin = ring_level(image, x, y, 8.5 * scale, 0.7)
        has_glint = has_corneal_glint(eye, scale)
        return _Seen(eye, eye.pupil, skin, has_glint) if has_glint or eye.iris_level < 0.75 * skin else None

    def _is_pair(self, one: _Seen, other: _Seen) -> bool:
        dx, dy = abs(one.pupil.x - other.pupil.x), abs(one.pupil.y - other.pupil.y)
        return (
            _EYES_APART_MM[0] < math.hypot(dx, dy) / self._px_per_mm < _EYES_APART_MM[1]
            and math.degrees(math.atan2(dy, dx)) < _STEEPEST_DEG
            and _likeness(one.pupil.a, other.pupil.a) > 0.6
            and _likeness(one.skin + 1, other.skin + 1) > 0.5
        )

    def _is_in_place(self, face: tuple[_Seen, ...]) -> bool:
        reach_px = _SAME_PLACE_MM * self._px_per_mm
        return any(t.distance(one.pupil[:2]) < reach_px for one in face for t in self._tracks)

    def _near(self, face: tuple[_Seen, ...]) -> float:
        apart_mm = math.dist(face[0].pupil[:2], face[-1].pupil[:2]) / self._px_per_mm or 0.8 * _USUAL_APART_MM
        return sum(one.skin for one in face) / len(face) * min(apart_mm / _USUAL_APART_MM, 1.0)

    def _claim(self, face: tuple[_Seen, ...]) -> float:
        evidence = sum((0.5 + one.eye.confidence) * (1.0 if one.has_glint else 0.4) for one in face)
        one, other = face[0], face[-1]
        likeness = _likeness(one.skin + 1, other.skin + 1) * _likeness(one.pupil.a, other.pupil.a)
        return self._near(face) * math.sqrt(evidence * likeness) * (1.3 if self._is_in_place(face) else 1.0)

    def _adopt(self, face: tuple[_Seen, ...], followed: list[Eye], image: Image) -> list[Eye]:
        """Give each new eye the nearest idle track, and keep a shut eye beside a single open one."""
        eyes = [one.eye for one in face]
        idle = [t for t in self._tracks if all(t.number != eye.track for eye in eyes)]
        tracks = [t for t in self._tracks if t not in idle]
        for eye, pupil in ((one.eye, one.pupil) for one in face):
            if not eye.track:
                idle.sort(key=partial(_Track.distance, to=pupil[:2]))
                eye.track = (
                    idle.pop(0).number if idle and len(tracks) + len(idle) > 1 else next(self._numbers)
                )
                eye.box = eye_box(image, pupil.x, pupil.y, self._px_per_mm)
                tracks.append(_Track(eye.track, pupil.x, pupil.y))
        tracks += [track for track in idle if track.missed][: 2 - len(tracks)]
        by_number = {eye.track: eye for eye in (*followed, *eyes)}
        self._tracks = tracks
        return [by_number[track.number] for track in tracks]


def _completed(face: tuple[_Seen, ...], pairs: Sequence[tuple[_Seen, _Seen]]) -> tuple[_Seen, ...]:
    """From the side, the near eye alone can outshine the pair. Its partner joins it, unless spoken for."""
    for pair in pairs if len(face) == 1 else ():
        other = pair[pair[0] is face[0]]
        if face[0] in pair and other.has_glint and sum(other in rival for rival in pairs) == 1:
            return pair
    return face


def _likeness(one: float, other: float) -> float:
    return min(one, other) / max(one, other)
