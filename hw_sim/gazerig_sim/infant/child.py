"""An infant's sight, temper and anatomy, drawn from published spreads."""

import math
from dataclasses import dataclass, replace

import numpy as np

from gazerig_sim.scene.person import Person, draw_person

POOR_VISION_SHARE = 0.15
LIGHT_ONLY_CPD = 0.1  #: Sees a change of brightness on the screen, and no stripes that fit on it.
_ADULT_AXIAL_MM = 23.5
# Mayer et al. 1995: months, and mean acuity in cycles per degree. The test's prior uses other norms.
_NORMS = np.array(
    [(1, 0.94), (1.5, 1.11), (2.5, 2.16), (4, 2.68), (6, 5.65), (9, 6.79), (12, 6.42), (18, 8.59),
     (24, 9.57), (30, 11.52), (36, 21.81), (48, 24.81)]
)  # fmt: skip


@dataclass(frozen=True)
class Infant:
    seed: int
    months: float
    acuity_cpd: float  #: Full-contrast stripes this fine are seen half the time. 0 for one who sees nothing.
    wavering_octaves: float  #: From one moment to the next, which sets the psychometric slope.
    peak_sensitivity: float  #: To contrast, for the coarsest patterns.
    latency_s: float
    saccade_gain: float  #: Infants reach a target in several short steps.
    right_bias: float  #: The share of idle glances that go to the right.
    restlessness_s: float  #: The mean wait for an idle glance.
    patience_s: float  #: The mean wait, while fresh, for turning away.
    patched: int | None = None  #: The covered eye: 0 for the left.


def draw_infant(
    seed: int, months: float | None = None, acuity_cpd: float | None = None, patched: int | None = None
) -> Infant:
    """The infant with this seed, of 2 to 36 months unless given. Some see one to three octaves worse."""
    rng = np.random.default_rng([seed, 10])
    age = rng.uniform(2, 36)
    age = age if months is None else months
    loss = rng.uniform(1, 3) * (rng.random() < POOR_VISION_SHARE)
    octaves = np.interp(age, _NORMS[:, 0], np.log2(_NORMS[:, 1])) + rng.normal(0, 0.42) - loss
    return Infant(
        seed=seed,
        months=age,
        acuity_cpd=float(2**octaves if acuity_cpd is None else acuity_cpd),
        wavering_octaves=rng.uniform(0.6, 0.95),  # About as steep as a Weibull function of slope 2.
        peak_sensitivity=float(np.interp(age, [1, 6, 36], [8, 30, 60]) * rng.lognormal(0, 0.2)),
        latency_s=float(np.interp(age, [2, 6, 36], [0.65, 0.42, 0.32]) * rng.lognormal(0, 0.12)),
        saccade_gain=float(np.interp(age, [2, 9], [0.6, 0.88]) * rng.uniform(0.92, 1.08)),
        right_bias=rng.beta(4, 4),
        restlessness_s=rng.uniform(0.7, 1.8),
        patience_s=40 * rng.lognormal(0, 0.5),
        patched=patched,
    )


def size(infant: Infant) -> float:
    """Of the eye and the face around it, as a share of an adult's."""
    return (
        float(np.interp(infant.months, [0, 3, 6, 12, 36], [17.2, 18.6, 19.6, 20.3, 21.9])) / _ADULT_AXIAL_MM
    )


def anatomy(infant: Infant) -> Person:
    """The infant, enlarged until the eyeballs are an adult's: every length is over `size` times its own.

    Each trait keeps the seed's distance from the mean, around the mean for this age.
    """
    adult, scale = draw_person(infant.seed, glasses=False), size(infant)

    def at_age(months: list[float], values: list[float]) -> float:
        return float(np.interp(infant.months, months, values))

    radius_mm = at_age([0, 3, 9], [7.0, 7.7, 7.85])
    deeper_mm = at_age([0, 12, 36], [0.5, 0.3, 0.1])  # From the pupil to the cornea's centre.
    more_kappa_rad = math.radians(at_age([0, 5, 36], [3.0, 0.5, 0.0]))
    apart = at_age([0, 6, 18, 36], [38, 41, 44.5, 48]) / 63
    left, right = (
        replace(
            eye,
            centre_mm=(eye.centre_mm[0] * apart / scale, 0.0, 0.0),
            radius_mm=(eye.radius_mm + radius_mm - 7.77) / scale,
            iris_depth_mm=max(2.2, eye.iris_depth_mm + radius_mm - 7.77 - deeper_mm) / scale,
            iris_radius_mm=eye.iris_radius_mm * at_age([0, 24], [0.85, 0.98]) / scale,
            kappa_rad=(eye.kappa_rad[0] + eye.nasal * more_kappa_rad, eye.kappa_rad[1]),
            pupil_offset_mm=(eye.pupil_offset_mm[0] / scale, eye.pupil_offset_mm[1] / scale),
        )
        for eye in adult.eyes
    )
    return replace(
        adult,
        eyes=(left, right),
        pupil_mm=adult.pupil_mm / scale,
        upper_lid_mm=adult.upper_lid_mm / scale,
        lower_lid_mm=0.9 * adult.lower_lid_mm / scale,
        head_share=0.5 + 0.5 * adult.head_share,
        youth=at_age([0, 36, 150], [1.0, 0.6, 0.0]),
        patched=infant.patched,
    )
