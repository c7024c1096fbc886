"""The head's axes, which set each eye's torsion and carry any spectacles."""

import math

import numpy as np

from gazerig_protocol.messages.acquisition import Pose
from gazerig_protocol.rig import Matrix, Vector

_COUNTER_ROLL = 0.1  # The eyes undo this share of the head's roll.
_MEMORY = 300  # Bundles over which the IMU's error is averaged.


def yaw_and_roll(across_mm: Vector, pitch_rad: float) -> tuple[float, float]:
    """Of a head, from the line from its left eye to its right."""
    x, y, z = across_mm.tolist()
    roll = math.asin(min(max(y / math.hypot(x, y, z) / max(math.cos(pitch_rad), 0.5), -1), 1))
    return math.atan2(-z, x) + math.atan2(math.sin(pitch_rad) * math.sin(roll), math.cos(roll)), roll


class Head:
    """The IMU's angles, corrected by the line between the eyes.

    An IMU's yaw has no origin and its mount is never quite square, so both are learnt slowly from the eyes.
    Without an IMU the eyes alone give yaw and roll.
    """

    def __init__(self) -> None:
        self.axes: Matrix = np.diag([1.0, 1.0, -1.0])  #: Rows: right, up and forward.
        self._source: object = None
        self._measured = (0.0, 0.0, 0.0)
        self._yaw = self._pitch = self._roll = self._weight = 0.0

    def turn(self, pose: Pose | None) -> None:
        """Follow the IMU to a new bundle. When it comes, goes or is zeroed, the head stays where it was."""
        source = (pose.zeroed_ns,) if pose else None
        if pose:
            yaw, pitch, roll = map(math.radians, (pose.yaw_deg, pose.pitch_deg, pose.roll_deg))
            if source == self._source:
                self._yaw += yaw - self._measured[0]
                self._roll += roll - self._measured[2]
            elif not self._weight:
                self._roll = roll
            self._pitch, self._measured = pitch, (yaw, pitch, roll)
        if source != self._source:
            self._source, self._weight = source, min(self._weight, 1.0)
        self._update()

    def face(self, direction: Vector) -> None:
        """Drop what was learnt, and take the head to face this way until the eyes say better."""
        self._yaw, self._weight = math.atan2(-direction[0], -direction[2]), 0.0
        self._roll = self._measured[2] if self._source else 0.0
        self._update()

    def align(self, across_mm: Vector, weight: float) -> None:
        """Take in the line from the left eye to the right."""
        yaw, roll = yaw_and_roll(across_mm, self._pitch)
        self._weight = min(self._weight + weight, _MEMORY if self._source else 2 * weight)
        self._yaw += weight / self._weight * math.remainder(yaw - self._yaw, math.tau)
        self._roll += weight / self._weight * math.remainder(roll - self._roll, math.tau)
        self._update()

    def _update(self) -> None:
        roll = (1 - _COUNTER_ROLL) * math.remainder(self._roll, math.tau)
        cy, sy, cp, sp = (
            math.cos(self._yaw),
            math.sin(self._yaw),
            math.cos(self._pitch),
            math.sin(self._pitch),
        )
        cr, sr = math.cos(roll), math.sin(roll)
        self.axes = np.array(
            [
                (cy * cr + sy * sp * sr, cp * sr, cy * sp * sr - sy * cr),
                (sy * sp * cr - cy * sr, cp * cr, sy * sr + cy * sp * cr),
                (-sy * cp, sp, -cy * cp),
            ]
        )
