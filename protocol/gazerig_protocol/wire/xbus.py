"""XBus, the framing of Xsens MT devices (low-level protocol document MT0101P, section 5).

A frame is `FA | FF | id | length | payload | checksum`, big-endian. There is no escaping, and the
checksum is one weak byte, so a data frame counts only if its items also fill it exactly.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

from gazerig_protocol.wire import mtdata

_PREAMBLE, _MASTER, _FIRST_DEVICE, _EXTENDED = 0xFA, 0xFF, 0x01, 0xFF
_MAX_PAYLOAD = 2048

BAUD_CODES = {921600: 0x80, 460800: 0x00, 230400: 0x01, 115200: 0x02}
OUTPUT = struct.Struct(">HH")  # data identifier, rate in Hz
SYNC_SETTING = struct.Struct(">4B4H")  # function, line, polarity, once, skips, width, delay
MARK_RISING_SYNC_IN = SYNC_SETTING.pack(3, 2, 1, 0, 0, 0, 0, 0)
NO_SYNC = SYNC_SETTING.pack(3, 2, 0, 0, 0, 0, 0, 0)  # One entry without polarity clears the list.


class Mid(IntEnum):
    """Message ids. A reply's id is its request's plus one, and an empty payload asks instead of setting."""

    DEVICE_ID = 0x00
    INIT = 0x02
    CONFIGURATION = 0x0C
    GO_TO_MEASUREMENT = 0x10
    FIRMWARE = 0x12
    BAUD = 0x18
    PRODUCT_CODE = 0x1C
    HARDWARE = 0x1E
    SYNC_SETTINGS = 0x2C
    GO_TO_CONFIG = 0x30
    DATA = 0x36
    WAKE_UP = 0x3E
    RESET = 0x40
    ERROR = 0x42
    FILTER_PROFILES = 0x62
    FILTER_PROFILE = 0x64
    STRING_OUTPUT = 0x8E
    EMTS = 0x90
    OUTPUT_CONFIGURATION = 0xC0


ERRORS = {
    0x03: "invalid period",
    0x04: "invalid message",
    0x1E: "timer overflow",
    0x20: "invalid baud rate",
    0x21: "invalid parameter",
    0x28: "device fault",
    0x29: "data overflow",
    0x2A: "buffer overflow",
    0x31: "invalid filter profile",
}


class Packet(NamedTuple):
    mid: int
    payload: bytes
    reading: mtdata.Reading | None = None  #: Of a data message.


def pack(mid: int, payload: bytes = b"") -> bytes:
    size = len(payload)
    length = bytes([size]) if size < _EXTENDED else struct.pack(">BH", _EXTENDED, size)
    body = bytes([_MASTER, mid]) + length + payload
    return bytes([_PREAMBLE]) + body + bytes([-sum(body) & 0xFF])


class Parser:
    """Bytes to packets, from any point in a stream."""

    def __init__(self) -> None:
        self.skipped_bytes = 0
        self._unread = b""

    def feed(self, chunk: bytes, *, last: bool = False) -> list[Packet]:
        """With `last`, a frame that the end cuts short no longer hides whole ones within its length."""
        data, at, used = self._unread + chunk, 0, 0
        packets = []
        while (at := data.find(_PREAMBLE, at)) >= 0:
            start, end = _payload_span(data, at)
            if end >= len(data) and not last:
                break
            if at < end < len(data) and not sum(data[at + 1 : end + 1]) & 0xFF:
                mid, payload = data[at + 2], data[start:end]
                reading = mtdata.parse(payload) if mid == 0x36 else None
                if reading or mid != 0x36:
                    packets.append(Packet(mid, payload, reading))
                    used += end + 1 - at
                    at = end
            at += 1
        else:
            at = len(data)
        self.skipped_bytes += at - used
        self._unread = data[at:]
        return packets


def _payload_span(data: bytes, at: int) -> tuple[int, int]:
    """Where the payload of a frame at `at` lies: past the data if that is too short, (0, 0) if no frame."""
    if at + 5 > len(data):
        return len(data), len(data)
    if data[at + 1] not in (_MASTER, _FIRST_DEVICE):
        return 0, 0
    if data[at + 3] != _EXTENDED:
        return at + 4, at + 4 + data[at + 3]
    if at + 6 > len(data):
        return len(data), len(data)
    size = data[at + 4] << 8 | data[at + 5]
    return (at + 6, at + 6 + size) if _EXTENDED <= size <= _MAX_PAYLOAD else (0, 0)
