import secrets
import threading
import time
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazerig_daemon.camera.fast_copy import copy_frame
from gazerig_protocol.errors import FrameGone, GazerigError
from gazerig_protocol.messages.acquisition import Frame
from gazerig_protocol.ring import FOLDER, FrameReader, Ring, create_ring

SIDE = 512


@pytest.fixture
def ring(runtime):
    name = f"test-ring-{secrets.token_hex(4)}"
    create_ring(runtime, name, 3, SIDE, SIDE)
    yield Ring(name, writable=True)
    (FOLDER / name).unlink(missing_ok=True)


def write(ring, grey):
    return Frame(
        ring.name, *ring.write(np.full((SIDE, SIDE), grey, np.uint8), copy_frame), SIDE, SIDE, grey, 0, 0
    )


def test_a_copy_is_the_callers_and_a_view_is_read_only(ring):
    reader, frame = FrameReader(), write(ring, 7)
    owned, view = reader.copy(frame), reader.borrow(frame)
    assert not view.flags.writeable and reader.intact(frame)
    for _ in range(3):
        write(ring, 9)
    assert (owned == 7).all() and (view == 9).all() and not reader.intact(frame)
    with pytest.raises(FrameGone, match="ring_s"):
        reader.copy(frame)


def test_a_torn_frame_never_gets_out(ring):
    newest, stop, reader = [write(ring, 0)], threading.Event(), FrameReader()

    def overwrite():
        while not stop.is_set():
            newest[0] = write(ring, (newest[0].frame_id + 1) % 256)

    writer = threading.Thread(target=overwrite)
    writer.start()
    copies, deadline_s = [], time.monotonic() + 0.7
    while time.monotonic() < deadline_s or not copies:
        with suppress(FrameGone):
            frame = newest[0]
            pixels = reader.copy(frame)
            copies.append(pixels.min() == pixels.max() == frame.frame_id)
    stop.set()
    writer.join()
    assert all(copies)


def test_the_stamp_is_void_while_a_slot_is_filled(ring):
    first, reader, seen = write(ring, 1), FrameReader(), []
    reader.borrow(first)
    write(ring, 2), write(ring, 3)
    ring.write(np.zeros((SIDE, SIDE), np.uint8), lambda target, source: seen.append(reader.intact(first)))
    assert seen == [False]


def test_a_restarted_writer_never_repeats_a_stamp(ring):
    stamps = [write(ring, 1).stamp for _ in range(4)]
    assert write(Ring(ring.name, writable=True), 2).stamp > max(stamps)


def test_a_removed_ring_serves_those_who_have_it(ring):
    reader, frame = FrameReader(), write(ring, 5)
    reader.borrow(frame)
    (FOLDER / ring.name).unlink()
    assert (reader.copy(frame) == 5).all()
    with pytest.raises(FrameGone):
        FrameReader().copy(frame)


def test_too_little_memory_is_a_refusal_and_leaves_nothing(runtime):
    with pytest.raises(GazerigError, match="ring_s"):
        create_ring(runtime, "test-ring-huge", 10**6, 2048, 2048)
    assert not (FOLDER / "test-ring-huge").exists()


@given(st.integers(1, 20), st.sampled_from([3, 32, 64, 256]), st.integers(0, 64), st.booleans())
def test_the_fast_copy_suits_any_shape_and_alignment(height, width, offset, strided):
    source = np.random.default_rng(height).integers(0, 256, (height, 2 * width), np.uint8)
    source = source[:, ::2] if strided else np.ascontiguousarray(source[:, :width])
    memory = np.zeros(height * width + 256, np.uint8)
    start = -memory.ctypes.data % 64 + (offset if offset % 2 else 0)
    target = memory[start : start + height * width].reshape(height, width)
    copy_frame(target, source)
    assert (target == source).all() and memory.sum() == source.sum()
