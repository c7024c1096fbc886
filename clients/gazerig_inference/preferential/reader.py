"""From a frame to each eye's normalised pupil-glint vector (equations 1 and 2).

Places in a frame are complex numbers here, x + 1j * y.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gazerig_inference.eyemodel.sighting import Viewpoint
from gazerig_inference.features import Ellipse, EyeTracker
from gazerig_inference.features.detector import Box
from gazerig_inference.features.kernel import Floats, Image, frozen, ring_level
from gazerig_inference.preferential.files import Finder
from gazerig_inference.preferential.finder import find_regions, shipped_finder
from gazerig_inference.preferential.starburst import find_pupil, pupil_near
from gazerig_inference.preferential.symmetry import find_spots
from gazerig_inference.screens import unit
from gazerig_protocol.errors import RigFileError
from gazerig_protocol.fields import SIDES
from gazerig_protocol.messages.gaze import EyeView
from gazerig_protocol.rig import Rig, Vector

CORNEA_MM = 7.8
_SCALE_SD, _TURN_SD_RAD, _MATCH_SD = 0.14, 0.08, 0.08  # Of a pair of glints, against the one predicted.
_GLINT_SHARE = 0.2  # Of the second strongest spot, above which a spot is painted out.
_FOLLOWED_MM = 4.0  # An eye that moved farther may be cut off by its old region.
_PUPIL_LEVEL = 0.5  # Of a region's mean level, which a pupil stays under.
_FLATTEST = 0.55  # Of a pupil's minor axis to its major.
_IN_VIEW_MM, _TRIED_PAIRS = 3.3, 2
_MOST_MISFIT = 3.0  # In standard deviations.
_REGION_MM, _BOX_MM = (11.0, 9.0), (18.0, 12.0)  # Half of what is searched, and of what is reported.
_PUPIL_REACH_MM, _PUPIL_RADIUS_MM = 4.5, (0.9, 4.8)  # From between the glints.
_EYES_APART_MM, _SAME_EYE_MM = (28.0, 90.0), 16.0


class Reading(NamedTuple):
    """One eye in one frame."""

    pupil: Ellipse
    glints: tuple[complex, complex]
    side: int | None = None  #: 0 for the subject's left eye. None if that cannot be told.

    @property
    def place(self) -> complex:
        return (self.glints[0] + self.glints[1]) / 2

    @property
    def vector(self) -> complex:
        return (complex(*self.pupil[:2]) - self.place) / abs(self.glints[1] - self.glints[0])


class Optics:
    """The camera and the two LEDs that face a seated subject most squarely, and the glints to expect."""

    def __init__(self, rig: Rig) -> None:
        self._seat_mm = seat_mm = np.array(rig.subject_mm)
        self.camera = max(rig.cameras, key=lambda camera: unit(seat_mm - camera.position_mm)[2])
        self._viewpoint = viewpoint = Viewpoint(self.camera)
        self.px_per_mm = float(self.camera.intrinsics[0, 0]) / math.dist(viewpoint.position_mm, seat_mm)
        normals = [
            unit(unit(led.position_mm - seat_mm) + unit(viewpoint.position_mm - seat_mm)) for led in rig.leds
        ]
        glints = [
            complex(*(CORNEA_MM * self.px_per_mm * normal @ viewpoint.rotation)[:2]) for normal in normals
        ]
        pairs = [
            pair
            for pair in itertools.combinations(range(len(glints)), 2)
            if abs((glints[pair[0]] - glints[pair[1]]).real) > self.px_per_mm
        ]
        if not pairs:
            raise RigFileError(
                f"The preferential model needs two LEDs side by side, and rig {rig.name!r} has none."
            )
        first, second = min(pairs, key=lambda pair: max(normals[k][2] for k in pair))
        self.leds = rig.leds[first], rig.leds[second]
        self._span = glints[second] - glints[first]
        self._pattern = (np.array(glints) - glints[first]) / self._span  # The two are at 0 and 1.
        ends = np.array(list(itertools.permutations(self._pattern, 2)))
        self._ends = ends[(ends[:, 0] != ends[:, 1])]

    def pairs(self, spots: Floats, pupil: Ellipse | None = None) -> list[tuple[complex, complex]]:
        """Where the two LEDs' glints may be, likeliest first, given rows of x, y and strength.

        Any two spots are tried as any two LEDs, so where more are lit, the others can stand in for one of
        the two that has slid off the cornea. The pupil says which glints must be in view.
        """
        places, (one, other) = spots[:, 0] + 1j * spots[:, 1], np.triu_indices(len(spots), 1)
        spans = (places[other] - places[one])[:, None] / (self._ends[:, 1] - self._ends[:, 0])
        change = np.log(spans / self._span + 1e-9)
        misfits = (change.real / _SCALE_SD) ** 2 + (change.imag / _TURN_SD_RAD) ** 2
        pair, ends = np.nonzero(misfits < _MOST_MISFIT**2)
        if not len(pair):
            return []
        spans, one, other = spans[pair, ends], one[pair], other[pair]
        firsts = places[one] - spans * self._ends[ends, 0]
        expected = firsts[:, None] + spans[:, None] * self._pattern
        gaps = np.abs(expected[..., None] - places).min(2) / abs(self._span)
        matched = np.exp(-0.5 * (gaps / _MATCH_SD) ** 2)
        merits = 3 * matched.sum(1) + 2 * np.log(np.minimum(spots[one, 2], spots[other, 2]))
        merits += np.isin(self._ends[ends], (0, 1)).sum(1) - misfits[pair, ends] / 2
        if pupil:
            in_view = np.abs(expected - complex(pupil.x, pupil.y)) < _IN_VIEW_MM * self.px_per_mm
            merits -= 4 * (in_view * (gaps > 3 * _MATCH_SD)).sum(1)
        return [
            (complex(firsts[n]), complex(firsts[n] + spans[n])) for n in np.argsort(-merits)[:_TRIED_PAIRS]
        ]

    def eye_mm(self, reading: Reading) -> Vector:
        """Glints close up with the square of the distance, as both the LEDs' angle and the picture shrink."""
        farther = math.sqrt(abs(self._span) / abs(reading.glints[1] - reading.glints[0]))
        camera_mm, place = self._viewpoint.position_mm, reading.place
        at_seat_mm = self._viewpoint.point_mm(place.real, place.imag, self._seat_mm)
        return np.asarray(camera_mm + farther * (at_seat_mm - camera_mm))

    def box(self, place: complex, half_mm: tuple[float, float]) -> Box:
        half, size = np.multiply(half_mm, self.px_per_mm), self.camera.size_px
        low, high = (np.clip((place.real, place.imag) + sign * half, 0, size).astype(int) for sign in (-1, 1))
        return int(low[0]), int(low[1]), int(high[0] - low[0]), int(high[1] - low[1])

    def view(self, reading: Reading) -> EyeView:
        glints = tuple((glint.real, glint.imag) for glint in reading.glints)
        return EyeView(self.camera.name, self.box(reading.place, _BOX_MM), (*reading.pupil,), glints)


