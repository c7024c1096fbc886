"""Keep hold of a subject's two eyes across cameras and from bundle to bundle.

Once the eyes' places are known in space, each camera that faces them is told where to look, so frames are
searched only when the eyes are lost.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gazerig_inference.alignment import Alignment, triangulate
from gazerig_inference.eyemodel.anatomy import LENS_POWER, PIVOT_MM, SIDES, average_eyes, resized
from gazerig_inference.eyemodel.forward import RADIUS_THEN, SIGHT_THEN, anywhere_near
from gazerig_inference.eyemodel.personal import weigh
from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint, sight
from gazerig_inference.features import Ellipse, Eye, EyeTracker, Hint
from gazerig_inference.head import Head
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import EyeView
from gazerig_protocol.rig import Camera, Lens, Matrix, Rig, Vector
from gazerig_protocol.ring import Image

Eyes = Literal["both", "left", "right"]
HOLD_NS = 600_000_000  #: Eyes unseen for longer than a blink are lost.
_FRESH_NS = 80_000_000
_USEFUL_COS, _POSSIBLE_COS = math.cos(math.radians(67)), math.cos(math.radians(80))
_FROM_NECK_MM = np.array([0.0, 50.0, 85.0])  # Right, up and forward, to the eyes.
_APART_MM = (35.0, 82.0)
_SEATED_SD_MM, _HELD_SD_MM, _FRESH_SD_MM = 90.0, 25.0, 4.5
_SAME_EYE_MM, _SAME_HEAD_MM = 22.0, 130.0
_SACCADE_RAD_S, _DILATION_MM_S = 8.0, 0.5
_LONE_GLINT_RAD = 0.25
_REST_NS, _SURE_RAD, _STAYED_RAD = 300_000_000, math.radians(0.7), math.radians(1.5)
_AUDIT_EVERY_NS = 400_000_000


@dataclass
class Glimpse:
    """One eye in one bundle."""

    reason: str | None = "no_eye"
    sightings: list[Sighting] = field(default_factory=list)
    views: list[EyeView] = field(default_factory=list)
    found: list[tuple[Viewpoint, Eye]] = field(default_factory=list)  #: The views that show a pupil.
    #: A fit to two cameras that needed the eye scaled, and by how much.
    stereo: tuple[Sighting, float] | None = None


class Follower:
    """`eyes` names the one uncovered eye of a patched subject, which cannot be told from the other alone."""

    def __init__(self, rig: Rig, cameras: Sequence[Camera], eyes: Eyes = "both") -> None:
        self._viewpoints = [Viewpoint(camera) for camera in cameras]
        self._lookers = {v.name: EyeTracker(v.pixels_per_mm) for v in self._viewpoints}
        self._seekers = {v.name: EyeTracker(v.pixels_per_mm) for v in self._viewpoints}
        self._positions_mm = np.array([v.position_mm for v in self._viewpoints])
        self._leds_mm = {led.channel: led.position_mm for led in rig.leds}
        self._seat_mm = np.array(rig.subject_mm)
        self._sides = [side for side, name in enumerate(SIDES) if eyes in ("both", name)]
        self._head = Head()
        self.alignment = Alignment()
        self._pivots_mm: Matrix | None = None  # Each eye's centre of rotation.
        self._direction = np.array([0.0, 0.0, -1.0])
        self._apart_mm = 63.0
        self._last: list[Sighting | None] = [None, None]
        self._pupils: dict[int, tuple[int, float, float]] = {}  # By side: when, radius and its error.
        self._resting: dict[tuple[int, str], tuple[int, list[float]]] = {}  # When it failed, and the gaze.
        self._t_ns = self._seen_ns = self._audited_ns = -(2**62)
        self._lit: tuple[int, ...] | None = None
        self._channels: tuple[int, ...] = ()
        self._leds: Matrix = np.empty((0, 3))

    def follow(self, header: Bundle, frames: Mapping[str, Image], traits: Matrix) -> list[Glimpse]:
        """The left eye and the right."""
        self._t_ns = header.t_ns
        self._light(header.leds)
        axes = self._head.axes
        self._head.turn(header.pose)
        if self._pivots_mm is not None:
            self._pivots_mm = self._pivots_mm + _FROM_NECK_MM @ (self._head.axes - axes)
        age_ns = abs(header.t_ns - self._seen_ns)
        ranked = self._rank(frames)
        if not ranked:
            return [Glimpse("no_frames"), Glimpse("no_frames")]
        glimpses = [Glimpse(), Glimpse()]
        if self._pivots_mm is not None:
            glimpses = self._look(ranked, frames, traits, age_ns)
        audit = abs(header.t_ns - self._audited_ns) > _AUDIT_EVERY_NS
        if not _any_seen(glimpses):
            moved = self._search(ranked, frames, traits, age_ns)
        else:
            moved = (audit or age_ns > _FRESH_NS) and self._swap(glimpses, frames)
        if moved:
            self._last = [None, None]
            glimpses = self._look(self._rank(frames), frames, traits, _FRESH_NS)
        self._last = [next(iter(glimpse.sightings), None) for glimpse in glimpses]
        if _any_seen(glimpses):
            self._seen_ns = header.t_ns
            self._remember(glimpses)
            if audit:
                self._audited_ns = header.t_ns
                self._audit(ranked, frames, glimpses, traits)
        return glimpses

    def _light(self, lit: tuple[int, ...]) -> None:
        if lit != self._lit:
            self._lit, self._channels = lit, tuple(channel for channel in lit if channel in self._leds_mm)
            self._leds = np.array([self._leds_mm[channel] for channel in self._channels]).reshape(-1, 3)

    def _rank(self, frames: Mapping[str, Image]) -> list[tuple[float, Viewpoint]]:
        """Cameras that gave a frame, with the cosine of their angle to the gaze, most frontal first."""
        toward = self._positions_mm - (
            self._seat_mm if self._pivots_mm is None else self._pivots_mm.sum(0) / 2
        )
        cosines = (toward @ self._direction / np.sqrt((toward * toward).sum(1))).tolist()
        ranked = [pair for pair in zip(cosines, self._viewpoints, strict=True) if pair[1].name in frames]
        return sorted(ranked, key=lambda pair: -pair[0])

    def _look(
        self, ranked: list[tuple[float, Viewpoint]], frames: Mapping[str, Image], traits: Matrix, age_ns: int
    ) -> list[Glimpse]:
        assert self._pivots_mm is not None
        fresh = age_ns < _FRESH_NS
        glimpses = [Glimpse(), Glimpse()]
        pupils_mm = self._pivots_mm + (PIVOT_MM + 3) * self._direction
        for rank, (cos, viewpoint) in enumerate(ranked):
            if rank and cos < (_USEFUL_COS if fresh else _POSSIBLE_COS):
                break
            sides = [
                side
                for side in self._sides
                if not (rank and fresh and self._is_resting(side, viewpoint.name))
            ]
            places = [(side, pixel) for side in sides if (pixel := viewpoint.pixel(pupils_mm[side]))]
            hints = [Hint(*pixel) for _, pixel in places]
            for eye in self._lookers[viewpoint.name].track(frames[viewpoint.name], hints) if hints else ():
                side = places[eye.hint or 0][0]
                glimpses[side].views.append(_view(viewpoint, eye))
                if eye.pupil:
                    glimpses[side].found.append((viewpoint, eye))
        for side, glimpse in enumerate(glimpses):
            if glimpse.found:
                expected = self._expect(side, age_ns)
                glimpse.reason, glimpse.sightings = self._fit(
                    glimpse.found, traits[side], expected, self._last[side] if fresh else None
                )
            elif glimpse.views and age_ns < HOLD_NS:
                glimpse.reason = "no_pupil"
        self._check_pair(glimpses)
        if age_ns > HOLD_NS and not all(glimpses[side].sightings for side in self._sides):
            # After so long, the one eye found may be the other.
            return [Glimpse(g.reason or "no_eye", [], g.views) for g in glimpses]
        return glimpses

    def _is_resting(self, side: int, camera: str) -> bool:
        """A view that failed is left alone while gaze stays put: coming and going, it would shake it."""
        last, rest = self._last[side], self._resting.get((side, camera))
        return bool(
            last
            and rest
            and camera not in last.cameras
            and 0 < self._t_ns - rest[0] < _REST_NS
            and last.sd_rad < _SURE_RAD
            and math.dist(rest[1], last.report[3:6].tolist()) < _STAYED_RAD
        )

    def _expect(self, side: int, age_ns: int) -> Vector:
        assert self._pivots_mm is not None
        sd_mm = _FRESH_SD_MM if age_ns < _FRESH_NS else _HELD_SD_MM if age_ns < HOLD_NS else _SEATED_SD_MM
        expected = anywhere_near(self._pivots_mm[side] + PIVOT_MM * self._direction, sd_mm)
        expected[SIGHT_THEN:] = *self._direction.tolist(), 0.1 + _SACCADE_RAD_S * age_ns / 1e9
        # Under a low lid a larger pupil and a higher gaze look alike, but pupils change slowly.
        if known := self._pupils.get(side):
            t_ns, radius_mm, radius_sd_mm = known
            expected[RADIUS_THEN:SIGHT_THEN] = (
                radius_mm,
                radius_sd_mm + _DILATION_MM_S * abs(self._t_ns - t_ns) / 1e9,
            )
        return expected

    def _fit(
        self,
        found: list[tuple[Viewpoint, Eye]],
        traits: Vector,
        expected: Vector,
        last: Sighting | None = None,
    ) -> tuple[str | None, list[Sighting]]:
        """From every view that shows a glint, or else from one alone: another's pupil may be false."""
        lit = [pair for pair in found if len(pair[1].glints)]
        reason = "no_glints"
        for views in [lit, *([view] for view in lit)] if len(lit) > 1 else [lit] * len(lit):
            if sighting := sight(views, traits, self._head.axes, expected, self._channels, self._leds, last):
                if not (doubt := sighting.doubt):
                    return None, [sighting]
                reason = doubt
        return reason, []

    def _check_pair(self, glimpses: list[Glimpse]) -> None:
        """One glint in all cannot vouch for a jump of gaze, and two eyes must fit in one head."""
        seen = [glimpse for glimpse in glimpses if glimpse.sightings]
        if len(seen) == 1 and len((one := seen[0].sightings[0]).glints) == 1:
            if math.dist(one.direction, self._direction) > _LONE_GLINT_RAD:
                seen[0].reason, seen[0].sightings = "ambiguous_glints", []
        elif len(seen) == 2:
            apart_mm = math.dist(glimpses[0].sightings[0].centre_mm, glimpses[1].sightings[0].centre_mm)
            if not _APART_MM[0] < apart_mm < _APART_MM[1] + 20:
                worse = max(glimpses, key=lambda glimpse: glimpse.sightings[0].sd_rad)
                worse.reason, worse.sightings = "poor_fit", []

    def _search(
        self, ranked: list[tuple[float, Viewpoint]], frames: Mapping[str, Image], traits: Matrix, age_ns: int
    ) -> bool:
        """Place the eyes afresh from the first camera that shows them."""
        held = self._pivots_mm is not None and age_ns < HOLD_NS
        near_mm = self._pivots_mm.mean(0) if held and self._pivots_mm is not None else self._seat_mm
        for _, viewpoint in ranked:
            eyes = self._seekers[viewpoint.name].track(frames[viewpoint.name])
            seen = self._fit_alone(viewpoint, eyes, traits.mean(0), near_mm)
            seen = [one for one in seen if not held or math.dist(one.centre_mm, near_mm) < _SAME_HEAD_MM]
            if seen and self._place(min(seen, key=lambda one: one.sd_rad), seen, frames, held):
                for seeker in self._seekers.values():
                    seeker.reset()
                return True
        return False

    def _place(self, best: Sighting, seen: list[Sighting], frames: Mapping[str, Image], held: bool) -> bool:
        """Say which eye is which. It is never guessed: kappa's sign, ten degrees of gaze, hangs on it."""
        pivot_mm, rightward = best.centre_mm - PIVOT_MM * best.direction, np.cross(best.direction, (0, 1, 0))
        others_mm = [one.centre_mm - best.centre_mm for one in seen if one is not best]
        gaps_mm = [] if self._pivots_mm is None else [math.dist(pivot_mm, old) for old in self._pivots_mm]
        if len(self._sides) == 1:
            side = self._sides[0]
        elif others_mm and _APART_MM[0] < math.hypot(*others_mm[0]) < _APART_MM[1] + 30:
            side = int(others_mm[0] @ rightward < 0)
            if not self._head.aligned or not self._head.measured:
                across_mm = others_mm[0] * (1 - 2 * side)
                self._head.align(np.zeros(3), across_mm, 0.05)
                self._apart_mm = math.hypot(*across_mm)
        elif held and min(gaps_mm) < _SAME_EYE_MM:
            side = gaps_mm.index(min(gaps_mm))
        else:
            across_mm = self._apart_mm * self._head.axes[0]
            pupil_mm = best.centre_mm + 3 * best.direction
            partners = [self._shows_pupil(pupil_mm + sign * across_mm, frames) for sign in (1, -1)]
            if partners[0] == partners[1]:
                return False
            side = partners.index(True)
        self._set_one(side, pivot_mm)
        self._direction = best.direction
        return True

    def _swap(self, glimpses: list[Glimpse], frames: Mapping[str, Image]) -> bool:
        """Mend a lone eye's name if the other eye turns out to be on its wrong side."""
        for side, (glimpse, partner) in enumerate((glimpses, glimpses[::-1])):
            if glimpse.sightings and not partner.sightings and len(self._sides) == 2:
                (eye,) = glimpse.sightings
                outward_mm = (2 * side - 1) * self._apart_mm * self._head.axes[0]
                if self._shows_pupil(eye.centre_mm + 3 * eye.direction + outward_mm, frames):
                    self._set_one(1 - side, eye.centre_mm - PIVOT_MM * eye.direction)
                    self._direction = eye.direction
                    return True
        return False

    def _shows_pupil(self, point_mm: Vector, frames: Mapping[str, Image]) -> bool:
        return any(
            eye.pupil and len(eye.glints)
            for viewpoint in self._viewpoints
            if viewpoint.name in frames and (pixel := viewpoint.pixel(point_mm))
            for eye in EyeTracker(viewpoint.pixels_per_mm).track(frames[viewpoint.name], [Hint(*pixel)])
        )

    def _set_one(self, side: int, pivot_mm: Vector) -> None:
        across_mm = self._apart_mm * self._head.axes[0]
        self._pivots_mm = np.array([pivot_mm - side * across_mm, pivot_mm + (1 - side) * across_mm])

    def _remember(self, glimpses: list[Glimpse]) -> None:
        seen = [(side, one) for side, glimpse in enumerate(glimpses) for one in glimpse.sightings]
        self._direction = min((one for _, one in seen), key=lambda one: one.sd_rad).direction
        for side, one in seen:
            failed = [view.camera for view in glimpses[side].views if view.camera not in one.cameras]
            self._resting |= {(side, camera): (self._t_ns, one.direction.tolist()) for camera in failed}
        self._pupils |= {side: (self._t_ns, one.pupil_mm / 2, one.radius_sd_mm) for side, one in seen}
        pivots_mm = [one.centre_mm - PIVOT_MM * one.direction for _, one in seen]
        if len(seen) == 1:
            self._set_one(seen[0][0], pivots_mm[0])
        else:
            self._pivots_mm = np.array(pivots_mm)
            # One camera tells depth only roughly, and depth is what gives yaw.
            weight = 1.0 if all(len(one.cameras) > 1 for _, one in seen) else 0.05
            self._head.align(pivots_mm[0], pivots_mm[1], weight)
            self._apart_mm += 0.2 * weight * (math.dist(*pivots_mm) - self._apart_mm)

    def _audit(
        self,
        ranked: list[tuple[float, Viewpoint]],
        frames: Mapping[str, Image],
        glimpses: list[Glimpse],
        traits: Matrix,
    ) -> None:
        """Compare the two most frontal cameras, searching one if it did not show the eyes where expected."""
        if self._pivots_mm is None or len(ranked) < 2 or ranked[1][0] < _USEFUL_COS:
            return
        across = [float(self._head.axes[0] @ (v.position_mm - self._pivots_mm[0])) for _, v in ranked[:2]]
        near_side = int(max(across, key=abs) > 0)  # The nose hides the other eye from an oblique camera.
        side = near_side if glimpses[near_side].sightings else 1 - near_side
        (tracked,), alone = glimpses[side].sightings, []
        for _, viewpoint in ranked[:2]:
            eyes = [eye for seen_by, eye in glimpses[side].found if seen_by is viewpoint]
            if viewpoint.name not in tracked.cameras:
                eyes = EyeTracker(viewpoint.pixels_per_mm).track(frames[viewpoint.name])
                eyes.sort(key=lambda eye: eye.box[0] * float(viewpoint.rotation[:, 0] @ self._head.axes[0]))
                eyes = eyes[side : side + 1] if len(eyes) == 2 else eyes * (side == near_side)
            fitted = self._fit_alone(viewpoint, eyes, traits[side], tracked.centre_mm)
            if (
                not fitted
                or len(fitted[0].glints) < 2
                or math.dist(fitted[0].centre_mm, tracked.centre_mm) > 2 * _SAME_HEAD_MM
            ):
                return
            alone.append(((viewpoint, eyes[0]), fitted[0]))
        found, (one, other) = zip(*alone, strict=True)
        self.alignment.compare(one, other, glasses=bool(traits[side, LENS_POWER]))
        if len(tracked.cameras) == 1:
            # A cornea of unusual size puts the eye at the wrong distance, where the other camera misses it.
            scale, _ = triangulate(one, other)
            expected = anywhere_near(tracked.centre_mm, _SEATED_SD_MM)
            both = sight(
                found, resized(traits[side], scale), self._head.axes, expected, self._channels, self._leds
            )
            glimpses[side].stereo = (both, scale) if both and not both.doubt else None

    def _fit_alone(
        self, viewpoint: Viewpoint, eyes: list[Eye], traits: Vector, near_mm: Vector
    ) -> list[Sighting]:
        sightings = []
        for eye in eyes:
            if eye.pupil:
                expected = anywhere_near(viewpoint.point_mm(eye.pupil.x, eye.pupil.y, near_mm), _SEATED_SD_MM)
                sightings += self._fit([(viewpoint, eye)], traits, expected)[1]
        return sightings


