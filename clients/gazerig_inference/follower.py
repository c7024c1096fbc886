"""Keep hold of a subject's two eyes across cameras and from bundle to bundle.

Once the eyes' places are known in space, each camera that faces them is told where to look, so frames are
searched only when the eyes are lost. An eye's side is never guessed: kappa's sign, which is some ten degrees
of gaze, hangs on it.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from gazerig_inference.alignment import Alignment, triangulate
from gazerig_inference.eyemodel.anatomy import LENS_POWER, SIDES, average_eyes
from gazerig_inference.eyemodel.forward import RADIUS_SD, RADIUS_THEN, anywhere_near
from gazerig_inference.eyemodel.personal import weigh
from gazerig_inference.eyemodel.sighting import Found, Sighting, Viewpoint, joined, sight
from gazerig_inference.features import Ellipse, Eye, EyeTracker, Hint
from gazerig_inference.head import Head
from gazerig_inference.whereabouts import SEATED_SD_MM, Whereabouts, pivot_mm
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import EyeView
from gazerig_protocol.rig import Camera, Lens, Matrix, Rig, Vector
from gazerig_protocol.ring import Image

Eyes = Literal["both", "left", "right"]
_USEFUL_COS, _POSSIBLE_COS = math.cos(math.radians(67)), math.cos(math.radians(80))  # Of camera to gaze.
_APART_MM = (35.0, 110.0)  # From an infant's eyes to a large adult's, misjudged in depth.
_SAME_EYE_MM, _SAME_HEAD_MM = 22.0, 130.0
# Eyes that are this many times farther off than the seat, or than the subject last was, are someone else's.
_BEHIND_SEAT, _BEHIND_SUBJECT = 1.3, 1.18
_LONE_GLINT_RAD = 0.25
_REST_S, _SURE_RAD, _STAYED_RAD = 0.3, math.radians(0.7), math.radians(1.5)
_SAME_RAY_MM, _SAME_GAZE_RAD = 3.0, math.radians(15)
_AUDIT_EVERY_S, _SEARCH_EVERY_S = 0.4, 0.03
_NOSE_SIN = math.sin(math.radians(65))  # From farther round the head, the nose hides the far eye.
_SIZE_RATIO = 1.7  # A pupil this much off its last size is an iris or a shadow.


@dataclass
class Glimpse:
    """One eye in one bundle."""

    reason: str | None = "no_eye"
    sightings: list[Sighting] = field(default_factory=list)
    views: list[EyeView] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)  #: The views that show a pupil.
    #: Two cameras' marks that the present traits cannot fit, and the scale that they give the eye.
    stereo: tuple[Sighting, float] | None = None


class _Inputs(NamedTuple):
    frames: Mapping[str, Image]
    traits: Matrix
    channels: tuple[int, ...]
    leds_mm: Matrix


class Follower:
    """`eyes` names the one uncovered eye of a patched subject, which cannot be told from the other alone."""

    def __init__(self, rig: Rig, cameras: Sequence[Camera], eyes: Eyes = "both") -> None:
        self.alignment = Alignment()
        self._viewpoints = [Viewpoint(camera) for camera in cameras]
        self._lookers = {v.name: EyeTracker(v.pixels_per_mm) for v in self._viewpoints}
        self._positions_mm = np.array([v.position_mm for v in self._viewpoints])
        self._leds_mm = {led.channel: led.position_mm for led in rig.leds}
        self._seat_mm = np.array(rig.subject_mm)
        self._sides = [side for side, name in enumerate(SIDES) if eyes in ("both", name)]
        self.subject = Whereabouts(self._seat_mm)
        self._failures: dict[tuple[int, str], tuple[float, Vector]] = {}  # Of views: the time and the gaze.
        self._audited_s = self._searched_s = -math.inf
        self._turns = itertools.cycle((0, 1, 0, 2))

    def follow(self, header: Bundle, frames: Mapping[str, Image], traits: Matrix) -> list[Glimpse]:
        """The left eye and the right."""
        subject = self.subject
        subject.advance(header)
        if not any(viewpoint.name in frames for viewpoint in self._viewpoints):
            return [Glimpse("no_frames"), Glimpse("no_frames")]
        channels = tuple(channel for channel in header.leds if channel in self._leds_mm)
        leds_mm = np.array([self._leds_mm[channel] for channel in channels]).reshape(-1, 3)
        inputs = _Inputs(frames, traits, channels, leds_mm)

        glimpses = self._look(inputs) if subject.known else [Glimpse(), Glimpse()]
        audit = abs(subject.now_s - self._audited_s) > _AUDIT_EVERY_S
        eyes = _eyes_of(glimpses)
        lone = len(eyes) == 1 < len(self._sides) and (audit or not subject.fresh)
        if lone:
            moved = self._rename(eyes, inputs) or (audit and self._search(inputs, pair_only=True))
        else:
            moved = not eyes and self._search(inputs)
        if moved:
            glimpses = self._look(inputs)
        if eyes := _eyes_of(glimpses):
            subject.remember(eyes)
            for side, eye in eyes.items():
                failed = [view.camera for view in glimpses[side].views if view.camera not in eye.cameras]
                self._failures |= {(side, camera): (subject.now_s, eye.direction) for camera in failed}
            if audit:
                self._audited_s = subject.now_s
                self._audit(glimpses, inputs)
        else:
            subject.last = {}
        return glimpses

    def _rank(self, inputs: _Inputs) -> list[tuple[float, Viewpoint]]:
        """Cameras that gave a frame, with the cosine of their angle to the gaze, most frontal first."""
        toward = self._positions_mm - self.subject.between_mm
        cosines = (toward @ self.subject.direction / np.sqrt((toward * toward).sum(1))).tolist()
        ranked = [
            pair for pair in zip(cosines, self._viewpoints, strict=True) if pair[1].name in inputs.frames
        ]
        return sorted(ranked, key=lambda pair: -pair[0])

    def _look(self, inputs: _Inputs) -> list[Glimpse]:
        """Examine the places where the eyes should be, and fit what is there."""
        subject, glimpses = self.subject, [Glimpse(), Glimpse()]
        for rank, (cos, viewpoint) in enumerate(self._rank(inputs)):
            if rank and cos < (_USEFUL_COS if subject.fresh else _POSSIBLE_COS):
                break
            sides = [side for side in self._sides if not rank or self._is_worth(side, viewpoint)]
            places = [(side, pixel) for side in sides if (pixel := viewpoint.pixel(subject.pupil_mm(side)))]
            hints, frame = [Hint(*pixel) for _, pixel in places], inputs.frames[viewpoint.name]
            for eye in self._lookers[viewpoint.name].track(frame, hints) if hints else ():
                glimpse = glimpses[places[eye.hint or 0][0]]
                glimpse.views.append(_view(viewpoint, eye))
                if eye.pupil:
                    glimpse.found.append((viewpoint, eye))
        for side, glimpse in enumerate(glimpses):
            if glimpse.found:
                last = subject.last.get(side) if subject.fresh else None
                glimpse.reason, glimpse.sightings = self._fit(
                    glimpse.found, inputs, inputs.traits[side], subject.expect(side), subject.head.axes, last
                )
            elif glimpse.views and subject.held:
                glimpse.reason = "no_pupil"
        self._cross_check(glimpses)
        return glimpses

    def _is_worth(self, side: int, viewpoint: Viewpoint) -> bool:
        """Whether to try a lesser view. One that failed rests while gaze stays put, or it would shake it."""
        subject, last, camera = self.subject, self.subject.last.get(side), viewpoint.name
        if last and camera in last.cameras:
            return True
        right, _, ahead = (subject.head.axes @ (viewpoint.position_mm - subject.pivots_mm[side])).tolist()
        if ahead < 0 or right * (1 - 2 * side) > _NOSE_SIN * math.hypot(right, ahead):
            return False
        if not last or (side, camera) not in self._failures or not subject.fresh:
            return True
        failed_s, direction = self._failures[side, camera]
        stayed = math.dist(direction.tolist(), last.direction.tolist()) < _STAYED_RAD
        return not (stayed and 0 < subject.now_s - failed_s < _REST_S and last.sd_rad < _SURE_RAD)

    def _fit(
        self,
        found: list[Found],
        inputs: _Inputs,
        traits: Vector,
        expected: Vector,
        head: Matrix,
        last: Sighting | None = None,
    ) -> tuple[str | None, list[Sighting]]:
        """From every view that shows a glint, or else from one alone: another's pupil may be false."""
        lit = [pair for pair in found if len(pair[1].glints)]
        reason = "poor_fit" if lit and inputs.channels else "no_glints"
        if expected[RADIUS_SD] < 0.2:
            ratios = [
                eye.pupil.a / v.pixels_per_mm / expected[RADIUS_THEN] if eye.pupil else 0 for v, eye in lit
            ]
            lit = [
                pair
                for pair, ratio in zip(lit, ratios, strict=True)
                if 1 / _SIZE_RATIO < ratio / 1.13 < _SIZE_RATIO
            ]
        for views in [lit] * (len(lit) > 1) + [[view] for view in lit]:
            if sighting := sight(views, traits, head, expected, inputs.channels, inputs.leds_mm, last):
                if not (doubt := sighting.doubt):
                    return None, [sighting]
                reason = doubt
        return reason, []

    def _fit_alone(self, found: Found, inputs: _Inputs, traits: Vector, near_mm: Vector) -> list[Sighting]:
        viewpoint, eye = found
        if not eye.pupil:
            return []
        expected = anywhere_near(viewpoint.point_mm(eye.pupil.x, eye.pupil.y, near_mm), SEATED_SD_MM)
        head = self.subject.head.axes if self.subject.fresh else _facing(viewpoint.position_mm - near_mm)
        return self._fit([found], inputs, traits, expected, head)[1]

    def _cross_check(self, glimpses: list[Glimpse]) -> None:
        """Strike out what passes as an eye, but not as this subject's."""
        eyes, subject = _eyes_of(glimpses), self.subject
        struck: dict[int, str] = {}
        if not subject.held and (len(eyes) < len(self._sides) or any(map(self._is_behind, eyes.values()))):
            struck = dict.fromkeys(eyes, "no_eye")  # After so long, one eye found may be the other.
        elif len(eyes) == 2:
            if (
                not _APART_MM[0]
                < math.dist(eyes[0].centre_mm.tolist(), eyes[1].centre_mm.tolist())
                < _APART_MM[1]
            ):
                struck = {int(eyes[1].sd_rad > eyes[0].sd_rad): "poor_fit"}
        elif any(
            len(e.glints) == 1 and math.dist(e.direction, subject.direction) > _LONE_GLINT_RAD
            for e in eyes.values()
        ):
            struck = dict.fromkeys(eyes, "ambiguous_glints")  # One glint cannot vouch for a jump of gaze.
        for side, reason in struck.items():
            glimpses[side].reason, glimpses[side].sightings = reason, []

    def _is_behind(self, eye: Sighting) -> bool:
        camera_mm = eye.views[0, :3]
        limit_mm = _BEHIND_SEAT * math.dist(camera_mm, self._seat_mm)
        if self.subject.known:
            nearest_mm = max(math.dist(camera_mm, at) for at in (self._seat_mm, self.subject.between_mm))
            limit_mm = min(limit_mm, _BEHIND_SUBJECT * nearest_mm)
        return math.dist(camera_mm, eye.centre_mm) > limit_mm

    def _search(self, inputs: _Inputs, *, pair_only: bool = False) -> bool:
        """Place the eyes afresh from the first camera that shows them."""
        subject = self.subject
        if abs(subject.now_s - self._searched_s) < _SEARCH_EVERY_S:
            return False
        self._searched_s, ranked, near_mm = subject.now_s, self._rank(inputs), self._seat_mm
        if subject.held:  # Most likely a blink, so the cameras take turns.
            ranked, near_mm = [ranked[next(self._turns) % len(ranked)]], subject.between_mm
        for _, viewpoint in ranked:
            seen = [
                one
                for eye in EyeTracker(viewpoint.pixels_per_mm).track(inputs.frames[viewpoint.name])
                for one in self._fit_alone((viewpoint, eye), inputs, inputs.traits.mean(0), near_mm)
                if (
                    math.dist(one.centre_mm, near_mm) < _SAME_HEAD_MM
                    if subject.held
                    else not self._is_behind(one)
                )
            ]
            seen.sort(key=lambda one: one.sd_rad)
            if len(seen) == 2 and len(self._sides) == 2 and _are_a_pair(*seen):
                rightward = np.cross(seen[0].direction, (0, 1, 0))
                subject.relocate(int((seen[1].centre_mm - seen[0].centre_mm) @ rightward < 0), *seen)
                return True
            if seen and not pair_only and (side := self._side_of(seen[0], inputs)) is not None:
                subject.relocate(side, seen[0])
                return True
        return False

    def _side_of(self, eye: Sighting, inputs: _Inputs) -> int | None:
        """Which eye a lone one is, if that can be told."""
        subject = self.subject
        if len(self._sides) == 1:
            return self._sides[0]
        if not subject.known:
            subject.head.face(eye.direction)
        gaps_mm = [math.dist(pivot_mm(eye), old_mm) for old_mm in subject.pivots_mm]
        if subject.held and min(gaps_mm) < _SAME_EYE_MM:
            return gaps_mm.index(min(gaps_mm))
        could_be = [side for side in (0, 1) if self._has_partner(eye, side, inputs)]
        return could_be[0] if len(could_be) == 1 else None

    def _rename(self, eyes: Mapping[int, Sighting], inputs: _Inputs) -> bool:
        """Mend a lone eye's side if the other eye turns out to be beyond it."""
        ((side, eye),) = eyes.items()
        if mistaken := self._has_partner(eye, 1 - side, inputs):
            self.subject.relocate(1 - side, eye)
        return mistaken

    def _has_partner(self, eye: Sighting, side: int, inputs: _Inputs) -> bool:
        """Whether there is a pupil where the other eye would be, were this one on `side`."""
        pupil_mm = eye.centre_mm + 3 * eye.direction
        for viewpoint in self._viewpoints:
            here, there = (viewpoint.pixel(pupil_mm + k * self.subject.across_mm) for k in (0, 1 - 2 * side))
            # From the side, both places fall on the one eye.
            if there and (not here or math.dist(here, there) > _SAME_EYE_MM * viewpoint.pixels_per_mm):
                frame = inputs.frames.get(viewpoint.name)
                found = (
                    [] if frame is None else EyeTracker(viewpoint.pixels_per_mm).track(frame, [Hint(*there)])
                )
                if any(other.pupil and len(other.glints) for other in found):
                    return True
        return False

    def _audit(self, glimpses: list[Glimpse], inputs: _Inputs) -> None:
        """Compare the two most frontal cameras, searching one if it did not show the eyes where expected."""
        viewpoints = [viewpoint for cos, viewpoint in self._rank(inputs)[:2] if cos > _USEFUL_COS]
        if len(viewpoints) < 2:
            return
        rightward = self.subject.head.axes[0]
        # The nose hides the other eye from an oblique camera.
        near_side = int(
            max((rightward @ (v.position_mm - self.subject.between_mm) for v in viewpoints), key=abs) > 0
        )
        side = near_side if glimpses[near_side].sightings else 1 - near_side
        glimpse, traits = glimpses[side], inputs.traits[side]
        (tracked,), alone = glimpse.sightings, []
        for viewpoint in viewpoints:
            eyes = [eye for seen_by, eye in glimpse.found if seen_by is viewpoint]
            if viewpoint.name not in tracked.cameras:
                eyes = EyeTracker(viewpoint.pixels_per_mm).track(inputs.frames[viewpoint.name])
                eyes.sort(key=lambda eye: eye.box[0] * float(viewpoint.rotation[:, 0] @ rightward))
                eyes = eyes[side : side + 1] if len(eyes) == 2 else eyes * (side == near_side)
            for eye in eyes:
                alone += self._fit_alone((viewpoint, eye), inputs, traits, tracked.centre_mm)
        alone = [
            e
            for e in alone
            if len(e.glints) > 1 and math.dist(e.centre_mm, tracked.centre_mm) < 2 * _SAME_HEAD_MM
        ]
        if len(alone) < 2:
            return
        self.alignment.compare(alone[0], alone[1], glasses=bool(traits[LENS_POWER]))
        scale, miss_mm = triangulate(*alone)
        agree = miss_mm < _SAME_RAY_MM and math.dist(alone[0].direction, alone[1].direction) < _SAME_GAZE_RAD
        if len(tracked.cameras) == 1 and agree:
            # An eye of unusual size or depth fits each camera, but not both, until it has been learnt.
            glimpse.stereo = joined(alone[0], alone[1], scale), scale


