"""From a point of regard to the pose of the head and of each eyeball."""

import math
from dataclasses import dataclass

import numpy as np

from gazerig_protocol.messages.base import Quaternion
from gazerig_protocol.rig import Matrix, Vector
from gazerig_sim.scene.person import Eye, Glasses, Person

NECK_MM = np.array([0.0, -60.0, 80.0])  #: What the head turns about.
# An eye turns about a point 14.7 mm behind its apex horizontally, and 12.0 mm vertically.
APEX_MM = 13.35
_CENTRES_APART_MM = 1.35
_COUNTER_ROLL = 0.1


@dataclass(frozen=True)
class EyePose:
    """In the head's axes, from the eye's centre of rotation."""

    rotation: Matrix
    apex_mm: Vector
    nodal_mm: Vector
    upper_lid_mm: float
    lower_lid_mm: float


@dataclass(frozen=True)
class Moment:
    """The subject at one instant."""

    t_ns: int
    head_mm: Vector  #: Midway between the eyes' centres of rotation.
    head_quaternion: Quaternion
    head_rotation: Matrix
    regard_mm: Vector
    eyes: tuple[EyePose, EyePose]
    pupil_mm: float
    closure: float
    fixating: bool


def quaternion(yaw: float, pitch: float, roll: float) -> Quaternion:
    """Turn about y, then x, then z."""
    cy, sy = math.cos(yaw / 2), math.sin(yaw / 2)
    cp, sp = math.cos(pitch / 2), math.sin(pitch / 2)
    cr, sr = math.cos(roll / 2), math.sin(roll / 2)
    return (
        cy * cp * cr + sy * sp * sr,
        cy * sp * cr + sy * cp * sr,
        sy * cp * cr - cy * sp * sr,
        cy * cp * sr - sy * sp * cr,
    )


def matrix(turn: Quaternion) -> Matrix:
    w, x, y, z = turn
    return np.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def listing(x: float, y: float, z: float) -> Matrix:
    """The shortest rotation from straight ahead to a direction."""
    w = math.hypot(x, y, z) - z
    size = math.hypot(w, x, y)
    return matrix((w / size, y / size, -x / size, 0.0))


def lens_frame(glasses: Glasses) -> tuple[Vector, Vector]:
    """A lens's optical centre, from its eye's centre of rotation, and its forward normal."""
    normal = np.array([0.0, -math.sin(glasses.tilt_rad), -math.cos(glasses.tilt_rad)])
    return np.array([0.0, *glasses.centre_mm]), normal


def aim_eye(person: Person, eye: Eye, regard_mm: Vector, head_roll: float, closure: float) -> EyePose:
    """Turn an eye until its visual axis, bent by any spectacle lens, meets a point given in the head."""
    target_mm, weight = regard_mm - eye.centre_mm, 1.0
    if person.glasses:
        centre_mm, normal = lens_frame(person.glasses)
        weight = 1 - eye.spectacle_d * float((target_mm - centre_mm) @ normal) / 1000
        target_mm = target_mm - centre_mm * (1 - weight)
    kappa = listing(math.tan(eye.kappa_rad[0]), math.tan(eye.kappa_rad[1]), -1.0)
    in_orbit = matrix(quaternion(0, 0, -_COUNTER_ROLL * head_roll)) @ kappa.T
    nodal_mm = np.zeros(3)
    for _ in range(3):
        rotation = listing(*(target_mm - weight * nodal_mm).tolist()) @ in_orbit
        forward = -rotation[:, 2]
        apex_mm = forward * (APEX_MM + _CENTRES_APART_MM, APEX_MM - _CENTRES_APART_MM, APEX_MM)
        nodal_mm = apex_mm - eye.radius_mm * forward
    raised_mm = float(apex_mm[1])
    lower_mm = person.lower_lid_mm + 0.45 * raised_mm + closure
    upper_mm = person.upper_lid_mm + raised_mm * (0.85 if raised_mm > 0 else 1.0)
    return EyePose(rotation, apex_mm, nodal_mm, upper_mm + closure * (lower_mm - upper_mm), lower_mm)