def warm_up() -> None:
    """Run every kernel once, on a made-up pupil with a glint in its middle."""
    camera = Camera(name="any", serial="0", position_mm=(0, 0, 0), aim_mm=(0, 0, 600), lens=Lens(focal_mm=25))
    viewpoint, seat_mm = Viewpoint(camera), np.array(camera.aim_mm)
    EyeTracker(viewpoint.pixels_per_mm).warm_up()
    x, y = viewpoint.pixel(seat_mm) or (0.0, 0.0)
    viewpoint.point_mm(x, y, seat_mm)
    radius, angles = 2 * viewpoint.pixels_per_mm, np.arange(16) * math.tau / 16
    edge = np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)])
    eye = Eye((0, 0, 0, 0), Ellipse(x, y, radius, radius, 0), glints=np.array([[x, y, 1.0, 1.0]]), edge=edge)
    traits, head = average_eyes()[0], Head().axes
    leds = np.array([viewpoint.position_mm])
    if sighting := sight([(viewpoint, eye)], traits, head, anywhere_near(seat_mm, _FRESH_SD_MM), (0,), leds):
        weigh(sighting, traits)


def _any_seen(glimpses: list[Glimpse]) -> bool:
    return bool(glimpses[0].sightings or glimpses[1].sightings)


def _view(viewpoint: Viewpoint, eye: Eye) -> EyeView:
    glints = tuple(map(tuple, eye.glints[:, :2].tolist()))
    return EyeView(viewpoint.name, eye.box, (*eye.pupil,) if eye.pupil else None, glints)