def warm_up() -> None:
    """Compile or load every kernel, by fitting a made-up pupil with a glint in its middle."""
    camera = Camera(name="any", serial="0", position_mm=(0, 0, 0), aim_mm=(0, 0, 600), lens=Lens(focal_mm=25))
    viewpoint, seat_mm = Viewpoint(camera), np.array(camera.aim_mm)
    EyeTracker(viewpoint.pixels_per_mm).warm_up()
    x, y = viewpoint.pixel(seat_mm) or (0.0, 0.0)
    radius, angles = 2 * viewpoint.pixels_per_mm, np.arange(16) * math.tau / 16
    edge = np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])
    eye = Eye((0, 0, 0, 0), Ellipse(x, y, radius, radius, 0), glints=np.array([[x, y, 1.0, 1.0]]), edge=edge)
    traits, expected, last = average_eyes()[0], anywhere_near(viewpoint.point_mm(x, y, seat_mm), 5.0), None
    for _ in range(2):
        last = sight([(viewpoint, eye)], traits, Head().axes, expected, (0,), np.zeros((1, 3)), last)
    assert last
    weigh(last, traits)


def _are_a_pair(one: Sighting, other: Sighting) -> bool:
    """A nostril with a spark of light in it can pass for an eye, but not for an eye's partner."""
    across_mm = other.centre_mm - one.centre_mm
    apart_mm = math.hypot(*across_mm)
    return bool(
        _APART_MM[0] < apart_mm < _APART_MM[1]
        and abs(across_mm[1]) < 0.6 * apart_mm
        and abs(across_mm @ one.direction) < 0.85 * apart_mm
        and math.dist(one.direction, other.direction) < 0.5
        and 1 / 1.4 < one.pupil_mm / other.pupil_mm < 1.4
    )


def _facing(direction: Vector) -> Matrix:
    """An upright head. A search must not hang on a belief about the head, which may be the fault."""
    head = Head()
    head.face(direction)
    return head.axes


def _eyes_of(glimpses: list[Glimpse]) -> dict[int, Sighting]:
    return {side: glimpse.sightings[0] for side, glimpse in enumerate(glimpses) if glimpse.sightings}


def _view(viewpoint: Viewpoint, eye: Eye) -> EyeView:
    glints = tuple(map(tuple, eye.glints[:, :2].tolist()))
    return EyeView(viewpoint.name, eye.box, (*eye.pupil,) if eye.pupil else None, glints)