class Reader(ABC):
    """`eyes` names the one uncovered eye of a patched subject."""

    def __init__(self, optics: Optics, eyes: str = "both") -> None:
        self.optics = optics
        self._only = SIDES.index(eyes) if eyes in SIDES else None
        self._sides: dict[int, complex] = {}  # Where each eye last was.

    def read(self, frame: Image) -> list[Reading]:
        readings, others = self._find(frozen(frame))
        if self._only is not None:
            return [reading._replace(side=self._only) for reading in readings[:1]]
        for pair in itertools.combinations(readings, 2):
            if self._are_a_pair(pair[0].place, pair[1].place):
                side = self._side(pair[0].place, pair[1].place)
                self._sides = {side: pair[0].place, 1 - side: pair[1].place}
                return [pair[0]._replace(side=side), pair[1]._replace(side=1 - side)]
        return [lone._replace(side=self._lone_side(lone.place, others)) for lone in readings[:1]]

    @abstractmethod
    def _find(self, frame: Image) -> tuple[list[Reading], list[complex]]:
        """The eyes that could be read, best first, and the places of any that could not."""

    def _reading(self, pupil: Ellipse, spots: Floats) -> Reading | None:
        scale = self.optics.px_per_mm
        if not _PUPIL_RADIUS_MM[0] < pupil.a / scale < _PUPIL_RADIUS_MM[1] or pupil.b < _FLATTEST * pupil.a:
            return None
        readings = (Reading(pupil, pair) for pair in self.optics.pairs(spots, pupil))
        return next(
            (r for r in readings if abs(complex(*pupil[:2]) - r.place) < _PUPIL_REACH_MM * scale), None
        )

    def _lone_side(self, place: complex, others: Sequence[complex]) -> int | None:
        for other in others:
            if self._are_a_pair(place, other):
                return self._side(place, other)
        for side, last in self._sides.items():
            if abs(place - last) < _SAME_EYE_MM * self.optics.px_per_mm:
                self._sides = {k: at + place - last for k, at in self._sides.items()}
                return side
        return None

    def _side(self, place: complex, partner: complex) -> int:
        rightwards = complex(*self.optics.camera.rotation[0, :2])
        return int(((place - partner) / rightwards).real > 0)

    def _are_a_pair(self, one: complex, other: complex) -> bool:
        apart_mm = (one - other) / self.optics.px_per_mm
        return _EYES_APART_MM[0] < abs(apart_mm) < _EYES_APART_MM[1] and abs(apart_mm.imag) < abs(
            apart_mm.real
        )


