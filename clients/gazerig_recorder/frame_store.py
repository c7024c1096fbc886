"""Get frames from the ring to the disk.

A large frame is normally never copied: the disk reads it from the ring. Meanwhile it is compressed if CPU
time is spare, and copied out of the ring if the disk lags. The writer takes whichever form is there.
"""

import functools
import os
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from gazerig_dataset import pictures
from gazerig_dataset.accounts import DISK, RECORDER
from gazerig_dataset.manifest import frames_topic
from gazerig_dataset.writer import CHUNK_BYTES, Series, frame_entry
from gazerig_protocol.errors import FrameGone
from gazerig_protocol.ring import FrameReader, Image
from gazerig_recorder.allowance import Allowance, idle_seconds
from gazerig_recorder.scribe import Scribe
from gazerig_recorder.selection import Keep

MAX_HELD_BYTES = min(4 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 8)
_MAX_COMPRESSORS = 4
_COMPRESSION_WAIT_S = 0.1


@dataclass(eq=False)
class _Pending:
    keep: Keep
    size_bytes: int
    submitted_s: float
    borrowed: list[Image]
    owned: list[Image] | None = None
    compression: Future[pictures.Encoded | None] | None = None
    compression_s: float = 0.0
    held_bytes: int = 0
    done: bool = False


class FrameStore:
    """Call it from one thread. Frames that it could not store appear in `lost`, with the stage."""

    def __init__(self, series: Series, ring_s: float, *, compress: bool = True) -> None:
        self.lost: deque[tuple[Keep, str]] = deque()
        self.scribe = Scribe(series)
        self._series, self._compress = series, compress
        self._rescue_after_ns = ring_s * 1e9 / 2
        self._wait_s = min(_COMPRESSION_WAIT_S, ring_s / 4)
        self._reader = FrameReader()
        self._pending: deque[_Pending] = deque()
        self._at_risk: deque[_Pending] = deque()
        self._held_bytes = 0
        self._cores = os.sched_getaffinity(0)
        self._allowance = Allowance(len(self._cores), time.monotonic(), idle_seconds(self._cores))
        self._pool = ThreadPoolExecutor(max(1, min(_MAX_COMPRESSORS, len(self._cores) - 1)), "compressor")

    def submit(self, keep: Keep) -> None:
        try:
            view = self._reader.borrow(keep.bundle.frames[keep.camera])
        except FrameGone:
            self.lost.append((keep, RECORDER))
            return
        regions = pictures.regions_of(view, keep.boxes)
        job = _Pending(keep, sum(region.size for region in regions), time.monotonic(), regions)
        self._pending.append(job)
        # Small frames share chunks, which outlive their slots in the ring.
        if not (keep.boxes or job.size_bytes < CHUNK_BYTES):
            self._at_risk.append(job)
        elif not self._copy(job):
            self.lost.append((keep, DISK if self._intact(job) else RECORDER))
            job.done = True
            return
        wanted = self._compress and pictures.worth_compressing(regions)
        if wanted and self._allowance.grant(job.size_bytes) and self._hold(job):
            job.compression = self._pool.submit(self._compressed, job)
        self.scribe.submit(functools.partial(self._write, job))

    def tend(self) -> None:
        """Call this often: it frees memory, and rescues frames that the ring is about to reuse."""
        while self._pending and self._pending[0].done:
            job = self._pending.popleft()
            self._held_bytes -= job.held_bytes
            if job.compression_s:
                self._allowance.spent(job.size_bytes, job.compression_s)
        old_ns, stop_s = time.monotonic_ns() - self._rescue_after_ns, time.monotonic() + 0.05
        while self._at_risk and (self._at_risk[0].done or self._at_risk[0].keep.bundle.sent_ns < old_ns):
            job = self._at_risk.popleft()
            if not job.done and not self._packed(job):
                self._copy(job)
            if time.monotonic() > stop_s:
                break
        if self._allowance.due(now_s := time.monotonic()):
            self._allowance.refill(now_s, idle_seconds(self._cores))

    def finish(self) -> None:
        self.scribe.finish()
        self._pool.shutdown(wait=False)

    def _hold(self, job: _Pending) -> bool:
        if not job.held_bytes and self._held_bytes + job.size_bytes <= MAX_HELD_BYTES:
            job.held_bytes = job.size_bytes
            self._held_bytes += job.size_bytes
        return bool(job.held_bytes)

    def _copy(self, job: _Pending) -> bool:
        if self._intact(job) and self._hold(job):
            copies = [region.copy() for region in job.borrowed]
            if self._intact(job):
                job.owned = copies
        return job.owned is not None

    def _intact(self, job: _Pending) -> bool:
        return self._reader.intact(job.keep.bundle.frames[job.keep.camera])

    def _compressed(self, job: _Pending) -> pictures.Encoded | None:
        began_s, owned = time.thread_time(), job.owned
        packed = pictures.compress(owned or job.borrowed)
        job.compression_s = time.thread_time() - began_s
        return packed if (owned or self._intact(job)) and len(packed.data) < job.size_bytes else None

    @staticmethod
    def _packed(job: _Pending) -> pictures.Encoded | None:
        future = job.compression
        return future.result() if future and future.done() and not future.cancelled() else None

    def _write(self, job: _Pending) -> None:
        if job.compression:
            wait([job.compression], max(0.0, job.submitted_s + self._wait_s - time.monotonic()))
            job.compression.cancel()
        add = functools.partial(self._series.add, frames_topic(job.keep.camera))
        entry = functools.partial(frame_entry, *job.keep)
        if packed := self._packed(job):
            add(entry(packed))
        elif job.owned or not add(entry(pictures.raw(job.borrowed)), lambda: self._intact(job)):
            # Either form may have been made while the disk kept us waiting.
            if packed := self._packed(job):
                add(entry(packed))
            elif job.owned:
                add(entry(pictures.raw(job.owned)))
            else:
                self.lost.append((job.keep, DISK))
        job.done = True
