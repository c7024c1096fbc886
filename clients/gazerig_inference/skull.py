"""Where the eyes' centres of rotation are: a Kalman filter on a head that turns about its neck.

The state is the left eye, the right eye, the neck and the body's velocity, in the rig frame. The IMU tells
each turn, so the neck's place is learnt, and a quick turn carries the eyes along while no camera shows them.
"""

import math

import numpy as np

from gazerig_inference.eyemodel.vectors import kernel
from gazerig_protocol.rig import Matrix, Vector

_NECK, _VELOCITY, _SIZE = 6, 9, 12
_FROM_NECK_MM = np.array([0.0, 50.0, 85.0])  # Right, up and forward, to the eyes.
_NECK_SD_MM, _EYE_SD_MM, _SPEED_SD_MM_S, _COASTING_S = 15.0, 8.0, 30.0, 1.0
# Variances that a second adds, with an IMU and without: of the whole head's place, and of each eye's in it.
_WANDER_MM2_S = {True: (16.0, 0.3), False: (900.0, 60.0)}
_TOGETHER = np.tile(np.eye(3), (3, 3))
_TURN_MM2_RAD = 12.0  # A neck is no ball joint.


class Skull:
    def __init__(self, between_mm: Vector) -> None:
        self._state = np.concatenate([between_mm, between_mm, between_mm, np.zeros(3)])
        self._covariance = np.zeros((_SIZE, _SIZE))
        self.pivots_mm = self._state[:_NECK].reshape(2, 3)  #: Each eye's centre of rotation.

    def place(self, pivots_mm: Matrix, axes: Matrix, sd_mm: float) -> None:
        """Start afresh, with the head's place as a whole known to `sd_mm`."""
        self._state[:] = *pivots_mm.ravel(), *(pivots_mm.mean(0) - _FROM_NECK_MM @ axes), 0, 0, 0
        self._covariance = np.diag(np.repeat([_EYE_SD_MM, _EYE_SD_MM, _NECK_SD_MM, _SPEED_SD_MM_S], 3) ** 2)
        self.loosen(sd_mm)

    def loosen(self, sd_mm: float, each_mm: float = 0.0) -> None:
        """The whole head, and each eye in it, may be so far from where it was thought to be."""
        self._covariance[:_VELOCITY, :_VELOCITY] += _TOGETHER * sd_mm**2 + np.eye(_VELOCITY) * each_mm**2

    def advance(self, before: Matrix, after: Matrix, elapsed_s: float, *, imu: bool) -> None:
        """`before` and `after` are the head's axes."""
        _advance(self._state, self._covariance, before, after, elapsed_s, *_WANDER_MM2_S[imu])

    def observe(
        self, side: int, pivot_mm: Vector, camera_mm: Vector, across_mm: float, along_mm: float
    ) -> None:
        """Take in one eye's place, with its errors across and along a camera's line of sight."""
        _observe(self._state, self._covariance, 3 * side, pivot_mm, camera_mm, across_mm, along_mm)

    def spread_mm(self, side: int) -> float:
        """Of an eye's place, in all directions together."""
        return math.sqrt(self._covariance.diagonal()[3 * side : 3 * side + 3].sum())

    def sd_mm(self, side: int, camera_mm: Vector) -> float:
        """Of an eye's place in a camera's picture."""
        return _sd_across(self._state, self._covariance, 3 * side, camera_mm)


@kernel
def _advance(
    state: Vector,
    covariance: Matrix,
    before: Matrix,
    after: Matrix,
    elapsed_s: float,
    whole: float,
    each: float,
) -> None:
    step, kept, trace = np.zeros((_SIZE, _SIZE)), math.exp(-elapsed_s / _COASTING_S), 0.0
    for i in range(3):
        for j in range(3):
            turn = after[0, i] * before[0, j] + after[1, i] * before[1, j] + after[2, i] * before[2, j]
            trace += turn * (i == j)
            for eye in (0, 3):
                step[eye + i, j + eye], step[eye + i, _NECK + j] = turn, (i == j) - turn
        step[_NECK + i, _NECK + i], step[_VELOCITY + i, _VELOCITY + i] = 1.0, kept
        for point in (0, 3, _NECK):
            step[point + i, _VELOCITY + i] = _COASTING_S * (1 - kept)
    moved, half = np.zeros(_SIZE), np.zeros((_SIZE, _SIZE))
    for i in range(_SIZE):
        for k in range(_SIZE):
            moved[i] += step[i, k] * state[k]
            for j in range(_SIZE):
                half[i, j] += step[i, k] * covariance[k, j]
    shared = whole * elapsed_s + _TURN_MM2_RAD * math.sqrt(max(3 - trace, 0.0))
    shared += (_SPEED_SD_MM_S * elapsed_s) ** 2 * (1 - kept) / 2
    for i in range(_SIZE):
        state[i] = moved[i]
        for j in range(_SIZE):
            total = shared if i % 3 == j % 3 and max(i, j) < _VELOCITY else 0.0
            for k in range(_SIZE):
                total += half[i, k] * step[j, k]
            covariance[i, j] = total
        covariance[i, i] += each * elapsed_s if i < _VELOCITY else _SPEED_SD_MM_S**2 * (1 - kept * kept)


@kernel
def _sight_line(state: Vector, first: int, camera_mm: Vector) -> tuple[float, float, float]:
    x, y, z = state[first] - camera_mm[0], state[first + 1] - camera_mm[1], state[first + 2] - camera_mm[2]
    length = math.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


@kernel
def _observe(
    state: Vector,
    covariance: Matrix,
    first: int,
    seen: Vector,
    camera_mm: Vector,
    across: float,
    along: float,
) -> None:
    x, y, z = _sight_line(state, first, camera_mm)
    level, gain = math.hypot(x, z), np.empty(_SIZE)
    for a, b, c, sd in (
        (z / level, 0.0, -x / level, across),
        (-x * y / level, level, -z * y / level, across),
        (x, y, z, along),
    ):
        for i in range(_SIZE):
            gain[i] = a * covariance[i, first] + b * covariance[i, first + 1] + c * covariance[i, first + 2]
        variance = a * gain[first] + b * gain[first + 1] + c * gain[first + 2] + sd * sd
        surprise = (
            a * (seen[0] - state[first]) + b * (seen[1] - state[first + 1]) + c * (seen[2] - state[first + 2])
        )
        for i in range(_SIZE):
            state[i] += gain[i] * surprise / variance
            for j in range(_SIZE):
                covariance[i, j] -= gain[i] * gain[j] / variance


@kernel
def _sd_across(state: Vector, covariance: Matrix, first: int, camera_mm: Vector) -> float:
    line, total = _sight_line(state, first, camera_mm), 0.0
    for i in range(3):
        for j in range(3):
            total += ((i == j) - line[i] * line[j]) * covariance[first + i, first + j]
    return math.sqrt(max(total, 0.0) / 2)
