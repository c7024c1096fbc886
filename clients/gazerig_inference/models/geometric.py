"""The default model: a 3D eye, fitted to every usable camera and glint."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from gazerig_inference.acquaintance import Acquaintance
from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel.personal import Fixation, fit_person, weigh
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes
from gazerig_inference.models.base import Held, Model, Parameters
from gazerig_inference.screens import Ray, Screens
from gazerig_protocol.errors import Refused, RigFileError
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

# What the model itself leaves. Uncalibrated, the eyes' errors are large and partly mirrored, so they cancel
# best when the eyes count alike.
_MODEL_SD_RAD = {False: math.radians(1.5), True: math.radians(0.2)}
_SAMPLES_IN_FIT = 160
_UNLIKELY_KAPPA_SD = 4.0


class GeometricModel(Model):
    """Until it is calibrated, it learns the shape of the subject's eyes from wherever they happen to look."""

    tolerance_deg = 1.0

    def __init__(self, rig: Rig, eyes: Eyes) -> None:
        if rig.geometry != "measured":
            raise RigFileError(
                f"The geometry of rig {rig.name!r} was drawn, never measured, and the 3D model would be "
                "wrong by degrees. Measure it with `gazerig geometry`, or use `--model polynomial`, which "
                "needs only a calibration."
            )
        super().__init__(rig, eyes)
        self._person = Acquaintance(rig, eyes)

    @property
    def fault(self) -> str | None:
        return self._person.follower.alignment.fault

    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        return self._person.observe(header, frames)

    def ray(self, side: int, sightings: Sequence[Sighting], *, stale: bool = False) -> Ray:
        (sighting,) = sightings
        ray = weigh(sighting, self._person.traits[side]).ray if stale else sighting.report
        return Ray(ray[:3], ray[3:6], math.hypot(sighting.sd_rad, _MODEL_SD_RAD[self.calibrated]))

    def fit(self, held: Sequence[Held]) -> Parameters:
        screens, fixations = Screens(self.rig), []
        for target, samples in held:
            chosen = samples[:: math.ceil(len(samples) / max(_SAMPLES_IN_FIT // len(held), 2))]
            left, right = ([one for sample in chosen for one in sample[side]] for side in (0, 1))
            fixations.append(
                Fixation(screens.point_mm(target), screens.names.index(target.screen), (left, right))
            )
        traits, shifts_mm = fit_person(
            self._person.traits, len(screens.names), fixations, self._person.pictures
        )
        unusual = ((traits - an.average_eyes()) / an.SPREADS)[:, [an.KAPPA_X, an.KAPPA_Y]]
        if np.hypot(*unusual.T).max() > _UNLIKELY_KAPPA_SD:
            raise Refused(
                "No human eye fits these looks, so the subject was looking elsewhere. Calibrate again."
            )
        parameters = {trait.name: pair for trait, pair in zip(an.TRAITS, traits.T.tolist(), strict=True)}
        return parameters | {
            f"{name}_shift_mm": shift for name, shift in zip(screens.names, shifts_mm.tolist(), strict=True)
        }

    def apply(self, parameters: Parameters) -> None:
        traits = np.array([parameters[trait.name] for trait in an.TRAITS]).reshape(len(an.TRAITS), 2).T.copy()
        shifts_mm = np.array([parameters[f"{name}_shift_mm"] for name in self.screens.names])
        self.screens = Screens(self.rig, shifts_mm.reshape(len(self.screens.names), 3))
        self._person.know(traits)
        self.calibrated = True
