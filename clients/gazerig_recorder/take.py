"""One recording, from its first message until its files are closed. Nothing here waits for the disk."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable

import msgspec

from gazerig_dataset.accounts import TRANSPORT
from gazerig_dataset.manifest import TOPIC_NAMES, Ending, Loss, frames_topic
from gazerig_dataset.segment_writer import Entry
from gazerig_dataset.writer import RecordingWriter, entry_of, explain
from gazerig_protocol.bus import Subscriber, skipped_between
from gazerig_protocol.messages.acquisition import Bundle, ImuSample
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.rig import Rig
from gazerig_recorder.frame_store import FrameStore
from gazerig_recorder.scribe import Scribe
from gazerig_recorder.selection import Keep, selection_for

MAX_WAITING_BYTES = 64 << 20  # Of messages: minutes of a stalled disk.
_BURST = 2000
_STRAGGLERS_NS = 100_000_000
_LAST_GAZE_NS = 1_000_000_000


class Take:
    def __init__(
        self,
        writer: RecordingWriter,
        rig: Rig,
        subscriber: Subscriber[Message],
        seconds: float | None = None,
        *,
        compress: bool = True,
    ) -> None:
        self.writer = writer
        self.bundles = 0
        self.lost = 0
        self.incomplete = 0
        self.failure: str | None = None
        self.newest: Bundle | None = None
        self._subscriber, self._seconds = subscriber, seconds
        self._selection = selection_for(writer.manifest.frames, rig)
        self._frames = FrameStore(writer.frames, rig.acquisition.ring_s, compress=compress)
        self._scribe = Scribe(writer.messages)
        self._batch: list[tuple[str, Entry]] = []
        self._queued_bytes = self._written_bytes = 0  # One for each thread to write.
        self._last: dict[str, Message] = {}
        self._past_the_end: set[str] = set()
        self._late_gaze: deque[tuple[Gaze, bytes]] = deque()
        self._spoiled: deque[tuple[str, int]] = deque(maxlen=1000)
        self._first_bundle_job = self._stop_ns = math.inf
        # None at the end, or the cycle would keep the rings mapped until Python's next full collection.
        self._phase: Callable[[], None] | None = self._receive

    @property
    def started(self) -> bool:
        """A bundle is on the disk."""
        return self._scribe.durable_jobs >= self._first_bundle_job

    @property
    def finished(self) -> bool:
        return self._scribe.finished and self._phase is None

    @property
    def behind_s(self) -> float:
        return max(self._scribe.behind_s, self._frames.scribe.behind_s)

    @property
    def bytes_written(self) -> int:
        return self.writer.messages.bytes_written + self.writer.frames.bytes_written

    @property
    def outcome(self) -> str | None:
        """Why it failed, or None."""
        error = self._frames.scribe.error or self._scribe.error
        if error and not self.failure:
            self.failure = explain(error, self.writer.folder) if isinstance(error, OSError) else repr(error)
        return self.failure

    def stop(self, failure: str | None = None) -> None:
        """End with what has been published up to now."""
        self.failure = self.failure or failure
        self._stop_ns = min(self._stop_ns, time.monotonic_ns())

    def add_earlier(self, message: Message) -> None:
        """Store a message from before the recording began. Its `seq` of -1 keeps it out of the accounts."""
        self._store(msgspec.structs.replace(message, seq=-1))

    def step(self) -> None:
        """Do what can be done now. Call it some fifty times a second until `finished`."""
        if self._phase:
            self._phase()

    def _receive(self) -> None:
        now_ns, drained = time.monotonic_ns(), False
        for _ in range(_BURST):
            if drained := (received := self._subscriber.receive_encoded(0)) is None:
                break
            assert received
            self._accept(*received)
        ending = bool(self.outcome) or (drained and self._complete(now_ns))
        self._keep(self._selection.overdue(math.inf if ending else now_ns if drained else 0))
        self._tend()
        if self._queued_bytes - self._written_bytes > MAX_WAITING_BYTES:
            self.stop(f"The disk that holds {self.writer.folder} has stopped responding. Check it.")
        if ending:
            self._frames.finish()
            self._phase = self._wait_for_frames

    def _wait_for_frames(self) -> None:
        finished = self._frames.scribe.finished
        self._tend()
        if finished:
            segments = self.writer.frames.segments
            self._store(Ending(t_ns=time.monotonic_ns(), failure=self.outcome, frame_segments=segments))
            self._hand_over()
            self._scribe.finish()
            self._phase = None

    def _complete(self, now_ns: int) -> bool:
        """Whether all that belongs to the time before the stop has come, the last bundle's gaze included."""
        gaze = self._last.get("gaze")
        awaiting_gaze = gaze and self.newest and gaze.t_ns < self.newest.t_ns
        return now_ns > self._stop_ns + (_LAST_GAZE_NS if awaiting_gaze else _STRAGGLERS_NS)

    def _accept(self, message: Message, payload: bytes) -> None:
        topic = TOPIC_NAMES[type(message)]
        if topic in self._past_the_end:
            return
        if skipped := skipped_between(self._last.get(topic), message):
            self._report(topic, TRANSPORT, message, message.seq - skipped, skipped)
            self.lost += skipped if isinstance(message, Bundle) else 0
        self._last[topic] = message
        late = message.sent_ns > self._stop_ns
        if late and isinstance(message, Bundle | ImuSample):
            self._past_the_end.add(topic)
        elif late and isinstance(message, Gaze):
            self._late_gaze.append((message, payload))
        else:
            self._admit(message, payload)
        # Gaze may overtake its bundle, and belongs in the recording only if that does.
        while self._late_gaze and self.newest and self._late_gaze[0][0].t_ns <= self.newest.t_ns:
            self._admit(*self._late_gaze.popleft())

    def _admit(self, message: Message, payload: bytes) -> None:
        self._store(message, payload)
        if isinstance(message, Bundle):
            if self.newest is None:
                self._first_bundle_job = self._scribe.submitted_jobs + 1
                self._stop_ns = min(self._stop_ns, message.sent_ns + 1e9 * (self._seconds or math.inf))
            self.bundles, self.newest = self.bundles + 1, message
            self.incomplete += bool(message.absent)
        self._keep(self._selection.offer(message))

    def _keep(self, keeps: list[Keep]) -> None:
        for keep in keeps:
            self._frames.submit(keep)

    def _tend(self) -> None:
        self._frames.tend()
        while self._frames.lost:
            (bundle, camera, _), stage = self._frames.lost.popleft()
            self._report(frames_topic(camera), stage, bundle, bundle.pulse, 1)
            if self.writer.manifest.frames != "captures" and (bundle.run, bundle.pulse) not in self._spoiled:
                self._spoiled.append((bundle.run, bundle.pulse))
                self.bundles, self.lost = self.bundles - 1, self.lost + 1
        self._hand_over()

    def _report(self, topic: str, stage: str, near: Message, first: int, count: int) -> None:
        self._store(Loss(t_ns=near.t_ns, topic=topic, stage=stage, of_run=near.run, first=first, count=count))

    def _store(self, message: Message, payload: bytes | None = None) -> None:
        entry = entry_of(message, payload)
        self._batch.append((TOPIC_NAMES[type(message)], entry))
        self._queued_bytes += len(entry.payload)

    def _hand_over(self) -> None:
        if self._batch:
            self._scribe.submit(functools.partial(self._write, self._batch))
            self._batch = []

    def _write(self, batch: list[tuple[str, Entry]]) -> None:
        for topic, entry in batch:
            self.writer.messages.add(topic, entry)
            self._written_bytes += len(entry.payload)
