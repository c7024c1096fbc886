"""The calibrated pupil-glint mapping of Xiong, Huang and Liu (equations 1 to 3). It needs no measured rig.

The vector from the middle of two glints to the pupil, in units of the glints' distance, goes through a
quadratic to a direction from the seat. There is one mapping for each camera, eye and pair of LEDs that the
calibration saw often enough, and each counts for less the farther it is from what it saw. The rig's drawing
serves only to tell the glints apart and to lay the screens out.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gazerig_inference.acquaintance import Acquaintance
from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel.anatomy import SIDES
from gazerig_inference.eyemodel.forward import PUPIL
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes
from gazerig_inference.models.base import Held, Model, Parameters
from gazerig_inference.screens import Ray
from gazerig_inference.spotter import Spotter
from gazerig_protocol.directions import bearing, heading
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Matrix, Rig, Vector
from gazerig_protocol.ring import Image

TERMS = 6
_LEAST_SD_RAD = math.radians(0.5)
_MOST_SD_RAD = math.radians(5)


def terms(pupil: Vector, first: Vector, second: Vector) -> Vector:
    x, y = ((pupil - (first + second) / 2) / math.dist(first, second)).tolist()
    return np.array([1, x, y, x * y, x * x, y * y])


class PolynomialModel(Model):
    tolerance_deg = 2.0

    def __init__(self, rig: Rig, eyes: Eyes) -> None:
        super().__init__(rig, eyes)
        self._person = Acquaintance(rig, eyes)
        self._spotters = [Spotter(camera) for camera in rig.cameras]
        self._seat_mm = np.array(rig.subject_mm)
        self._mappings: dict[str, Matrix] = {}  # Each term's azimuth, elevation and covariance with the rest.

    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        glimpses = self._person.observe(header, frames)
        if not any(glimpse.views for glimpse in glimpses):
            for spotter in (spotter for spotter in self._spotters if spotter.camera in frames):
                for glimpse, view in zip(glimpses, spotter.spot(frames[spotter.camera]), strict=False):
                    glimpse.views.append(view)
                    glimpse.reason = "no_glints" if view.pupil_px else glimpse.reason
        return glimpses

    def ray(self, side: int, sightings: Sequence[Sighting], *, stale: bool = False) -> Ray | None:
        outputs = [
            (features @ mapping[:, :2], 1 / float(features @ mapping[:, 2:] @ features))
            for key, features in _features(side, sightings)
            if (mapping := self._mappings.get(key)) is not None
        ]
        sd_rad = max((weight for _, weight in outputs), default=1e-9) ** -0.5
        if sd_rad > _MOST_SD_RAD:
            return None
        azimuth, elevation = np.average(
            [angles for angles, _ in outputs], 0, [weight for _, weight in outputs]
        )
        return Ray(self._seat_mm, heading(complex(math.degrees(azimuth), math.degrees(elevation))), sd_rad)

    def fit(self, held: Sequence[Held]) -> Parameters:
        rows = defaultdict(list)
        for target, samples in held:
            towards = bearing(self.screens.point_mm(target) - self._seat_mm)
            angles = math.radians(towards.real), math.radians(towards.imag)
            seen = defaultdict(list)
            for sample, side in itertools.product(samples, (0, 1)):
                for key, features in _features(side, sample[side]):
                    seen[key].append(features)
            for key, features_seen in seen.items():
                rows[key].append((*np.median(features_seen, 0), *angles))
        parameters = {
            key: _fit_mapping(np.array(table)) for key, table in rows.items() if len(table) >= TERMS
        }
        if not parameters:
            raise Refused(
                f"The polynomial model needs {TERMS} targets seen by one camera with the same two glints. "
                "Calibrate with nine points on each screen."
            )
        return parameters

    def apply(self, parameters: Parameters) -> None:
        self._mappings = {key: np.reshape(values, (TERMS, 2 + TERMS)) for key, values in parameters.items()}
        self.calibrated = True


def _features(side: int, sightings: Sequence[Sighting]) -> Iterator[tuple[str, Vector]]:
    for sighting in sightings:
        glints = sorted(
            (sighting.channels[int(mark[1])], mark[2:4]) for mark in sighting.glints if mark[0] == 0
        )
        for (one, first), (other, second) in itertools.combinations(glints, 2):
            key = f"{sighting.cameras[0]}/{SIDES[side]}/{one}/{other}"
            yield key, terms(sighting.views[0, PUPIL : PUPIL + 2], first, second)


def _fit_mapping(table: Matrix) -> list[float]:
    features, angles = table[:, :TERMS], table[:, TERMS:]
    # The ridge keeps targets that lie in a row from fixing terms of which they say nothing.
    inverse = np.linalg.inv(features.T @ features + 1e-6 * np.eye(TERMS))
    coefficients = inverse @ features.T @ angles
    spare = len(table) - TERMS
    variance = (((features @ coefficients - angles) ** 2).sum() + 2 * (2 * _LEAST_SD_RAD) ** 2) / (spare + 2)
    covariance = max(variance, _LEAST_SD_RAD**2) * (inverse + np.diag(np.eye(TERMS)[0]))
    return [float(value) for value in np.column_stack([coefficients, covariance]).ravel()]
