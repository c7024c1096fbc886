"""The head's angles without the IMU's drift in yaw, which is about a degree a minute.

The line between the eyes gives a yaw that is noisy and does not drift. A Kalman filter follows the IMU's
difference from it, and the rate at which that grows, so the correction does not lag.
"""

import math

import numpy as np

from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.head import yaw_and_roll
from gazerig_inference.whereabouts import pivot_mm
from gazerig_protocol.messages.acquisition import Pose

_ZERO_SD_DEG, _RATE_SD_DEG_S = 3.0, 1.5 / 60
_RATE_WANDER_DEG2_S3 = (0.5 / 60) ** 2 / 600  # Half a degree a minute, in ten minutes.
_EYES_SD_DEG = {True: 1.5, False: 6.0}  # By whether two cameras see each eye: depth is what gives yaw.
_EVERY_S = 0.5  # The eyes' errors last about so long, so more samples would add nothing.


class Heading:
    def __init__(self) -> None:
        self._zeroed_ns: int | None = None
        self._then_ns = 0
        self._state, self._covariance = np.zeros(2), np.zeros((2, 2))

    def angles_deg(self, t_ns: int, pose: Pose, eyes: list[Sighting]) -> tuple[float, float, float]:
        """Roll, pitch and yaw of a zeroed pose. `eyes` holds the left and the right, if both are seen."""
        if pose.zeroed_ns != self._zeroed_ns:
            self._zeroed_ns, self._then_ns = pose.zeroed_ns, pose.zeroed_ns or t_ns
            self._state, self._covariance = np.zeros(2), np.diag([_ZERO_SD_DEG, _RATE_SD_DEG_S]) ** 2
        elapsed_s = (t_ns - self._then_ns) / 1e9
        if len(eyes) == 2 and elapsed_s >= _EVERY_S:
            yaw_rad, _ = yaw_and_roll(pivot_mm(eyes[1]) - pivot_mm(eyes[0]), math.radians(pose.pitch_deg))
            stereo = all(len(eye.cameras) > 1 for eye in eyes)
            self._update(elapsed_s, math.degrees(yaw_rad) - pose.yaw_deg, _EYES_SD_DEG[stereo])
            self._then_ns, elapsed_s = t_ns, 0.0
        drift_deg, rate_deg_s = self._state.tolist()
        yaw_deg = math.remainder(pose.yaw_deg + drift_deg + rate_deg_s * elapsed_s, 360)
        return pose.roll_deg, pose.pitch_deg, yaw_deg

    def _update(self, elapsed_s: float, drift_deg: float, sd_deg: float) -> None:
        step = np.array([[1, elapsed_s], [0, 1]])
        wander = np.array([[elapsed_s**2 / 3, elapsed_s / 2], [elapsed_s / 2, 1]]) * elapsed_s
        state = step @ self._state
        covariance = step @ self._covariance @ step.T + _RATE_WANDER_DEG2_S3 * wander
        surprise_deg = math.remainder(drift_deg - state[0], 360)
        # A wild reading counts for less, the wilder it is.
        variance = sd_deg**2 * (1 + surprise_deg**2 / (4 * (covariance[0, 0] + sd_deg**2)))
        gain = covariance[0] / (covariance[0, 0] + variance)
        self._state, self._covariance = (
            state + gain * surprise_deg,
            covariance - np.outer(gain, covariance[0]),
        )
