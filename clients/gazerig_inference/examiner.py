"""Look at the place where an eye should be, and fit what is there."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gazerig_inference.eyemodel.forward import RADIUS_SD, RADIUS_THEN, anywhere_near
from gazerig_inference.eyemodel.sighting import Found, Sighting, Viewpoint, sight
from gazerig_inference.features import Eye
from gazerig_inference.features.detector import detect_near, follow
from gazerig_inference.features.kernel import frozen
from gazerig_inference.head import Head
from gazerig_inference.whereabouts import SEATED_SD_MM, Whereabouts
from gazerig_protocol.messages.gaze import EyeView
from gazerig_protocol.rig import Matrix, Vector
from gazerig_protocol.ring import Image

_SIZE_SD, _LOOSEST_SIZE_SD = 0.02, 0.3  # Of an expected outline, as shares.
_SIZE_RATIO = 1.7  # A pupil this much off its last size is an iris or a shadow.
_CLEAR = 0.3  # Of an outline. With less of it seen, the lid colours its grey levels.


@dataclass
class Glimpse:
    """One eye in one bundle."""

    reason: str | None = "no_eye"
    sightings: list[Sighting] = field(default_factory=list)
    views: list[EyeView] = field(default_factory=list)
    found: list[Found] = field(default_factory=list)  #: The views that show a pupil.
    #: Two cameras' marks that the present traits cannot fit, and the scale that they give the eye.
    stereo: tuple[Sighting, float] | None = None


class Exposure(NamedTuple):
    """A bundle's frames and lit LEDs, with both eyes' traits."""

    frames: Mapping[str, Image]
    channels: tuple[int, ...]
    leds_mm: Matrix
    traits: Matrix


class Examiner:
    def __init__(self, subject: Whereabouts) -> None:
        self._subject = subject
        self._like = Eye((0, 0, 0, 0))  # The last that fitted, for its grey levels.

    def follow(self, side: int, viewpoints: Iterable[Viewpoint], exposure: Exposure) -> Glimpse:
        """Guided by the pupil's known size and shape."""
        subject, views = self._subject, []
        (radius_mm, sd_mm), pupil_mm = subject.pupil_radius_mm(side), subject.pupil_mm(side)
        size_sd = min(_SIZE_SD + sd_mm / radius_mm, _LOOSEST_SIZE_SD)
        for v in viewpoints:
            if shape := v.outline(
                pupil_mm, subject.direction, radius_mm, exposure.traits[side], subject.head.axes
            ):
                frame, reach_px = (
                    frozen(exposure.frames[v.name]),
                    subject.reach_mm(side, v.position_mm) * v.pixels_per_mm,
                )
                views.append((v, follow(frame, shape, size_sd, reach_px, self._like, v.pixels_per_mm)))
        return self._glimpse(side, views, exposure)

    def detect(self, side: int, viewpoint: Viewpoint, exposure: Exposure) -> Glimpse:
        """Unguided, in case the guide is what is wrong."""
        if not (pixel := viewpoint.pixel(self._subject.pupil_mm(side))):
            return Glimpse()
        eye = detect_near(frozen(exposure.frames[viewpoint.name]), *pixel, viewpoint.pixels_per_mm)
        return self._glimpse(side, [(viewpoint, eye)], exposure)

    def fit_alone(self, found: Found, exposure: Exposure, traits: Vector, near_mm: Vector) -> list[Sighting]:
        """From one view, believing nothing of earlier bundles, which may be the fault."""
        viewpoint, eye = found
        if not eye.pupil:
            return []
        expected, head = anywhere_near(viewpoint.point_mm(*eye.pupil[:2], near_mm), SEATED_SD_MM), Head()
        head.face(viewpoint.position_mm - near_mm)
        axes = (self._subject.head if self._subject.fresh else head).axes
        _, sightings = _fit([found], exposure, traits, expected, axes, None)
        self._like = eye if sightings and not self._subject.fresh else self._like
        return sightings

    def _glimpse(self, side: int, views: list[Found], exposure: Exposure) -> Glimpse:
        subject, found = self._subject, [view for view in views if view[1].pupil]
        shown = [view_of(viewpoint.name, eye) for viewpoint, eye in views]
        if not found:
            return Glimpse("no_pupil" if views else "no_eye", [], shown)
        expected, last = subject.expect(side, found[0][0].position_mm), subject.last.get(side)
        reason, sightings = _fit(
            found,
            exposure,
            exposure.traits[side],
            expected,
            subject.head.axes,
            last if subject.fresh else None,
        )
        for viewpoint, eye in found if sightings else ():
            if viewpoint.name == sightings[0].cameras[0] and eye.visible > _CLEAR:
                self._like = eye
        return Glimpse(reason, sightings, shown, found)


def _fit(
    found: list[Found],
    exposure: Exposure,
    traits: Vector,
    expected: Vector,
    head: Matrix,
    last: Sighting | None,
) -> tuple[str | None, list[Sighting]]:
    """From every view that shows a glint, or else from one alone: another's pupil may be false."""
    lit = [pair for pair in found if len(pair[1].glints)]
    reason = "poor_fit" if lit and exposure.channels else "no_glints"
    if expected[RADIUS_SD] < 0.2:
        seeming_mm = 1.13 * float(expected[RADIUS_THEN])
        lit = [
            (v, eye)
            for v, eye in lit
            if eye.pupil and 1 / _SIZE_RATIO < eye.pupil.a / v.pixels_per_mm / seeming_mm < _SIZE_RATIO
        ]
    for views in [lit] * (len(lit) > 1) + [[view] for view in lit]:
        if sighting := sight(views, traits, head, expected, exposure.channels, exposure.leds_mm, last):
            if not (doubt := sighting.doubt):
                return None, [sighting]
            reason = doubt
    return reason, []


def view_of(camera: str, eye: Eye) -> EyeView:
    glints = tuple([(x, y) for x, y, _, _ in eye.glints.tolist()])
    return EyeView(camera, eye.box, (*eye.pupil,) if eye.pupil else None, glints)
