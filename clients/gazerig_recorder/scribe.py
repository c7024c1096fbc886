"""A thread that owns one series of segments, so that receiving never waits for the disk."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gazerig_dataset.writer import Series

SYNC_EVERY_S = 0.4  # With the time that a sync takes, a crash costs less than a second.


class Scribe:
    def __init__(self, series: Series) -> None:
        self.error: Exception | None = None
        self.durable_jobs = 0  #: How many of the jobs submitted have been done and synced.
        self.submitted_jobs = 0
        self._series = series
        self._jobs: queue.SimpleQueue[tuple[float, Callable[[], object]] | None] = queue.SimpleQueue()
        self._oldest_s: float | None = None
        self._thread = threading.Thread(target=self._work, name="scribe", daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object]) -> None:
        """The queue is bounded by its callers, who know what each job holds."""
        if not self.error:
            self.submitted_jobs += 1
            self._jobs.put((time.monotonic(), job))

    def finish(self) -> None:
        """Close the series after the jobs submitted so far."""
        self._jobs.put(None)

    @property
    def finished(self) -> bool:
        return not self._thread.is_alive()

    @property
    def behind_s(self) -> float:
        oldest_s = self._oldest_s
        return 0.0 if oldest_s is None else time.monotonic() - oldest_s

    def _work(self) -> None:
        for step in (self._do_jobs, self._series.close):
            try:
                step()
            except Exception as error:  # Whatever it is, the caller must hear that the recording failed.
                self.error = self.error or error

    def _do_jobs(self) -> None:
        done, next_sync_s = 0, 0.0
        while True:
            with suppress(queue.Empty):
                wait_s = max(0.0, next_sync_s - time.monotonic()) if done > self.durable_jobs else None
                if (item := self._jobs.get(timeout=wait_s)) is None:
                    return
                self._oldest_s, job = item
                job()
                done += 1
            if (now_s := time.monotonic()) >= next_sync_s:
                self._oldest_s = self._oldest_s or now_s
                self._series.sync()
                # A slow sync must leave time to write, or each job would wait for one of its own.
                self.durable_jobs, next_sync_s = done, max(now_s + SYNC_EVERY_S, time.monotonic() + 0.1)
            self._oldest_s = None
