"""The trigger box's serial protocol. The firmware in gazerig_deploy is the other end.

A packet is `A5 | kind | fields | CRC-16`, little-endian, and its kind fixes its length. The CRC is
CCITT-FALSE over the kind and the fields. The box answers each command with an `Ack` that bears its id,
and a command that repeats the last id is acknowledged again without acting twice.
"""

import struct
from binascii import crc_hqx
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

VERSION = 1
BAUD = 500_000  # Exact on a 16 MHz ATmega328P.
TICK_NS = 500  # Nominal: the box's resonator may be 0.5% off.
TICKS_WRAP = 1 << 32
COUNT_WRAP = 1 << 16
MAX_PATTERNS = 8

# What the box enforces by itself, whatever the host asks.
MIN_PERIOD_TICKS, MAX_PERIOD_TICKS = 4_000, 500_000
MIN_WIDTH_TICKS = 100
MAX_FLASH_TICKS = 8_000
MAX_DUTY = 1 / 4
MAX_FIRE_TICKS = 2_100_000
DARK_AFTER_NS = 200_000_000  # Without a ping.
STOP_AFTER_NS = 2_000_000_000
FIRST_PULSE_TICKS = 40_000  # After `Run`: long enough that restarting cannot beat the duty cap.


class Status(IntEnum):
    OK = 0
    OUT_OF_RANGE = 1
    WRONG_STATE = 2
    TOO_LATE = 3


class Line(IntEnum):
    STIMULUS = 0
    BUTTON = 1
    PHOTODIODE = 2


class Ping(NamedTuple):
    """Feeds the watchdog. With `sync`, the IMU's sync line rises at the instant that `Pong` reports."""

    id: int
    sync: bool


class Hello(NamedTuple):
    """Stops everything and goes dark. Answered with `Identity`."""

    id: int


class Run(NamedTuple):
    """Starts the pulse train, with the LEDs dark."""

    id: int
    period_ticks: int
    trigger_ticks: int
    flash_ticks: int


class Halt(NamedTuple):
    id: int


class Pace(NamedTuple):
    """Trims the period, and lengthens one coming interval by `extra_ticks`."""

    id: int
    period_ticks: int
    extra_ticks: int


class Light(NamedTuple):
    """Lights the first `length` masks in turn, one for each pulse."""

    id: int
    length: int
    masks: bytes


class Raise(NamedTuple):
    """Raises the stimulus line now or, if `at_pulse`, with the pulse that has this count."""

    id: int
    width_ticks: int
    at_pulse: bool
    pulse: int


class Identity(NamedTuple):
    """The answer to `Hello`. The box also sends it, with `booted` set, when it starts."""

    version: int
    booted: bool


class Pong(NamedTuple):
    id: int
    ticks: int
    running: bool
    next_pulse: int


class Ack(NamedTuple):
    id: int
    status: int


class Pulsed(NamedTuple):
    pulse: int
    ticks: int
    leds: int


class Edge(NamedTuple):
    seq: int
    line: int
    level: bool
    ticks: int


Order = Run | Halt | Pace | Light | Raise
ToBox = Ping | Hello | Order
FromBox = Identity | Pong | Ack | Pulsed | Edge
Packet = ToBox | FromBox

START = 0xA5
_LAYOUTS: dict[type[Packet], tuple[int, struct.Struct]] = {
    Ping: (0x01, struct.Struct("<B?")),
    Hello: (0x02, struct.Struct("<B")),
    Run: (0x03, struct.Struct("<BIHH")),
    Halt: (0x04, struct.Struct("<B")),
    Pace: (0x05, struct.Struct("<BIH")),
    Light: (0x06, struct.Struct("<BB8s")),
    Raise: (0x07, struct.Struct("<BI?H")),
    Identity: (0x81, struct.Struct("<B?")),
    Pong: (0x82, struct.Struct("<BI?H")),
    Ack: (0x83, struct.Struct("<BB")),
    Pulsed: (0x84, struct.Struct("<HIB")),
    Edge: (0x85, struct.Struct("<BB?I")),
}
_KINDS = {code: (kind, layout) for kind, (code, layout) in _LAYOUTS.items()}

#: The least time that each kind of packet spends on the wire, even from a fast resonator.
WIRE_NS = {kind: round((layout.size + 4) * 9.5e9 / BAUD / 1.01) for kind, (_, layout) in _LAYOUTS.items()}


def pack(packet: Packet) -> bytes:
    code, layout = _LAYOUTS[type(packet)]
    body = bytes([code]) + layout.pack(*packet)
    return bytes([START]) + body + crc_hqx(body, 0xFFFF).to_bytes(2, "little")


def mask_of(channels: Iterable[int]) -> int:
    return sum(1 << channel for channel in set(channels))


#: The channels of each mask.
CHANNELS = [tuple(channel for channel in range(8) if mask >> channel & 1) for mask in range(256)]


class Parser:
    """Bytes to packets. After damage it finds its place again, one byte at a time."""

    def __init__(self) -> None:
        self.skipped_bytes = 0
        self._unread = b""

    def feed(self, chunk: bytes) -> list[Packet]:
        data, at = self._unread + chunk, 0
        packets: list[Packet] = []
        while at + 1 < len(data):
            if data[at] == START and (known := _KINDS.get(data[at + 1])):
                kind, layout = known
                end = at + 2 + layout.size
                if end + 2 > len(data):
                    break
                if crc_hqx(data[at + 1 : end], 0xFFFF) == data[end] | data[end + 1] << 8:
                    packets.append(kind._make(layout.unpack_from(data, at + 2)))
                    at = end + 2
                    continue
            at += 1
            self.skipped_bytes += 1
        self._unread = data[at:]
        return packets
