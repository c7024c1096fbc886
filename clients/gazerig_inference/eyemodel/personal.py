"""Fit both eyes' traits to many sightings, each with a state of its own: a bundle adjustment.

Pictures alone give the cornea's shape and the pupil's depth. Kappa, the pupil's shift with size and the power
of spectacles show only when the subject looks at known targets. Traits are handled in standard deviations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel import forward as fw
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.eyemodel.solver import OUTLIER_SD, SHIFT_SD_MM, refit
from gazerig_protocol.rig import Matrix, Vector

# Errors of the detector and of the model repeat from picture to picture, so many pictures are worth few.
_PICTURES_WORTH = 12
_FIXATION_SD_RAD = math.radians(0.15)  # People do not look exactly at a target.
_EYE_SD_RAD = math.radians(0.12)
_USUAL_MISFIT = 0.15
_ANYWHERE_MM = 100.0
_SCREEN_SD_MM = 1.5
_WEAKEST_LENS_D = 0.4
_LENS_SDS = 3.5
_COUNT = len(an.TRAITS)
_LENS_POWERS = [an.LENS_POWER, _COUNT + an.LENS_POWER]


@dataclass(frozen=True)
class Fixation:
    """Sightings of each eye while it looked at one target."""

    target_mm: Vector
    screen: int
    eyes: tuple[Sequence[Sighting], Sequence[Sighting]]


class Evidence(NamedTuple):
    """What one sighting says of its eye's traits, with its state eliminated."""

    information: Matrix
    gradient: Vector
    ray: Vector
    ray_slopes: Matrix  #: Traits x 6.


def weigh(sighting: Sighting, traits: Vector) -> Evidence:
    state, views, marks = sighting.state.copy(), sighting.views, sighting.marks
    # Where the eye was expected came from fits under the old traits, so it is no evidence for them.
    expected = sighting.expected
    if len(sighting.glints) > 1:
        expected = np.r_[state[:3], _ANYWHERE_MM, expected[fw.RADIUS_THEN :]]
    errors, slopes, rays = refit(state, traits, sighting.head, expected, views, sighting.leds, marks)
    size, view = len(state), marks[:, 0].astype(int)
    jacobian = np.zeros((size + _COUNT, len(marks), 2))
    jacobian[: fw.SHIFTS], jacobian[size:] = (
        slopes[: fw.SHIFTS],
        slopes[fw.SHIFTS :] * an.SPREADS[:, None, None],
    )
    for k, axis in enumerate((fw.RIGHT, fw.DOWN)):
        shifted = np.einsum("ina,ni->na", slopes[:3], views[view, axis : axis + 3])
        jacobian[fw.SHIFTS + 2 * view + k, np.arange(len(marks))] = shifted
    weights = 1 / (1 + (errors**2).sum(1, keepdims=True) / OUTLIER_SD**2)
    weighted = (jacobian * weights).reshape(len(jacobian), -1)
    information, gradient = weighted @ jacobian.reshape(len(jacobian), -1).T, weighted @ errors.ravel()
    held = np.r_[
        [expected[fw.CENTRE_SD] ** -2] * 3,
        1e-2,
        1e-2,
        expected[fw.RADIUS_SD] ** -2,
        [SHIFT_SD_MM**-2] * (size - fw.SHIFTS),
    ]
    gradient[fw.SHIFTS : size] += state[fw.SHIFTS :] / SHIFT_SD_MM**2
    follows = -np.linalg.solve(information[:size, :size] + np.diag(held), information[:size, size:]).T
    # A picture that fits badly as a whole shows something other than this eye.
    misfit = -np.log(weights).mean() + (state[fw.SHIFTS :] ** 2).mean() / (3 * SHIFT_SD_MM) ** 2
    trust = 1 / (1 + (misfit / _USUAL_MISFIT) ** 2)
    return Evidence(
        trust * (information[size:, size:] + follows @ information[:size, size:]),
        trust * (gradient[size:] + follows @ gradient[:size]),
        rays[-1],
        rays[fw.SHIFTS : -1] * an.SPREADS[:, None] + follows[:, : fw.SHIFTS] @ rays[: fw.SHIFTS],
    )


