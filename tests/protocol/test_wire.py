import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from gazerig_protocol import quaternion
from gazerig_protocol.wire import box, mtdata, xbus
from gazerig_protocol.wire.xbus import Mid

byte, word, long = st.integers(0, 255), st.integers(0, 2**16 - 1), st.integers(0, 2**32 - 1)
box_packets = st.one_of(
    st.builds(box.Pulsed, word, long, byte),
    st.builds(box.Pong, byte, long, st.booleans(), word),
    st.builds(box.Run, byte, long, word, word),
    st.builds(box.Light, byte, byte, st.binary(min_size=8, max_size=8)),
)
noise = st.lists(st.sampled_from([0xA5, 0x84, 0xFA, 0xFF, 0x36]) | byte, max_size=40).map(bytes)
rotations = st.integers(0, 10**6).map(
    lambda seed: Rotation.from_quat(np.random.default_rng(seed).normal(size=4))
)


def in_pieces(parser, data, size):
    return [packet for at in range(0, len(data), size) for packet in parser.feed(data[at : at + size])]


def item(identifier, raw):
    return struct.pack(">HB", identifier, len(raw)) + raw


def as_rotation(q):
    return Rotation.from_quat([*q[1:], q[0]])


@given(st.lists(st.tuples(noise, box_packets), max_size=8), st.integers(1, 30))
def test_box_packets_survive_noise_and_any_chunking(stream, size):
    data = b"".join(junk + box.pack(packet) for junk, packet in stream) + bytes(20)
    assert in_pieces(box.Parser(), data, size) == [packet for _, packet in stream]


@given(box_packets, st.integers(0, 200))
def test_a_flipped_bit_never_makes_a_box_packet(packet, bit):
    data = bytearray(box.pack(packet))
    data[bit // 8 % len(data)] ^= 1 << bit % 8
    assert box.Parser().feed(bytes(data) + bytes(20)) == []


@pytest.mark.parametrize(
    ("mid", "payload", "frame"),
    [
        (Mid.GO_TO_CONFIG, b"", "FA FF 30 00 D1"),
        (Mid.GO_TO_MEASUREMENT, b"", "FA FF 10 00 F1"),
        (Mid.RESET, b"", "FA FF 40 00 C1"),
        (Mid.FILTER_PROFILE, b"\0\2", "FA FF 64 02 00 02 99"),
    ],
)
def test_the_vendors_own_frames(mid, payload, frame):
    assert xbus.pack(mid, payload) == bytes.fromhex(frame)


def test_an_extended_frames_checksum_covers_both_length_bytes():
    frame = xbus.pack(0x91, bytes(1320))
    assert frame[:6] == bytes.fromhex("FA FF 91 FF 05 28") and frame[-1] == 0x44
    assert in_pieces(xbus.Parser(), frame, 7) == [(0x91, bytes(1320), None)]


@given(st.lists(st.tuples(noise, word), max_size=8), st.integers(1, 30))
def test_xbus_data_survives_noise_and_any_chunking(stream, size):
    def message(counter):
        return xbus.pack(
            Mid.DATA, item(0x1020, counter.to_bytes(2, "big")) + item(0x7010, b"\xfa\xff\x36\x00")
        )

    parser, data = xbus.Parser(), b"".join(junk + message(counter) for junk, counter in stream)
    packets = in_pieces(parser, data, size) + parser.feed(b"", last=True)
    assert [p.reading.packet_counter for p in packets if p.reading] == [counter for _, counter in stream]


@given(st.lists(st.tuples(st.sampled_from(sorted(mtdata._ITEMS)), st.binary(max_size=40)), max_size=4), noise)
def test_any_payload_is_sane_or_refused(items, tail):
    reading = mtdata.parse(b"".join(item(*each) for each in items) + tail)
    if reading:
        assert all(math.isfinite(value) for vector in reading[3:] if vector for value in vector)
        assert reading.quaternion is None or math.hypot(*reading.quaternion) == pytest.approx(1, abs=0.01)


@given(word, long, rotations, st.lists(st.floats(width=32), min_size=6, max_size=6))
def test_the_usual_message_reads_as_it_would_item_by_item(counter, ticks, rotation, motion):
    payload = item(0x1020, struct.pack(">H", counter)) + item(0x1060, struct.pack(">I", ticks))
    payload += item(0xE020, b"\0\x20\0\3") + item(0x2010, rotation.as_quat().astype(">f4").tobytes())
    payload += item(0x4020, struct.pack(">3f", *motion[:3])) + item(0x8020, struct.pack(">3f", *motion[3:]))
    assert mtdata.parse(payload) == mtdata.parse(payload + item(0x7010, b""))


def test_items_must_fill_the_payload_exactly():
    assert mtdata.parse(item(0x1020, b"\0\1")).packet_counter == 1
    assert mtdata.parse(item(0x1020, b"\0\1") + b"\x10") is None
    assert mtdata.parse(item(0x1020, b"\0\1")[:-1]) is None


def test_fixed_point_numbers():
    assert mtdata.parse(item(0x4021, bytes.fromhex("FF8BB2CA") * 3))[4] == pytest.approx([-7.26885033] * 3)
    assert mtdata.parse(item(0x4022, bytes.fromhex("BC86A000FFF8") * 3))[4] == pytest.approx(
        [-7.26357079] * 3
    )


@given(
    rotations,
    st.sampled_from(
        [(0, np.eye(3)), (4, [[0, 1, 0], [1, 0, 0], [0, 0, -1]]), (8, [[0, 1, 0], [-1, 0, 0], [0, 0, 1]])]
    ),
)
def test_every_form_of_orientation_comes_out_east_north_up(truth, frame):
    code, from_enu = frame
    given_as = Rotation.from_matrix(from_enu) * truth
    forms = {
        0x2013: np.roll(given_as.as_quat(), 1),
        0x2023: given_as.as_matrix().T,
        0x2033: given_as.as_euler("xyz", True),
    }
    for identifier, values in forms.items():
        reading = mtdata.parse(item(identifier | code, values.astype(">f8").tobytes()))
        assert (as_rotation(reading.quaternion).inv() * truth).magnitude() < 1e-7


@given(rotations, st.floats(0, 1), st.booleans())
def test_interpolation_takes_the_short_way_whatever_the_sign(start, share, flip):
    step = np.radians([3, -4, 5])
    a, b = (tuple(np.roll(r.as_quat(), 1)) for r in (start, start * Rotation.from_rotvec(step)))
    between = quaternion.interpolate(a, tuple(-np.array(b)) if flip else b, share)
    assert (
        np.degrees((as_rotation(between).inv() * start * Rotation.from_rotvec(share * step)).magnitude())
        < 0.002
    )
