"""The head's pose in the rig frame, at any recent time.

    pose = heading * inverse(platform) * head sensor * mount

An IMU knows up from gravity, but indoors it has no north. Zeroing takes the subject's present heading as
straight ahead and folds any tilt into the mount, so that a strap worn askew does not leak yaw into roll.
"""

import math
from collections import deque

from gazerig_protocol import quaternion
from gazerig_protocol.messages.acquisition import Pose
from gazerig_protocol.messages.base import Quaternion
from gazerig_protocol.quaternion import inverse, multiply
from gazerig_protocol.rig import Imu

_HISTORY_S = 2
_MAX_GAP_NS = 45_000_000  # Across a longer one, interpolation would invent the motion.
_Y_UP_FROM_Z_UP = quaternion.about((1, 0, 0), -math.pi / 2)


class Orientations:
    """Recent orientations of one IMU."""

    def __init__(self, imu: Imu) -> None:
        self.mount = inverse(quaternion.from_matrix(imu.mount.rotation.tolist()))
        self.newest_ns = 0
        self._samples: deque[tuple[int, Quaternion]] = deque(maxlen=_HISTORY_S * imu.rate_hz)

    def add(self, t_ns: int, orientation: Quaternion) -> None:
        self._samples.append((t_ns, orientation))
        self.newest_ns = t_ns

    def at(self, t_ns: int, hold_ns: int = 0) -> Quaternion | None:
        """Interpolated between samples, or the newest if `t_ns` is at most `hold_ns` past it."""
        later: tuple[int, Quaternion] | None = None
        for sample in reversed(self._samples):
            sample_ns, orientation = sample
            if sample_ns <= t_ns:
                if later is None:
                    return orientation if t_ns - sample_ns <= hold_ns else None
                if later[0] - sample_ns > _MAX_GAP_NS:
                    return orientation if t_ns == sample_ns else None
                return quaternion.interpolate(
                    orientation, later[1], (t_ns - sample_ns) / (later[0] - sample_ns)
                )
            later = sample
        return None


class HeadPose:
    def __init__(self, head: Imu, platform: Imu | None) -> None:
        self.head = Orientations(head)
        self.platform = Orientations(platform) if platform else None
        self.forget_zero()

    @property
    def newest_ns(self) -> int:
        return min(self.head.newest_ns, self.platform.newest_ns) if self.platform else self.head.newest_ns

    def forget_zero(self) -> None:
        """After a new subject, or an IMU that restarted with a new heading."""
        self._zeroed_ns: int | None = None
        self._heading: Quaternion | None = None  # Takes the head IMU's world into the platform IMU's.
        self._mount = self.head.mount

    def zero(self, t_ns: int) -> Pose | None:
        """Take the pose at `t_ns` as facing the screens. None if there is no sample to go by."""
        sensor, rig = self.head.at(t_ns), self._rig_in_world(t_ns)
        if sensor is None or rig is None:
            return None
        self._heading = _heading(rig, multiply(sensor, self.head.mount))
        self._mount = multiply(inverse(multiply(self._heading, sensor)), rig)
        self._zeroed_ns = t_ns
        return self.at(t_ns)

    def at(self, t_ns: int) -> Pose | None:
        sensor = self.head.at(t_ns)
        return self.of(sensor, t_ns) if sensor else None

    def of(self, sensor: Quaternion, t_ns: int) -> Pose | None:
        """The pose that goes with the head IMU's orientation at a time."""
        rig = self._rig_in_world(t_ns)
        if rig is None:
            return None
        head = multiply(sensor, self._mount)
        self._heading = self._heading or _heading(rig, head)
        head = multiply(self._heading, head)
        w, x, y, z = head = multiply(inverse(rig), head) if self.platform else head
        return Pose(
            head if w >= 0 else (-w, -x, -y, -z),
            math.degrees(math.atan2(2 * (x * z + w * y), 1 - 2 * (x * x + y * y))),
            math.degrees(math.asin(max(-1.0, min(1.0, 2 * (w * x - y * z))))),
            math.degrees(math.atan2(2 * (x * y + w * z), 1 - 2 * (x * x + z * z))),
            self._zeroed_ns,
            "platform" if self.platform else "earth",
        )

    def _rig_in_world(self, t_ns: int) -> Quaternion | None:
        if self.platform is None:
            return quaternion.IDENTITY
        sensor = self.platform.at(t_ns, hold_ns=_MAX_GAP_NS)
        return multiply(_Y_UP_FROM_Z_UP, multiply(sensor, self.platform.mount)) if sensor else None


def _heading(rig: Quaternion, head_in_enu: Quaternion) -> Quaternion:
    """From East-North-Up into the rig's world, turned about the vertical so that the head faces ahead."""
    w, _, y, _ = multiply(rig, inverse(multiply(_Y_UP_FROM_Z_UP, head_in_enu)))
    return multiply(quaternion.about((0, 1, 0), 2 * math.atan2(y, w)), _Y_UP_FROM_Z_UP)