class PaperReader(Reader):
    """The frame is searched only while an eye is missing."""

    def __init__(self, optics: Optics, finder: Finder, eyes: str = "both") -> None:
        super().__init__(optics, eyes)
        self._finder, self._wanted = finder, 2 if self._only is None else 1
        self._places: list[complex] = []

    def _find(self, frame: Image) -> tuple[list[Reading], list[complex]]:
        readings: list[Reading] = []
        unread, same_px = [], _SAME_EYE_MM * self.optics.px_per_mm

        def is_complete() -> bool:
            pairs = itertools.combinations((reading.place for reading in readings), 2)
            return bool(readings) if self._wanted == 1 else any(self._are_a_pair(*pair) for pair in pairs)

        def examine(place: complex, within_px: float = math.inf) -> bool:
            if any(abs(place - reading.place) < same_px for reading in readings):
                return False
            if (reading := self._examine(frame, place)) and abs(reading.place - place) < within_px:
                readings.append(reading)
                return True
            return False

        for place in self._places:
            examine(place, _FOLLOWED_MM * self.optics.px_per_mm)
        regions = find_regions(frame, self.optics.px_per_mm, self._finder)
        while not is_complete() and (region := next(regions, None)):
            if not examine(place := complex(region.x, region.y)) and region.score > 0:
                unread.append(place)
        self._places = [reading.place for reading in readings]
        return readings, unread

    def _examine(self, frame: Image, place: complex) -> Reading | None:
        scale, (left, top, width, height) = self.optics.px_per_mm, self.optics.box(place, _REGION_MM)
        if min(width, height) < 16:
            return None
        image, corner = frozen(frame[top : top + height, left : left + width]), complex(left, top)
        spots = find_spots(image, scale)
        for pair in self.optics.pairs(spots):
            middle = sum(pair) / 2
            near = spots[np.abs(spots[:, 0] + 1j * spots[:, 1] - middle) < 2 * _PUPIL_REACH_MM * scale]
            glints = near[near[:, 2] > _GLINT_SHARE * near[1:, 2].max(initial=0)]
            pupil = pupil_near(image, middle, _PUPIL_REACH_MM * scale, glints, scale)
            dark = (
                pupil and ring_level(image, pupil.x, pupil.y, pupil.b / 2, 0.5) < _PUPIL_LEVEL * image.mean()
            )
            if pupil and dark and (reading := self._reading(pupil, spots)):
                one, other = reading.glints
                return Reading(
                    pupil._replace(x=pupil.x + left, y=pupil.y + top), (one + corner, other + corner)
                )
        return None


class OwnReader(Reader):
    """The same vector from gazerig's own eye finder and pupil detector."""

    def __init__(self, optics: Optics, eyes: str = "both") -> None:
        super().__init__(optics, eyes)
        self._tracker = EyeTracker(optics.px_per_mm)

    def _find(self, frame: Image) -> tuple[list[Reading], list[complex]]:
        readings, unread = [], []
        for eye in sorted(self._tracker.track(frame), key=lambda eye: -eye.confidence):
            if eye.pupil and (reading := self._reading(eye.pupil, eye.glints[:12, [0, 1, 3]])):
                readings.append(reading)
            else:
                unread.append(complex(eye.box[0] + eye.box[2] / 2, eye.box[1] + eye.box[3] / 2))
        return readings, unread


def warm_up() -> None:
    """Compile or load the paper's kernels."""
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    list(find_regions(noise, 1.0, shipped_finder()))
    find_pupil(noise)
