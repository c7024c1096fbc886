"""Write a recording. The recorder drives each series from a thread; others use `add` and `add_frame`."""

import errno
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType

import msgspec

from gazerig_dataset import pictures
from gazerig_dataset.access import create_file, create_folder
from gazerig_dataset.errors import RecordingError
from gazerig_dataset.layout import FRAMES, MESSAGES, SeriesKind
from gazerig_dataset.manifest import MANIFEST_FILE, TOPIC_NAMES, Ending, Manifest, frames_topic
from gazerig_dataset.segment_writer import Entry, SegmentWriter
from gazerig_protocol import codec
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.base import Message
from gazerig_protocol.ring import Image

CHUNK_BYTES = 1 << 18
CHUNK_NS = 1_000_000_000
SEGMENT_BYTES = 2 << 30
SEGMENT_CHUNKS = 4096  # Bounds the walk through a segment that a crash left without its summary.
#: Free space that each series leaves, so that a full disk still has room to close the recording.
RESERVE_BYTES = {MESSAGES: 2 << 20, FRAMES: 8 << 20}


def entry_of(message: Message, payload: bytes | None = None) -> Entry:
    return Entry(log_time(message.t_ns), message.seq % 2**32, payload or codec.encode(message))


def frame_entry(
    bundle: Bundle,
    camera: str,
    boxes: Sequence[pictures.Box] | None,
    pixels: pictures.Encoded,
) -> Entry:
    preamble = pictures.preamble(bundle, camera, boxes, pixels)
    return Entry(log_time(bundle.t_ns), bundle.pulse % 2**32, preamble, pixels.data)


def log_time(t_ns: int) -> int:
    """MCAP has no negative times. The message itself keeps its stamp, however bad."""
    return min(max(t_ns, 0), 2**63 - 1)


class Series:
    """Numbered segments, filled chunk by chunk. Use it from one thread at a time."""

    def __init__(self, folder: Path, kind: SeriesKind, manifest: Manifest) -> None:
        self.segments = 0
        self.bytes_written = 0
        self.spare_bytes = 0  #: On the disk, as of the last write.
        self._folder, self._kind, self._manifest = folder, kind, manifest
        self._channels = {topic: number for number, topic in enumerate(manifest.topics)}
        self._segment: SegmentWriter | None = None
        self._batches: dict[str, list[Entry]] = {}
        self._batch_bytes: Counter[str] = Counter()
        self._unsynced = False

    def add(self, topic: str, entry: Entry, valid: Callable[[], bool] = lambda: True) -> bool:
        """Store an entry. A large one may borrow its bulk, and is refused once `valid` stops holding."""
        size = len(entry.payload) + len(entry.bulk)
        if size >= CHUNK_BYTES:
            self._flush(topic)
            return self._write(topic, [entry], size, valid)
        batch = self._batches.setdefault(topic, [])
        batch.append(entry._replace(bulk=bytes(entry.bulk)) if entry.bulk else entry)
        self._batch_bytes[topic] += size
        if self._batch_bytes[topic] >= CHUNK_BYTES or entry.t_ns - batch[0].t_ns >= CHUNK_NS:
            self._flush(topic)
        return True

    def sync(self) -> None:
        """Make everything added so far durable."""
        for topic in list(self._batches):
            self._flush(topic)
        if self._segment and self._unsynced:
            self._segment.sync()
            self._unsynced = False

    def close(self) -> None:
        try:
            for topic in list(self._batches):
                self._flush(topic, closing=True)
        finally:
            self._close_segment()

    def _flush(self, topic: str, *, closing: bool = False) -> None:
        if batch := self._batches.get(topic):
            self._write(topic, batch, None if closing else self._batch_bytes[topic], lambda: True)
            del self._batches[topic], self._batch_bytes[topic]

    def _write(self, topic: str, entries: list[Entry], room: int | None, valid: Callable[[], bool]) -> bool:
        self.spare_bytes = shutil.disk_usage(self._folder).free - RESERVE_BYTES[self._kind]
        if room is not None and room > self.spare_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if self._segment and (self._segment.size >= SEGMENT_BYTES or self._segment.chunks >= SEGMENT_CHUNKS):
            self._close_segment()
        segment = self._segment or self._open_segment(entries[0].t_ns)
        before, self._unsynced = segment.size, True
        written = segment.append(self._channels[topic], entries, valid)
        self.bytes_written += segment.size - before
        return written

    def _open_segment(self, t_ns: int) -> SegmentWriter:
        path = self._kind.path(self._folder, self.segments)
        self.segments += 1
        self._segment = SegmentWriter(path, self._kind, self._manifest.topics)
        self._segment.append(0, [Entry(t_ns, 0, msgspec.msgpack.encode(self._manifest))])
        return self._segment

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            segment.close()


class RecordingWriter:
    """A new recording. Leaving its `with` block by an exception marks it as failed."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        create_folder(folder)
        try:
            with os.fdopen(create_file(folder / MANIFEST_FILE), "wb") as file:
                file.write(manifest.as_json())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise RecordingError(explain(error, folder)) from None
        self.messages = Series(folder, MESSAGES, manifest)
        self.frames = Series(folder, FRAMES, manifest)

    def add(self, message: Message) -> None:
        self.messages.add(TOPIC_NAMES[type(message)], entry_of(message))

    def add_frame(
        self, bundle: Bundle, camera: str, image: Image, boxes: Sequence[pictures.Box] | None = None
    ) -> None:
        """The whole frame, or only its boxes."""
        regions = pictures.regions_of(image, boxes)
        encode = pictures.compress if pictures.worth_compressing(regions) else pictures.raw
        self.frames.add(frames_topic(camera), frame_entry(bundle, camera, boxes, encode(regions)))

    def close(self, failure: str | None = None) -> None:
        try:
            self.frames.close()
            self.add(Ending(t_ns=time.monotonic_ns(), failure=failure, frame_segments=self.frames.segments))
        finally:
            self.messages.close()

    def __enter__(self) -> "RecordingWriter":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        try:
            self.close(None if error is None else str(error) or "It was interrupted.")
        except OSError as closing:
            error = closing
        if isinstance(error, OSError):
            raise RecordingError(explain(error, self.folder)) from None


def explain(error: OSError, folder: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk that holds {folder} is full. Free some space or use another disk."
    return f"Cannot write to {folder}: {error.strerror}. Check the disk and its permissions."
