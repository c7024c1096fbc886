"""The daemon's end of one IMU: its samples go to the head pose and onto the bus."""

import threading
import time
from typing import Literal

from gazerig_daemon.errors import DeviceError
from gazerig_daemon.imu.driver import ImuDriver, open_imu
from gazerig_daemon.station import Hub, Station
from gazerig_daemon.timing.imu_clock import ImuClock
from gazerig_daemon.timing.pose import HeadPose, Orientations
from gazerig_protocol.messages.acquisition import ImuSample
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire.mtdata import Reading

_FRESH_NS = 15_000_000
_SILENCE_NS = 1_000_000_000


class ImuStation(Station[ImuDriver]):
    """Read when the main loop is awake anyway: waking 400 times a second would cost more than all else."""

    def __init__(self, hub: Hub, imu: Imu, pose: HeadPose, orientations: Orientations) -> None:
        self._role: Literal["head", "platform"] = "head" if orientations is pose.head else "platform"
        super().__init__("imu" if self._role == "head" else "platform_imu", hub)
        self.clock = ImuClock(imu)
        self._imu = imu
        self._pose = pose
        self._orientations = orientations
        self._heard_ns = 0

    @property
    def warning(self) -> str | None:
        if self.driver and self.clock.markers_agree is False:
            return (
                f"{self.name}: sync markers do not follow the box's edges, so its times come from arrivals "
                "and may be 2 ms off. Check the sync wire, or set sync_wired to false."
            )
        return None

    def sync_edge(self, edge_ns: int) -> None:
        if self.driver and self._imu.sync_wired:
            self.clock.sync_edge(edge_ns)

    def connect(self, stop: threading.Event) -> ImuDriver:
        return open_imu(self._imu, self.hub.rig.sdk, stop)

    def joined(self, driver: ImuDriver) -> str:
        self.clock = ImuClock(self._imu)
        self._heard_ns = time.monotonic_ns()
        self._pose.forget_zero()  # It may have restarted, with a new heading.
        return driver.description

    def left(self) -> None:
        """Bundles go on without a pose once the newest sample is too old to wait for."""

    def read(self, driver: ImuDriver) -> None:
        wanted = self.hub.wanted(ImuSample)
        for readings, arrival_ns in driver.read():
            time_bases = self.clock.time_bases
            stamped = self.clock.stamp(readings, arrival_ns)
            if self.clock.time_bases != time_bases:
                self._pose.forget_zero()
            for t_ns, reading, missed in stamped:
                self._heard_ns = arrival_ns
                if reading.quaternion:
                    self._orientations.add(t_ns, reading.quaternion)
                if missed:
                    self.counters["missed_samples"] += missed
                if wanted:
                    self.hub.publish(self._sample(t_ns, reading, missed))

    def attend(self, driver: ImuDriver, now_ns: int) -> None:
        if now_ns - self._heard_ns > _FRESH_NS:
            self.read(driver)
        self.counters["skipped_bytes"] = driver.skipped_bytes
        if now_ns - self._heard_ns > _SILENCE_NS:
            raise DeviceError("it stopped sending. Check its cable")

    def _sample(self, t_ns: int, reading: Reading, missed: int) -> ImuSample:
        counter, ticks, status, orientation, acceleration, rate_of_turn = reading
        return ImuSample(
            t_ns=t_ns,
            imu=self._role,
            packet_counter=counter,
            sample_time_fine=ticks or 0,
            status=status,
            quaternion=orientation,
            acceleration_m_s2=acceleration,
            rate_of_turn_rad_s=rate_of_turn,
            pose=self._pose.of(orientation, t_ns) if orientation and self._role == "head" else None,
            missed=missed,
        )