class Adjustment:
    """One Gauss-Newton step over both eyes' traits and a small shift of each screen."""

    def __init__(self, traits: Matrix, shifts_mm: Matrix, pictures: int) -> None:
        self._traits, self._shifts_mm = traits, shifts_mm
        self._worth = min(1.0, 2 * _PICTURES_WORTH / max(pictures, 1))
        self._information = np.eye(2 * _COUNT + shifts_mm.size)
        self._information[: 2 * _COUNT, : 2 * _COUNT] = np.linalg.inv(an.correlation())
        unusual = np.r_[
            ((traits - an.average_eyes()) / an.SPREADS).ravel(), shifts_mm.ravel() / _SCREEN_SD_MM
        ]
        self._gradient = self._information @ unusual

    def add_picture(self, side: int, sighting: Sighting) -> Evidence:
        evidence, own = weigh(sighting, self._traits[side]), slice(side * _COUNT, (side + 1) * _COUNT)
        self._information[own, own] += self._worth * evidence.information
        self._gradient[own] += self._worth * evidence.gradient
        return evidence

    def add_fixation(self, fixation: Fixation, tolerance: float) -> None:
        """It counts for half when `tolerance` standard errors off: the subject may have looked elsewhere."""
        misses, slopes, variances = [], [], []
        for side, sightings in enumerate(fixation.eyes):
            if not sightings:
                continue
            evidence = [self.add_picture(side, sighting) for sighting in sightings]
            ray, ray_slopes = (
                np.mean([e.ray for e in evidence], 0),
                np.mean([e.ray_slopes for e in evidence], 0),
            )
            wanted = fixation.target_mm + self._shifts_mm[fixation.screen] - ray[:3]
            distance = np.linalg.norm(wanted)
            slope = np.zeros((3, len(self._gradient)))
            slope[:, side * _COUNT : (side + 1) * _COUNT] = (
                ray_slopes[:, 3:] + ray_slopes[:, :3] / distance
            ).T
            first = 2 * _COUNT + 3 * fixation.screen
            slope[:, first : first + 3] = -np.eye(3) * _SCREEN_SD_MM / distance
            across = np.eye(3) - np.outer(wanted, wanted) / distance**2
            misses.append(across @ ray[3:])
            slopes.append(across @ slope)
            variances += [_EYE_SD_RAD**2 + np.mean([s.sd_rad**2 for s in sightings]) / 2] * 3
        if misses:
            miss, slope = np.concatenate(misses), np.vstack(slopes)
            shared = np.tile(np.eye(3), (len(misses), len(misses))) * _FIXATION_SD_RAD**2
            precision = np.linalg.inv(np.diag(variances) + shared)
            precision /= 1 + miss @ precision @ miss / (2 * len(misses) * tolerance**2)
            self._information += slope.T @ precision @ slope
            self._gradient += slope.T @ precision @ miss

    def solve(self) -> tuple[Matrix, Matrix]:
        """The new traits and shifts. Most people wear no glasses, so a lens must be beyond doubt to stay."""
        covariance = np.linalg.inv(self._information)
        step = -covariance @ self._gradient
        powers = self._traits[:, an.LENS_POWER] / an.SPREADS[an.LENS_POWER] + step[_LENS_POWERS]
        certainty = np.linalg.solve(covariance[np.ix_(_LENS_POWERS, _LENS_POWERS)], powers)
        lens = (
            powers @ certainty > _LENS_SDS**2
            and np.abs(powers).max() * an.SPREADS[an.LENS_POWER] > _WEAKEST_LENS_D
        )
        if not lens:
            step -= covariance[:, _LENS_POWERS] @ certainty
        traits = self._traits + step[: 2 * _COUNT].reshape(2, -1) * an.SPREADS
        traits = np.clip(traits, an.average_eyes() - 5 * an.SPREADS, an.average_eyes() + 5 * an.SPREADS)
        traits[:, an.LENS_POWER] *= lens
        return traits, self._shifts_mm + step[2 * _COUNT :].reshape(-1, 3) * _SCREEN_SD_MM


def fit_person(
    traits: Matrix, screens: int, fixations: Sequence[Fixation], others: Sequence[tuple[int, Sighting]]
) -> tuple[Matrix, Matrix]:
    """Both eyes' traits and each screen's shift. `others` are sightings with no target, with their sides."""
    pictures = len(others) + sum(len(sightings) for fixation in fixations for sightings in fixation.eyes)
    shifts_mm = np.zeros((screens, 3))
    for tolerance in (30, 10, 4, 2.5, 2.5):
        adjustment = Adjustment(traits, shifts_mm, pictures)
        for side, sighting in others:
            adjustment.add_picture(side, sighting)
        for fixation in fixations:
            adjustment.add_fixation(fixation, tolerance)
        traits, shifts_mm = adjustment.solve()
    return traits, shifts_mm
