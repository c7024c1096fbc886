"""The recorder's core against a disk that stalls and fills. The test sets the pace of both sides."""

import errno
import os
import shutil
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from gazerig_dataset import Manifest, Recording, RecordingError, RecordingWriter, writer
from gazerig_dataset.verify import verify
from gazerig_protocol.messages.acquisition import Bundle, Marker
from gazerig_recorder import disk, frame_store
from gazerig_recorder.supervisor import subscribe_to_all
from gazerig_recorder.take import Take
from support.recordings import fake_daemon, pixels, small_rig
from support.rigs import eventually

RIG = small_rig(640, 481, ring_s=0.2, cameras=2)  # Large enough to be borrowed; ten slots; no whole pages.


class Bench:
    def __init__(self, daemon, take, folder):
        self.daemon, self.take, self.folder = daemon, take, folder

    def send(self, count):
        for _ in range(count):
            self.daemon.publish(header := self.daemon.expose())
            self.until(
                lambda header=header: self.take.outcome or getattr(self.take.newest, "t_ns", 0) == header.t_ns
            )

    def send_at_the_rings_pace(self, count):
        for _ in range(0, count, 5):
            self.send(5)
            time.sleep(RIG.acquisition.ring_s * 0.6)
            self.take.step()

    def frames_are_durable(self):
        scribe = self.take._frames.scribe
        return scribe.durable_jobs == scribe.submitted_jobs

    def until(self, condition):
        eventually(lambda: self.take.step() or condition())

    def finish(self):
        self.take.stop()
        self.until(lambda: self.take.finished)
        recording = Recording(self.folder)
        for stored in recording.bundles(partial=True):
            for camera, image in stored.frames.items():
                assert np.array_equal(image, pixels(RIG.camera(camera), stored.pulse))
        return verify(recording)


@pytest.fixture(params=[False, True], ids=["raw", "compressed"])
def bench(request, runtime, tmp_path):
    with fake_daemon(runtime, RIG, streaming=False) as daemon, subscribe_to_all(runtime) as subscriber:
        eventually(lambda: daemon.publish(Marker(t_ns=0, text="hello")) or subscriber.receive(0.05))
        folder = tmp_path / "r"
        take = Take(RecordingWriter(folder, Manifest.new(RIG)), RIG, subscriber, compress=request.param)
        yield Bench(daemon, take, folder)


@contextmanager
def stalled(monkeypatch, call):
    """Hold a system call before it acts, so that it later reads whatever the ring holds by then."""
    resume, real = threading.Event(), getattr(os, call)
    monkeypatch.setattr(os, call, lambda *arguments: resume.wait() and real(*arguments))
    try:
        yield
    finally:
        resume.set()


@pytest.mark.parametrize("call", ["pwritev", "fdatasync"])
def test_a_stall_across_rollovers_and_far_longer_than_the_ring_loses_nothing(bench, monkeypatch, call):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1 << 20)
    bench.send(1)
    bench.until(lambda: bench.take.started)
    with stalled(monkeypatch, call):
        bench.send_at_the_rings_pace(25)
        assert bench.take.behind_s > RIG.acquisition.ring_s
    verdict = bench.finish()
    assert (verdict.whole, verdict.bundles) == (True, 26)
    assert len(list(bench.folder.glob("frames-*"))) > 3


def test_a_stall_beyond_our_memory_is_counted_and_no_torn_frame_is_kept(bench, monkeypatch):
    monkeypatch.setattr(frame_store, "MAX_HELD_BYTES", 0)
    bench.send(1)
    bench.until(bench.frames_are_durable)
    with stalled(monkeypatch, "pwritev"):
        bench.send(25)
    verdict = bench.finish()
    assert verdict.accounts["bundle"].lost == {"disk": 15}
    assert (verdict.bundles, verdict.faults) == (bench.take.bundles, []) == (11, [])


def test_a_recorder_that_fell_behind_or_missed_messages_says_so(bench):
    bench.send(1)
    bench.until(bench.frames_are_durable)
    overwritten = [bench.daemon.expose() for _ in range(13)]
    for header in overwritten:
        bench.daemon.publish(header)
    bench.until(lambda: bench.take.newest.pulse == 13)
    bench.until(bench.frames_are_durable)
    bench.daemon.expose()
    bench.daemon._publisher._counts["bundle"] += 1
    bench.send(1)
    verdict = bench.finish()
    assert verdict.accounts["bundle"].lost == {"recorder": 3, "transport": 1}
    assert verdict.bundles + verdict.lost == bench.daemon.pulse


def test_a_write_that_fails_midway_leaves_a_closed_recording(bench, monkeypatch):
    bench.send(3)
    bench.until(bench.frames_are_durable)
    real = os.pwritev

    def fill_up(descriptor, parts, offset):
        if sum(map(len, parts)) < 100_000:
            return real(descriptor, parts, offset)
        real(descriptor, [parts[0][:4096]], offset)
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "pwritev", fill_up)
    bench.send(1)
    bench.until(lambda: bench.take.finished)
    verdict = bench.finish()
    assert (verdict.bundles, verdict.lost) == (3, 1)
    assert len(verdict.faults) == 1
    assert "is full" in verdict.faults[0]


def test_recording_stops_while_there_is_room_to_close(bench, monkeypatch):
    bench.send(2)
    bench.until(bench.frames_are_durable)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4 << 20))
    bench.send(1)
    bench.until(lambda: bench.take.finished)
    assert "is full" in bench.take.outcome
    assert bench.finish().bundles >= 2
    assert Recording(bench.folder).count(Bundle) == 3


def test_a_disk_that_is_too_small_or_too_slow_is_refused(tmp_path, monkeypatch):
    assert disk.check_disk(tmp_path / "a" / "b", 6e6, 1, speed=False) > 0
    assert disk.write_speed(tmp_path, 1) > 0
    with pytest.raises(RecordingError, match="has room for"):
        disk.check_disk(tmp_path, 1e9, 1e7)
    monkeypatch.setattr(disk, "write_speed", lambda *_: 5e6)
    with pytest.raises(RecordingError, match="writes 5 MB/s, and the rig gives 6 MB/s"):
        disk.check_disk(tmp_path, 6e6, 1)
    assert not any(tmp_path.iterdir())
