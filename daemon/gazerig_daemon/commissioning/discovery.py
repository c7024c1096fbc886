"""Find out which serial ports are the box and the IMUs."""

import threading
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path

from gazerig_daemon.box.port import BoxPort
from gazerig_daemon.errors import DeviceError
from gazerig_daemon.imu.xbus_driver import XbusDriver
from gazerig_protocol.rig import Imu

_BY_ID = Path("/dev/serial/by-id")
#: Other ports may be an amplifier or a pump, which must not be sent our greetings.
_MAKERS = ("xsens", "arduino", "ftdi", "1a86")


def likely_ports() -> list[Path]:
    return sorted(port for port in _BY_ID.glob("*") if any(maker in port.name.lower() for maker in _MAKERS))


def identify(ports: Iterable[Path]) -> tuple[list[Path], dict[Path, str], list[str]]:
    """The boxes, the IMUs with their descriptions, and why each other port is neither."""
    boxes, imus, failures = [], {}, []
    for port in ports:
        if "xsens" not in port.name.lower():
            with suppress(DeviceError), closing(BoxPort(str(port), threading.Event())):
                boxes.append(port)
                continue
        try:
            with closing(XbusDriver(Imu(port=str(port)), threading.Event())) as driver:
                imus[port] = driver.description
        except DeviceError as error:
            failures.append(str(error))
    return boxes, imus, failures
