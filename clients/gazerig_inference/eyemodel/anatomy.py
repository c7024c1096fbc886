"""The numbers that describe one person's eye, and what is known of them before meeting the person.

They are in the eye's own axes: x to the subject's right, y up, and the optic axis forward.
"""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.rig import Matrix, Vector


class Trait(NamedTuple):
    name: str
    mean: float  #: For a left eye.
    sd: float
    mirrored: bool = False  #: Changes sign from one eye to the other.
    likeness: float = 0.5  #: Correlation between a person's two eyes.


TRAITS = (
    Trait("corneal_radius_mm", 7.8, 0.3, likeness=0.9),
    Trait("asphericity", -0.25, 0.15, likeness=0.7),
    Trait("astigmatism_0_per_mm", -0.001, 0.001),
    Trait("astigmatism_45_per_mm", 0, 0.001, mirrored=True),
    Trait("pupil_distance_mm", 4.2, 0.4, likeness=0.9),  # From the cornea's centre of curvature.
    Trait("pupil_x_mm", 0.25, 0.12, mirrored=True),
    Trait("pupil_y_mm", 0.2, 0.12),
    Trait("pupil_shift_x", 0, 0.04, mirrored=True),  # Millimetres for each millimetre of diameter.
    Trait("pupil_shift_y", 0, 0.04),
    Trait("kappa_x_rad", math.radians(5.3), math.radians(1.8), mirrored=True),
    Trait("kappa_y_rad", math.radians(2.0), math.radians(1.8)),
    Trait("pupil_oval_0", 0, 0.015, likeness=0),
    Trait("pupil_oval_45", 0, 0.015, likeness=0),
    Trait("pupil_trefoil_0", 0, 0.006, likeness=0),
    Trait("pupil_trefoil_30", 0, 0.006, likeness=0),
    Trait("lens_power_d", 0, 2.5, likeness=0.9),
    Trait("lens_x_mm", 0, 2, mirrored=True),
    Trait("lens_y_mm", -3, 3, likeness=0.95),
    Trait("lens_tilt_rad", math.radians(7), math.radians(5), likeness=0.99),
)
(
    RADIUS,
    ASPHERICITY,
    ASTIGMATISM_0,
    ASTIGMATISM_45,
    PUPIL_DISTANCE,
    PUPIL_X,
    PUPIL_Y,
    SHIFT_X,
    SHIFT_Y,
    KAPPA_X,
    KAPPA_Y,
    OVAL_0,
    OVAL_45,
    TREFOIL_0,
    TREFOIL_30,
    LENS_POWER,
    LENS_X,
    LENS_Y,
    LENS_TILT,
) = range(len(TRAITS))

INDEX = 1.3375  #: Of cornea and aqueous humour, taken as one surface.
USUAL_PUPIL_RADIUS_MM = 2.0
PIVOT_MM = 5.6  #: From the cornea's centre back to the eye's centre of rotation.
LENS_MM = 27.0  #: From the centre of rotation to a spectacle lens.
SIDES = ("left", "right")

_MIRROR = np.array([-1.0 if trait.mirrored else 1.0 for trait in TRAITS])
SPREADS: Vector = np.array([trait.sd for trait in TRAITS])


def average_eyes() -> Matrix:
    """A row of traits for the left eye and one for the right."""
    left = np.array([trait.mean for trait in TRAITS])
    return np.array([left, left * _MIRROR])


def resized(traits: Matrix, scale: float) -> Matrix:
    """Eyes that would look the same to one camera from `scale` times the distance."""
    result = traits.copy()
    result[..., [RADIUS, PUPIL_DISTANCE]] *= scale
    return result


def correlation() -> Matrix:
    """Among both eyes' traits, the left eye's first."""
    across, same = np.diag(_MIRROR * [trait.likeness for trait in TRAITS]), np.eye(len(TRAITS))
    return np.block([[same, across], [across, same]])
