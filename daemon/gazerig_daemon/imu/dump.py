"""A live IMU, a capture or an .mtb log, as CSV."""

import csv
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TextIO

from gazerig_daemon.imu.xbus_driver import XbusDriver
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import mtdata, xbus
from gazerig_protocol.wire.mtdata import Reading

COLUMNS = [
    "packet_counter",
    "sample_time_fine",
    "status",
    "qw",
    "qx",
    "qy",
    "qz",
    "roll_deg",
    "pitch_deg",
    "yaw_deg",
    "acc_x",
    "acc_y",
    "acc_z",
    "gyr_x",
    "gyr_y",
    "gyr_z",
]


def dump(source: Path, out: TextIO, stop: threading.Event) -> None:
    """One row for each data message. Cells are empty where it lacks the item."""
    writer = csv.writer(out, lineterminator="\n")
    count = 0
    readings = _live(source, stop) if source.is_char_device() else _stored(source, stop)
    for count, (*head, orientation, acceleration, rate_of_turn) in enumerate(readings, 1):
        if count == 1:
            writer.writerow(COLUMNS)
        angles = (*orientation, *mtdata.euler_deg(orientation)) if orientation else [None] * 7
        writer.writerow([*head, *angles, *(acceleration or [None] * 3), *(rate_of_turn or [None] * 3)])
    if not count and not stop.is_set():
        raise GazerigError(
            f"{source} holds no Xsens data messages. Give a serial port, a raw capture or an .mtb log; "
            "MT Manager's text exports are tables already."
        )


def _live(port: Path, stop: threading.Event) -> Iterator[Reading]:
    with closing(XbusDriver(Imu(port=str(port)), stop)) as driver:
        while not stop.wait(0.01):
            for readings, _ in driver.read():
                yield from readings


def _stored(path: Path, stop: threading.Event) -> Iterator[Reading]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise GazerigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    parser, chunk = xbus.Parser(), b"-"
    with file:
        while chunk and not stop.is_set():
            chunk = file.read(1 << 16)
            yield from (packet.reading for packet in parser.feed(chunk, last=not chunk) if packet.reading)
