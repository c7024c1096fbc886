"""Keep hold of a subject's two eyes across cameras and from bundle to bundle.

Once the eyes' places are known in space, each camera that faces them is told where to look and for what, so
frames are searched only when the eyes are lost. Cameras that were never measured cannot tell each other
where to look, so on such a rig they take over from each other.
"""

import math
from collections.abc import Mapping
from typing import Literal

import numpy as np

from gazerig_inference.alignment import Alignment, triangulate
from gazerig_inference.examiner import Examiner, Exposure, Glimpse
from gazerig_inference.eyemodel.anatomy import LENS_POWER, SIDES, average_eyes
from gazerig_inference.eyemodel.forward import anywhere_near
from gazerig_inference.eyemodel.personal import weigh
from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint, joined, sight
from gazerig_inference.features import Ellipse, Eye, EyeTracker
from gazerig_inference.head import Head
from gazerig_inference.search import APART_MM, SAME_HEAD_MM, Search
from gazerig_inference.whereabouts import Whereabouts
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Camera, Lens, Matrix, Rig, Vector
from gazerig_protocol.ring import Image

Eyes = Literal["both", "left", "right"]
Ranked = list[tuple[float, Viewpoint]]  #: With the cosine of each camera's angle to the gaze, the best first.
_USEFUL_COS, _POSSIBLE_COS = math.cos(math.radians(67)), math.cos(math.radians(80))
_LOYALTY_COS, _UNMEASURED_SD_MM = 0.08, 30.0
_REST_S, _SURE_RAD, _STAYED_RAD = 0.3, math.radians(0.7), math.radians(1.5)
_SAME_RAY_MM, _SAME_GAZE_RAD = 3.0, math.radians(15)
_AUDIT_EVERY_S, _UNGUIDED_EVERY_S = 0.4, 0.1
_PLACED_SD_MM = 15.0
_NOSE_SIN = math.sin(math.radians(65))  # From farther round the head, the nose hides the far eye.


