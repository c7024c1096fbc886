"""MTData2, the payload of an Xsens data message: a run of `identifier | size | bytes` items."""

import math
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from gazerig_protocol import quaternion
from gazerig_protocol.messages.base import Quaternion, Vec3

TICK_NS = 100_000
TICKS_WRAP = 864_000_000  # One day on the 100-series, where other series wrap at 2**32.
COUNTER_WRAP = 1 << 16
SYNC_IN_MARKER = 1 << 21


class Xdi(IntEnum):
    """Data identifiers. The low four bits add a number format and a world frame."""

    PACKET_COUNTER = 0x1020
    SAMPLE_TIME_FINE = 0x1060
    QUATERNION = 0x2010
    ROTATION_MATRIX = 0x2020
    EULER_ANGLES = 0x2030
    ACCELERATION = 0x4020
    RATE_OF_TURN = 0x8020
    STATUS_BYTE = 0xE010
    STATUS_WORD = 0xE020


class Reading(NamedTuple):
    """One data message. Any item may be absent. Orientation is relative to East-North-Up."""

    packet_counter: int | None = None
    sample_time_fine: int | None = None
    status: int | None = None
    quaternion: Quaternion | None = None
    acceleration_m_s2: Vec3 | None = None
    rate_of_turn_rad_s: Vec3 | None = None


def parse(payload: bytes) -> Reading | None:
    """None unless the items fill the payload exactly and hold sane values."""
    if len(payload) == _USUAL.size:
        v = _USUAL.unpack(payload)
        sane = 0.99 < math.hypot(*v[7:11]) < 1.01 and math.isfinite(sum(v[12:15] + v[16:]))
        if sane and (v[0], v[2], v[4], v[6], v[11], v[15]) == _USUAL_HEADS:
            return Reading(v[1], v[3], v[5], v[7:11], v[12:15], v[16:])
    fields: list[Any] = [None] * 6
    at, end = 0, len(payload)
    try:
        while at < end:
            identifier, size = _ITEM_HEAD(payload, at)
            at += 3 + size
            if item := _ITEMS.get(identifier):
                field, decode, preferred = item
                if preferred or fields[field] is None:
                    fields[field] = decode(payload[at - size : at])
    except (struct.error, ValueError, ZeroDivisionError):
        return None
    return Reading._make(fields) if at == end > 0 else None


def euler_deg(q: Quaternion) -> Vec3:
    """Roll, pitch and yaw as Xsens has them: R = Rz(yaw) Ry(pitch) Rx(roll)."""
    w, x, y, z = q
    roll = math.atan2(2 * (y * z + w * x), 2 * (w * w + z * z) - 1)
    pitch = math.asin(max(-1.0, min(1.0, 2 * (w * y - x * z))))
    yaw = math.atan2(2 * (x * y + w * z), 2 * (w * w + x * x) - 1)
    return math.degrees(roll), math.degrees(pitch), math.degrees(yaw)


Decoder = Callable[[bytes], Any]


def _whole(layout: str) -> Decoder:
    unpack = struct.Struct(layout).unpack
    return lambda raw: unpack(raw)[0]


def _reals(number_format: int, count: int) -> Decoder:
    unpack = struct.Struct(">" + ("f", "i", "Ih", "d")[number_format] * count).unpack

    def floating(raw: bytes) -> tuple[float, ...]:
        values = unpack(raw)
        if not math.isfinite(sum(values)):
            raise ValueError
        return values

    def fixed_12_20(raw: bytes) -> tuple[float, ...]:
        return tuple(value / 2**20 for value in unpack(raw))

    def fixed_16_32(raw: bytes) -> tuple[float, ...]:
        parts = unpack(raw)  # The fraction comes before the whole part.
        return tuple(
            whole + fraction / 2**32 for fraction, whole in zip(parts[::2], parts[1::2], strict=True)
        )

    return (floating, fixed_12_20, fixed_16_32, floating)[number_format]


def _checked(q: Quaternion) -> Quaternion:
    if not 0.99 < math.hypot(*q) < 1.01:
        raise ValueError
    return q


def _from_euler(angles_deg: Vec3) -> Quaternion:
    axes: Sequence[Vec3] = (1, 0, 0), (0, 1, 0), (0, 0, 1)
    roll, pitch, yaw = map(quaternion.about, axes, map(math.radians, angles_deg))
    return quaternion.multiply(yaw, quaternion.multiply(pitch, roll))


def _from_columns(values: Sequence[float]) -> Quaternion:
    return _checked(quaternion.from_matrix([values[row::3] for row in range(3)]))


def _orientation(
    reals: Decoder, convert: Callable[[Any], Quaternion], into_enu: Quaternion | None
) -> Decoder:
    if into_enu is None:
        return lambda raw: convert(reals(raw))
    return lambda raw: quaternion.multiply(into_enu, convert(reals(raw)))


_HALF = math.sqrt(0.5)
_WORLD_FRAMES = {0x0: None, 0x4: (0.0, _HALF, _HALF, 0.0), 0x8: (_HALF, 0.0, 0.0, _HALF)}  # ENU, NED, NWU
_ORIENTATIONS: Sequence[tuple[Xdi, int, Callable[[Any], Quaternion]]] = (
    (Xdi.QUATERNION, 4, _checked),
    (Xdi.ROTATION_MATRIX, 9, _from_columns),
    (Xdi.EULER_ANGLES, 3, _from_euler),
)
# What the daemon asks for comes 400 times a second, so it is read in one step.
_USUAL = struct.Struct(">3sH 3sI 3sI 3s4f 3s3f 3s3f")
_USUAL_HEADS = tuple(map(bytes.fromhex, ("102002", "106004", "E02004", "201010", "40200C", "80200C")))
_ITEM_HEAD = struct.Struct(">HB").unpack_from

#: By identifier: the field of `Reading`, its decoder, and whether it beats another source of that field.
_ITEMS: dict[int, tuple[int, Decoder, bool]] = {
    Xdi.PACKET_COUNTER.value: (0, _whole(">H"), True),
    Xdi.SAMPLE_TIME_FINE.value: (1, _whole(">I"), True),
    Xdi.STATUS_WORD.value: (2, _whole(">I"), True),
    Xdi.STATUS_BYTE.value: (2, _whole(">B"), False),
    **{
        xdi | frame | number_format: (
            3,
            _orientation(_reals(number_format, count), convert, into_enu),
            xdi == Xdi.QUATERNION,
        )
        for xdi, count, convert in _ORIENTATIONS
        for frame, into_enu in _WORLD_FRAMES.items()
        for number_format in range(4)
    },
    **{
        xdi | frame | number_format: (field, _reals(number_format, 3), True)
        for field, xdi in ((4, Xdi.ACCELERATION), (5, Xdi.RATE_OF_TURN))
        for frame in _WORLD_FRAMES
        for number_format in range(4)
    },
}
