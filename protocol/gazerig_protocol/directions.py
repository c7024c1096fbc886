"""Directions in the rig frame, as unit vectors and as bearings.

A bearing is in degrees from straight ahead, as a complex number: rightwards + 1j * upwards.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def angle_deg(one: Iterable[float], other: Iterable[float]) -> float:
    """Between two unit vectors."""
    return math.degrees(2 * math.asin(min(math.dist(one, other) / 2, 1.0)))


def bearing(vector: Iterable[float]) -> complex:
    x, y, z = vector
    return complex(math.degrees(math.atan2(x, -z)), math.degrees(math.atan2(y, math.hypot(x, z))))


def heading(towards: complex) -> NDArray[np.float64]:
    """The unit vector of a bearing."""
    azimuth, elevation = math.radians(towards.real), math.radians(towards.imag)
    level = math.cos(elevation)
    return np.array([level * math.sin(azimuth), math.sin(elevation), -level * math.cos(azimuth)])