class Follower:
    """`eyes` names the one uncovered eye of a patched subject, which cannot be told from the other alone."""

    def __init__(self, rig: Rig, eyes: Eyes = "both") -> None:
        self.alignment = Alignment()
        self.subject = Whereabouts(seat_mm := np.array(rig.subject_mm))
        self._viewpoints = [Viewpoint(camera) for camera in rig.cameras]
        self._leds_mm = {led.channel: led.position_mm for led in rig.leds}
        self._lit: dict[tuple[int, ...], tuple[tuple[int, ...], Matrix]] = {}
        self._sides = [side for side, name in enumerate(SIDES) if eyes in ("both", name)]
        self._measured = rig.geometry == "measured"
        self._examiner = Examiner(self.subject)
        self._search = Search(self.subject, self._examiner, self._sides, seat_mm)
        self._failures: dict[tuple[int, str], tuple[float, Vector]] = {}  # Of views: the time and the gaze.
        self._audited_s, self._unguided_s = -math.inf, [-math.inf, -math.inf]

    def follow(self, header: Bundle, frames: Mapping[str, Image], traits: Matrix) -> list[Glimpse]:
        """The left eye and the right."""
        subject, search = self.subject, self._search
        subject.advance(header)
        if not (ranked := self._rank(frames)):
            return [Glimpse("no_frames"), Glimpse("no_frames")]
        exposure, order = Exposure(frames, *self._lights(header.leds), traits), [v for _, v in ranked]
        in_hand = subject.held or (subject.known and search.nearby(order[:2], exposure))
        glimpses = self._look(ranked if subject.fresh else self._rank(frames), exposure) if in_hand else []
        eyes, audit = _eyes_of(glimpses), abs(subject.now_s - self._audited_s) > _AUDIT_EVERY_S
        # Until one camera shows both eyes, the one may be taken for the other.
        if eyes and (audit or not subject.fresh) and len(self._sides) == 2 and not _seen_together(eyes):
            side, eye = min(eyes.items(), key=lambda pair: pair[1].sd_rad)
            own = [viewpoint for viewpoint in order if viewpoint.name == eye.cameras[0]]
            moved = (audit and search.everywhere(own, exposure, pair_only=True)) or search.rename(
                side, eye, order if self._measured else own, exposure
            )
        else:
            moved = not eyes and search.everywhere(order, exposure)
        if moved:
            eyes = _eyes_of(glimpses := self._look(self._rank(frames), exposure))
        subject.remember(eyes)
        for side, eye in eyes.items():
            for view in glimpses[side].views:
                if view.camera not in eye.cameras:
                    self._failures[side, view.camera] = subject.now_s, eye.direction
        if eyes and audit:
            self._audited_s = subject.now_s
            if self._measured:
                self._audit(glimpses, self._rank(frames), exposure)
        return glimpses or [Glimpse(), Glimpse()]

    def _lights(self, lit: tuple[int, ...]) -> tuple[tuple[int, ...], Matrix]:
        if lit not in self._lit:
            channels = tuple(channel for channel in lit if channel in self._leds_mm)
            self._lit[lit] = channels, np.reshape([self._leds_mm[channel] for channel in channels], (-1, 3))
        return self._lit[lit]

    def _rank(self, frames: Mapping[str, Image]) -> Ranked:
        eye_mm, direction = self.subject.between_mm.tolist(), self.subject.direction.tolist()
        ranked = [(v.cosine(eye_mm, direction), v) for v in self._viewpoints if v.name in frames]
        return sorted(ranked, key=lambda pair: -pair[0])

    def _look(self, ranked: Ranked, exposure: Exposure) -> list[Glimpse]:
        subject, glimpses = self.subject, [Glimpse(), Glimpse()]
        if not self._measured and not (ranked := self._one_camera(ranked, exposure)):
            return glimpses
        least_cos = _USEFUL_COS if subject.last else _POSSIBLE_COS
        for side in self._sides:
            lesser = [v for cos, v in ranked[1:] if cos > least_cos and self._is_worth(side, v)]
            glimpses[side] = self._examiner.follow(side, [ranked[0][1], *lesser], exposure)
            if (
                not glimpses[side].sightings
                and abs(subject.now_s - self._unguided_s[side]) > _UNGUIDED_EVERY_S
            ):
                self._unguided_s[side] = subject.now_s
                if (unguided := self._examiner.detect(side, ranked[0][1], exposure)).sightings:
                    glimpses[side] = unguided
        if len(eyes := _eyes_of(glimpses)) == 2:
            apart_mm = math.dist(eyes[0].centre_mm.tolist(), eyes[1].centre_mm.tolist())
            if not APART_MM[0] < apart_mm < APART_MM[1]:
                worse = glimpses[eyes[1].sd_rad > eyes[0].sd_rad]
                worse.reason, worse.sightings = "poor_fit", []
        return glimpses

    def _one_camera(self, ranked: Ranked, exposure: Exposure) -> Ranked:
        """The one that last saw the eyes, until a better one finds them."""
        subject, (best_cos, best) = self.subject, ranked[0]
        present = [pair for pair in ranked if pair[1].name == subject.camera]
        if present and (present[0][1] is best or (subject.last and present[0][0] > best_cos - _LOYALTY_COS)):
            return present
        subject.skull.loosen(_UNMEASURED_SD_MM)
        if self._search.nearby([best], exposure) or self._search.everywhere([best], exposure, pair_only=True):
            return ranked[:1]
        return present

    def _is_worth(self, side: int, viewpoint: Viewpoint) -> bool:
        """Whether to try a lesser view. One that failed rests while gaze stays put, or it would shake it."""
        subject, last, camera = self.subject, self.subject.last.get(side), viewpoint.name
        if last and camera in last.cameras:
            return True
        right, _, ahead = (subject.head.axes @ (viewpoint.position_mm - subject.pivots_mm[side])).tolist()
        if ahead < 0 or right * (1 - 2 * side) > _NOSE_SIN * math.hypot(right, ahead):
            return False
        if subject.sd_mm(side, viewpoint.position_mm) > _PLACED_SD_MM:
            return False  # It might take the other eye for this one, and agree on a wrong distance.
        if not last or (side, camera) not in self._failures or not subject.fresh:
            return True
        failed_s, direction = self._failures[side, camera]
        stayed = math.dist(direction.tolist(), last.direction.tolist()) < _STAYED_RAD
        return not (stayed and 0 < subject.now_s - failed_s < _REST_S and last.sd_rad < _SURE_RAD)

    def _audit(self, glimpses: list[Glimpse], ranked: Ranked, exposure: Exposure) -> None:
        """Compare the two most frontal cameras, searching one if it did not show the eyes where expected."""
        viewpoints = [viewpoint for cos, viewpoint in ranked[:2] if cos > _USEFUL_COS]
        if len(viewpoints) < 2:
            return
        rightward = self.subject.head.axes[0]
        # The nose hides the other eye from an oblique camera.
        near_side = int(
            max((rightward @ (v.position_mm - self.subject.between_mm) for v in viewpoints), key=abs) > 0
        )
        side = near_side if glimpses[near_side].sightings else 1 - near_side
        glimpse, traits = glimpses[side], exposure.traits[side]
        (tracked,), alone = glimpse.sightings, []
        for viewpoint in viewpoints:
            eyes = [eye for seen_by, eye in glimpse.found if seen_by is viewpoint]
            if viewpoint.name not in tracked.cameras:
                eyes = EyeTracker(viewpoint.pixels_per_mm).track(exposure.frames[viewpoint.name])
                eyes.sort(key=lambda eye: eye.box[0] * float(viewpoint.rotation[:, 0] @ rightward))
                eyes = eyes[side : side + 1] if len(eyes) == 2 else eyes * (side == near_side)
            for eye in eyes:
                alone += self._examiner.fit_alone((viewpoint, eye), exposure, traits, tracked.centre_mm)
        alone = [
            e
            for e in alone
            if len(e.glints) > 1 and math.dist(e.centre_mm, tracked.centre_mm) < 2 * SAME_HEAD_MM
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
    subject, frame = Whereabouts(seat_mm), np.zeros(camera.size_px[::-1], np.uint8)
    subject.relocate(0, last)
    subject.skull.advance(subject.head.axes, subject.head.axes, 0.01, imu=True)
    Examiner(subject).follow(0, [viewpoint], Exposure({"any": frame}, (), np.zeros((0, 3)), average_eyes()))


def _seen_together(eyes: Mapping[int, Sighting]) -> bool:
    return len(eyes) == 2 and not set(eyes[0].cameras).isdisjoint(eyes[1].cameras)


def _eyes_of(glimpses: list[Glimpse]) -> dict[int, Sighting]:
    return {side: glimpse.sightings[0] for side, glimpse in enumerate(glimpses) if glimpse.sightings}
