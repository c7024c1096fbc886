"""A person's anatomy and habits, drawn from published spreads.

Head axes: x to the person's right, y up, z backwards, from midway between the eyes' rotation centres.
Eye axes: the same, from the corneal apex, with the optic axis along -z.
"""

import math
from dataclasses import dataclass

import numpy as np

from gazerig_protocol.messages.base import Vec3

GLASSES_SHARE = 1 / 6
_BETWEEN_EYES = 0.6  # Correlation of a trait in one eye with its mirror image in the other.


@dataclass(frozen=True)
class Eye:
    nasal: float  #: The sign of x towards the nose.
    centre_mm: Vec3  #: Of rotation, in the head.
    radius_mm: float  #: The cornea's, at its apex.
    asphericity: float
    toricity_d: float
    steep_axis_rad: float
    iris_depth_mm: float
    iris_radius_mm: float
    kappa_rad: tuple[float, float]  #: The visual axis from the optic axis, along x and y.
    pupil_offset_mm: tuple[float, float]  #: For a pupil of 4 mm.
    pupil_shift: tuple[float, float]  #: Millimetres for each millimetre of diameter.
    pupil_harmonics: tuple[float, float, float, float]  #: Second and third, as shares of the radius.
    spectacle_d: float


@dataclass(frozen=True)
class Glasses:
    """Thin lenses in a frame. Each eye has its own power."""

    centre_mm: tuple[float, float]  #: Height and depth of the optical centres in the head.
    tilt_rad: float
    half_size_mm: tuple[float, float]
    surface_radii_mm: tuple[float, float]
    glare: float  #: 1 for a lens that reflects near infrared as bare plastic does.
    frame_albedo: float


@dataclass(frozen=True)
class Person:
    seed: int
    eyes: tuple[Eye, Eye]  #: Left, right.
    glasses: Glasses | None
    pupil_mm: float  #: Before a mid-grey screen.
    upper_lid_mm: float
    lower_lid_mm: float
    lash_mm: float
    lash_lift_rad: float
    lash_opacity: float
    skin_albedo: float
    iris_albedo: float  #: This and the next two are shares of the skin's.
    pupil_albedo: float
    sclera_albedo: float
    head_share: float  #: Of a gaze shift, beyond its first 15 degrees.
    latency_s: float
    vor_gain: float
    youth: float = 0.0  #: From 0 for an adult's face to 1 for a newborn's.
    patched: int | None = None  #: The covered eye: 0 for the left.


def draw_person(seed: int, glasses: bool | None = None) -> Person:
    """The adult with this seed. One in six wears glasses, unless `glasses` decides it."""
    rng = np.random.default_rng([seed, 0])

    def normal(mean: float, sd: float) -> float:
        return mean + sd * float(np.clip(rng.standard_normal(), -2.5, 2.5))

    def pair(mean: float, sd: float, correlation: float = _BETWEEN_EYES) -> list[float]:
        shared = normal(mean, sd * math.sqrt(correlation))
        return [normal(shared, sd * math.sqrt(1 - correlation)) for _ in range(2)]

    lucky = rng.random() < GLASSES_SHARE
    wears = lucky if glasses is None else glasses
    half_ipd_mm, iris_radius_mm = normal(63, 3.6) / 2, normal(5.9, 0.2)
    radius, asphericity = pair(7.77, 0.25, 0.95), pair(-0.25, 0.15, 0.8)
    pupil_to_centre, toricity, steep = pair(4.2, 0.4, 0.95), pair(1, 0.5), pair(math.pi / 2, 0.35)
    kappa_nasal, kappa_up = pair(5.45, 1.5), pair(2.0, 1.5)
    offset_nasal, offset_up = pair(0.27, 0.1), pair(0.2, 0.1)
    shift, shift_angle = pair(0.05, 0.02), pair(rng.uniform(0, math.tau), 0.7, 0)
    power = pair(-2, 1.75, 0.95)
    left, right = (
        Eye(
            nasal=nasal,
            centre_mm=(-nasal * half_ipd_mm, 0.0, 0.0),
            radius_mm=radius[i],
            asphericity=asphericity[i],
            toricity_d=toricity[i],
            steep_axis_rad=nasal * steep[i],
            iris_depth_mm=max(2.7, radius[i] - pupil_to_centre[i]),
            iris_radius_mm=iris_radius_mm,
            kappa_rad=(nasal * math.radians(kappa_nasal[i]), math.radians(kappa_up[i])),
            pupil_offset_mm=(nasal * offset_nasal[i], offset_up[i]),
            pupil_shift=(nasal * shift[i] * math.cos(shift_angle[i]), shift[i] * math.sin(shift_angle[i])),
            pupil_harmonics=(normal(0, 0.012), normal(0, 0.012), normal(0, 0.005), normal(0, 0.005)),
            spectacle_d=power[i] if wears else 0.0,
        )
        for i, nasal in enumerate((1.0, -1.0))
    )
    frames = Glasses(
        centre_mm=(normal(-3, 1.5), normal(-27, 1.5)),
        tilt_rad=math.radians(normal(8, 2.5)),
        half_size_mm=(normal(25, 1), normal(18, 1.5)),
        surface_radii_mm=(rng.uniform(110, 180), rng.uniform(70, 105)),
        glare=rng.uniform(0.3, 1),
        frame_albedo=rng.uniform(0.1, 0.6),
    )
    pupil_albedo = rng.uniform(0.06, 0.12)
    return Person(
        seed=seed,
        eyes=(left, right),
        glasses=frames if wears else None,
        pupil_mm=rng.uniform(3.2, 5.0),
        upper_lid_mm=normal(4.2, 0.6),
        lower_lid_mm=normal(-5.7, 0.5),
        lash_mm=normal(7, 0.8),
        lash_lift_rad=math.radians(normal(8, 8)),
        lash_opacity=rng.uniform(0.45, 0.85),
        skin_albedo=rng.uniform(0.7, 1.2),
        # From the dim irises of real recordings, some 8 grey levels above the pupil, to bright ones.
        iris_albedo=pupil_albedo + math.exp(rng.uniform(math.log(0.12), math.log(0.55))),
        pupil_albedo=pupil_albedo,
        sclera_albedo=rng.uniform(0.8, 1.1),
        head_share=rng.uniform(0.3, 0.9),
        latency_s=normal(0.2, 0.02),
        vor_gain=rng.uniform(0.9, 1.0),
    )
