"""What an MTi-G-700 strapped to something measures. The biases and noise are a real unit's at rest."""

import math
import random
from collections.abc import Callable

from gazerig_protocol import quaternion
from gazerig_protocol.messages.base import Quaternion, Vec3
from gazerig_protocol.quaternion import about, inverse, multiply
from gazerig_protocol.rig import Mount

FILTER_DELAY_NS = 1_190_000

_Z_UP_FROM_Y_UP = about((1, 0, 0), math.pi / 2)
_GRAVITY_M_S2 = (0.0, 0.0, 9.81)
_DRIFT_RAD_NS = math.radians(1) / 60e9  # With no satellites, nothing holds the heading.
_STRAP_ERROR_RAD = math.radians(1.5)
_GYRO_BIAS_RAD_S = math.radians(0.3)
_GYRO_NOISE_RAD_S = math.radians(0.08)
_ACCELEROMETER_NOISE_M_S2 = 0.008


class ImuSensor:
    def __init__(self, rng: random.Random, mount: Mount, carrier: Callable[[int], Quaternion]) -> None:
        """`carrier` gives the orientation of the head or platform, in a world whose y is up."""
        self._rng = rng
        self._carrier = carrier
        askew = quaternion.normalised(1, *(rng.gauss(0, _STRAP_ERROR_RAD / 2) for _ in range(3)))
        self._mount = multiply(askew, quaternion.from_matrix(mount.rotation.tolist()))
        self._bias_rad_s = [rng.gauss(0, _GYRO_BIAS_RAD_S) for _ in range(3)]
        self._drift_rad_ns = rng.choice((-1, 1)) * _DRIFT_RAD_NS
        self._last: tuple[int, Quaternion] | None = None
        self.restart(0)

    def restart(self, now_ns: int) -> None:
        self._started_ns, self._heading_rad = now_ns, self._rng.uniform(-math.pi, math.pi)

    def measure(self, sample_ns: int) -> tuple[Quaternion, Vec3, Vec3]:
        """Orientation in East-North-Up, acceleration and rate of turn."""
        t_ns, gauss = sample_ns - FILTER_DELAY_NS, self._rng.gauss
        actual = multiply(_Z_UP_FROM_Y_UP, multiply(self._carrier(t_ns), self._mount))
        last_ns, last = self._last or (t_ns - 1, actual)
        self._last = t_ns, actual
        w, *turned = multiply(inverse(last), actual)
        per_s = math.copysign(2e9, w) / max(t_ns - last_ns, 1)
        p, q, r = (
            gauss(per_s * a + b, _GYRO_NOISE_RAD_S) for a, b in zip(turned, self._bias_rad_s, strict=True)
        )
        x, y, z = (
            gauss(a, _ACCELEROMETER_NOISE_M_S2) for a in quaternion.rotate(inverse(actual), _GRAVITY_M_S2)
        )
        heading = about((0, 0, 1), self._heading_rad + self._drift_rad_ns * (t_ns - self._started_ns))
        return multiply(heading, actual), (x, y, z), (p, q, r)


def platform_orientation(t_ns: int) -> Quaternion:
    """A motion platform that sways by some ten degrees about each axis."""
    yaw, pitch, roll = (0.17 * math.sin(2 * math.pi * t_ns / period_ns) for period_ns in (11e9, 7e9, 5e9))
    return multiply(about((0, 1, 0), yaw), multiply(about((1, 0, 0), pitch), about((0, 0, 1), roll)))
