"""The default model: a 3D eye, fitted to every usable camera and glint."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel.personal import Adjustment, Fixation, fit_person, weigh
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.follower import Eyes, Follower, Glimpse
from gazerig_inference.models.base import Held, Model, Parameters
from gazerig_inference.screens import Ray, Screens
from gazerig_protocol.errors import Refused, RigFileError
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

# What the model itself leaves. Uncalibrated, the eyes' errors are large and partly mirrored, so they cancel
# best when the eyes count alike.
_MODEL_SD_RAD = {False: math.radians(1.5), True: math.radians(0.2)}
_ALBUM_CELL_RAD = math.radians(13)
_SAME_SIZE = 0.025
_ROUNDS = 4  # Of learning, after the last new direction of gaze.
_SAMPLES_IN_FIT = 160
_UNLIKELY_KAPPA_SD = 4.0


class GeometricModel(Model):
    """Until it is calibrated, it learns the shape of the subject's eyes from wherever they happen to look."""

    name = "geometric"
    tolerance_deg = 1.0

    def __init__(self, rig: Rig, eyes: Eyes) -> None:
        if rig.geometry != "measured":
            raise RigFileError(
                f"The geometry of rig {rig.name!r} was drawn, never measured, and the 3D model would be "
                "wrong by degrees. Measure it with `gazerig geometry`, or use `--model polynomial`, which "
                "needs only a calibration."
            )
        super().__init__(rig, eyes)
        self._follower = Follower(rig, rig.cameras, eyes)
        self._traits = an.average_eyes()
        self._album: dict[tuple[int, int, int], Sighting] = {}  # By side and direction of gaze.
        self._rounds_left = 0
        self._triangulated_mm = math.inf
        self._learning = self._learn()

    @property
    def fault(self) -> str | None:
        return self._follower.alignment.fault

    def observe(self, header: Bundle, frames: Mapping[str, Image]) -> list[Glimpse]:
        glimpses = self._follower.follow(header, frames, self._traits)
        if not self.calibrated and not self.fault:
            self._collect(glimpses)
            next(self._learning)
        return glimpses

    def ray(self, side: int, sightings: Sequence[Sighting], *, stale: bool = False) -> Ray:
        (sighting,) = sightings
        ray = weigh(sighting, self._traits[side]).ray if stale else sighting.report
        return Ray(ray[:3], ray[3:6], math.hypot(sighting.sd_rad, _MODEL_SD_RAD[self.calibrated]))

    def fit(self, held: Sequence[Held]) -> Parameters:
        screens, fixations = Screens(self.rig), []
        for target, samples in held:
            chosen = samples[:: math.ceil(len(samples) / max(_SAMPLES_IN_FIT // len(held), 2))]
            left, right = ([one for sample in chosen for one in sample[side]] for side in (0, 1))
            fixations.append(
                Fixation(screens.point_mm(target), screens.names.index(target.screen), (left, right))
            )
        others = [(side, sighting) for (side, _, _), sighting in self._album.items()]
        traits, shifts_mm = fit_person(self._traits, len(screens.names), fixations, others)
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
        self._traits, self.calibrated = traits, True
        self._follower.alignment.settle()

    def _collect(self, glimpses: list[Glimpse]) -> None:
        for side, glimpse in enumerate(glimpses):
            if glimpse.stereo:
                self._resize(glimpse.stereo[1])
            for sighting in glimpse.stereo[:1] if glimpse.stereo else glimpse.sightings:
                azimuth, elevation = (
                    round(angle / _ALBUM_CELL_RAD) for angle in sighting.state[3:5].tolist()
                )
                kept = self._album.get((side, azimuth, elevation))
                if kept is None or _doubt(sighting) < 0.8 * _doubt(kept):
                    self._album[side, azimuth, elevation] = sighting
                    self._rounds_left = _ROUNDS

    def _resize(self, scale: float) -> None:
        """Jump to a size on which two triangulations agree. From far off they would pass for outliers."""
        radius_mm = scale * self._traits[:, an.RADIUS].mean()
        if abs(radius_mm / self._triangulated_mm - 1) < _SAME_SIZE < abs(scale - 1):
            self._traits, self._rounds_left, self._learning = (
                an.resized(self._traits, scale),
                _ROUNDS,
                self._learn(),
            )
        self._triangulated_mm = radius_mm

    def _learn(self) -> Iterator[None]:
        """Adjust the traits to the album, one picture at a step, so that no bundle waits for long."""
        while True:
            yield
            if self._rounds_left:
                self._rounds_left -= 1
                album = list(self._album.items())
                adjustment = Adjustment(self._traits, np.zeros((0, 3)), len(album))
                for (side, _, _), sighting in album:
                    adjustment.add_picture(side, sighting)
                    yield
                self._traits, _ = adjustment.solve()


def _doubt(sighting: Sighting) -> float:
    """Only two cameras together can tell a large eye from a near one."""
    return sighting.sd_rad * (3 if len(sighting.cameras) == 1 else 1)
