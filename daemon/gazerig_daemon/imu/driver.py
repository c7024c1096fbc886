"""What both IMU drivers offer, and the choice between them."""

import threading
from typing import Protocol

from gazerig_daemon.errors import Misconfigured
from gazerig_daemon.imu.xbus_driver import XbusDriver
from gazerig_daemon.imu.xda_driver import XdaDriver
from gazerig_protocol.rig import Imu, Sdk
from gazerig_protocol.wire.mtdata import Reading

_MESSAGE_BITS = 73 * 10
_USABLE_SHARE = 0.9


class ImuDriver(Protocol):
    """A device that is configured and measuring."""

    description: str

    @property
    def skipped_bytes(self) -> int: ...

    def read(self) -> list[tuple[list[Reading], int]]:
        """Batches of readings, each with a host time by which it had arrived.

        Never blocks. Raises DeviceError once the device is gone.
        """

    def close(self) -> None: ...


def open_imu(imu: Imu, sdk: Sdk, stop: threading.Event) -> ImuDriver:
    if imu.rate_hz * _MESSAGE_BITS > _USABLE_SHARE * imu.baud:
        raise Misconfigured(
            f"{imu.baud} baud cannot carry {imu.rate_hz} messages a second. Raise baud, or lower rate_hz"
        )
    if imu.driver == "xbus":
        return XbusDriver(imu, stop)
    return XdaDriver(imu, sdk.xsensdeviceapi, stop)
