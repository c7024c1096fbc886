"""A network from `gazerig train`. It gives one point for both eyes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes
from gazerig_inference.models.base import Held, Model, Parameters
from gazerig_inference.network.inputs import Reader
from gazerig_inference.network.runtime import Network
from gazerig_inference.screens import Ray, unit
from gazerig_protocol.directions import angle_deg, bearing, heading
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig, Vector
from gazerig_protocol.ring import Image

# A network answers even when the subject looks at no screen. So far from the eyes' own axes it is guessing.
_GUESSING_DEG = {"measured": 12.0, "drawn": 20.0}


class LearnedModel(Model):
    """A calibration adds one offset, which is most of what a person that it never met needs."""

    tolerance_deg = 1.0

    def __init__(self, network: Network, rig: Rig, eyes: Eyes) -> None:
        network.require(rig)
        super().__init__(rig, eyes)
        self._network, self._person = network, np.zeros(1, np.int64)
        self._reader = Reader(rig, eyes, network.card.preprocessing.finder, network.wanted)
        self._offset_deg, self._sd_rad = 0j, math.radians(1)

    @property
    def fault(self) -> str | None:
        return self._reader.person.follower.alignment.fault

    def meet(self, subject: str) -> None:
        if number := self._network.number_of(subject):
            self._person[0], self.calibrated = number, True
            self._reader.person.know(np.array(self._network.card.people[number - 1].traits))

    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        glimpses, inputs, reason = self._reader.read(header, frames)
        if not inputs:
            return [Glimpse(reason or glimpse.reason, [], glimpse.views) for glimpse in glimpses]
        batch = {name: value[None] for name, value in inputs.items()} | {"person": self._person}
        (screen,), (pixel,), (sd_deg,) = self._network.run(batch)
        point_mm = self.screens.point_mm(ScreenPoint(self.screens.names[screen], *pixel.tolist()))
        self._sd_rad = math.radians(sd_deg) * math.sqrt(sum(len(glimpse.sightings) for glimpse in glimpses))
        return [self._aimed(glimpse, point_mm) for glimpse in glimpses]

    def _aimed(self, glimpse: Glimpse, point_mm: Vector) -> Glimpse:
        if not glimpse.sightings:
            return glimpse
        (eye,), report = glimpse.sightings, glimpse.sightings[0].report.copy()
        report[3:6] = unit(point_mm - eye.origin_mm)
        if angle_deg(report[3:6], eye.direction) > _GUESSING_DEG[self.rig.geometry]:
            return Glimpse("outside_calibration", [], glimpse.views)
        return Glimpse(None, [replace(eye, report=report)], glimpse.views)

    def ray(self, side: int, sightings: Sequence[Sighting], *, stale: bool = False) -> Ray:
        (eye,) = sightings
        return Ray(eye.origin_mm, heading(bearing(eye.direction) + self._offset_deg), self._sd_rad)

    def fit(self, held: Sequence[Held]) -> Parameters:
        misses_deg = [
            bearing(self.screens.point_mm(target) - eye.origin_mm) - bearing(eye.direction)
            for target, samples in held
            for sample in samples
            for eye in (*sample[0], *sample[1])
        ]
        return {"offset_deg": np.median([(miss.real, miss.imag) for miss in misses_deg], 0).tolist()}

    def apply(self, parameters: Parameters) -> None:
        self._offset_deg, self.calibrated = complex(*parameters["offset_deg"]), True
