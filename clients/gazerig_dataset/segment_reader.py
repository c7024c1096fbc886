"""Read one segment: by its summary if it has a sound one, and otherwise by walking its blocks."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard
from mcap.opcode import Opcode
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from gazerig_dataset import layout
from gazerig_dataset.errors import Damaged, RecordingError
from gazerig_dataset.layout import SeriesKind

_ENDING_BYTES = layout.FOOTER.size + layout.CRC.size + len(layout.MAGIC)
_STRIDE = 1 << 20
_CHUNK_FIELDS = ("channel", "start_ns", "end_ns", "offset", "chunk_bytes", "index_bytes")
_CHUNKS = np.dtype([(name, np.int64) for name in _CHUNK_FIELDS])

Read = Callable[[int, int], bytes]  # size, offset


class Chunk(NamedTuple):
    """Where one topic's messages from a stretch of time are."""

    segment: "Segment"
    channel: int
    start_ns: int
    end_ns: int
    offset: int
    chunk_bytes: int
    index_bytes: int

    @property
    def messages(self) -> int:
        return (self.index_bytes - layout.MESSAGE_INDEX.size) // layout.INDEX_ENTRY.size

    def read(self) -> list[tuple[int, int, memoryview]]:
        """Each message's time, sequence number and bytes. Raises `Damaged`."""
        with self.segment.opened() as read:
            records = _checked_records(read(self.chunk_bytes, self.offset), self.segment.kind)
        entries, at = [], 0
        while at < len(records):
            _, length, channel, sequence, t_ns, _ = layout.MESSAGE.unpack_from(records, at)
            if channel != self.channel or not self.start_ns <= t_ns <= self.end_ns:
                break
            end = at + layout.RECORD.size + length
            entries.append((t_ns, sequence, records[at + layout.MESSAGE.size : end]))
            at = end
        if not entries or at != len(records):
            raise Damaged(f"{self.segment.path}: the chunk at byte {self.offset} is damaged.")
        return entries


class Index(NamedTuple):
    chunks: NDArray[np.void]
    summary_at: int | None  #: None if the segment has no sound summary.
    unreadable: list[tuple[int, int]]  #: Stretches of bytes that are no block.


@dataclass(frozen=True)
class Segment:
    path: Path
    kind: SeriesKind

    @contextmanager
    def opened(self) -> Iterator[Read]:
        try:
            with self.path.open("rb", buffering=0) as file:
                yield lambda size, offset: os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise RecordingError(
                f"Cannot read {self.path}: {error.strerror}. Check the disk and the file's permissions."
            ) from None

    def index(self) -> Index:
        with self.opened() as read:
            size = self.path.stat().st_size
            return _from_summary(read, size, self.kind) or _from_blocks(read, size, self.kind)

    def first_chunk(self) -> Chunk | None:
        with self.opened() as read:
            row = _block_at(read, _next_block(read, 0, _STRIDE), self.kind)
        return Chunk(self, *row) if row else None

    def sound_throughout(self, summary_at: int) -> bool:
        """Whether every byte outside the summary is as it was written, indexes and padding included."""
        end, crc = summary_at - layout.DATA_END.size, 0
        with self.opened() as read:
            for at in range(0, end, _STRIDE):
                crc = crc32(read(min(_STRIDE, end - at), at), crc)
            return read(layout.DATA_END.size, end) == layout.DATA_END.pack(Opcode.DATA_END, 4, crc)


def _checked_records(chunk: bytes, kind: SeriesKind) -> memoryview:
    """A chunk's message records, or nothing if they fail their checksum."""
    nothing, records = memoryview(b""), memoryview(chunk)[kind.chunk_head_bytes :]
    if not records:
        return nothing
    *_, size, crc, _ = layout.CHUNK.unpack_from(chunk)
    if kind.compression:
        try:
            if size > layout.MAX_CHUNK_BYTES or zstandard.frame_content_size(records) != size:
                return nothing
            records = memoryview(zstandard.decompress(records))
        except zstandard.ZstdError:
            return nothing
    return records if crc32(records) == crc else nothing


def _from_summary(read: Read, size: int, kind: SeriesKind) -> Index | None:
    ending = read(_ENDING_BYTES, max(0, size - _ENDING_BYTES))
    if len(ending) < _ENDING_BYTES or not ending.endswith(layout.MAGIC):
        return None
    _, _, start, _ = layout.FOOTER.unpack_from(ending)
    length = size - _ENDING_BYTES - start
    if not 0 < length < layout.MAX_CHUNK_BYTES:
        return None
    summary = read(length + layout.FOOTER.size, start)
    if (crc32(summary),) != layout.CRC.unpack_from(ending, layout.FOOTER.size):
        return None
    at = 0
    while at < length and summary[at] != Opcode.CHUNK_INDEX:
        at += layout.RECORD.size + layout.RECORD.unpack_from(summary, at)[1]
    records = np.frombuffer(summary, kind.chunk_index, (length - at) // kind.chunk_index.itemsize, at)
    return Index(records[list(_CHUNK_FIELDS)].astype(_CHUNKS), start, [])


def _from_blocks(read: Read, size: int, kind: SeriesKind) -> Index:
    rows, unreadable = [], []
    at = _next_block(read, 0, size)
    while at < size:
        row = _block_at(read, at, kind)
        end = sum(row[-3:]) if row else at + 1
        following = _next_block(read, end, size)
        if row:
            rows.append(row)
        if not row or following - end > layout.RECORD.size + kind.alignment:
            unreadable.append((end if row else at, following))
        at = following
    return Index(np.array(rows, _CHUNKS), None, unreadable)


def _next_block(read: Read, at: int, size: int) -> int:
    window = 3 * layout.PAGE
    while at < size:
        found = read(window + len(layout.SYNC), at + layout.RECORD.size).find(layout.SYNC)
        if found >= 0:
            return at + found
        at, window = at + window, _STRIDE
    return size


def _block_at(read: Read, at: int, kind: SeriesKind) -> tuple[int, int, int, int, int, int] | None:
    """The block's chunk, if its lengths agree with each other and all of it is there."""
    head = read(2 * layout.PAGE, at).ljust(2 * layout.PAGE, b"\0")
    lead = layout.RECORD.size + layout.RECORD.unpack_from(head)[1]
    if lead + kind.chunk_head_bytes > len(head):
        return None
    opcode, length, start_ns, end_ns, *_ = layout.CHUNK.unpack_from(head, lead)
    (stored,) = layout.SIZE.unpack_from(head, lead + kind.chunk_head_bytes - layout.SIZE.size)
    length += layout.RECORD.size
    if opcode != Opcode.CHUNK or not length == kind.chunk_head_bytes + stored < layout.MAX_CHUNK_BYTES:
        return None
    index = read(layout.MESSAGE_INDEX.size, at + lead + length).ljust(layout.MESSAGE_INDEX.size, b"\0")
    opcode, index_bytes, channel, listed = layout.MESSAGE_INDEX.unpack(index)
    index_bytes += layout.RECORD.size
    if opcode != Opcode.MESSAGE_INDEX or index_bytes != layout.MESSAGE_INDEX.size + listed:
        return None
    if not start_ns <= end_ns < 2**63:
        return None
    return channel, start_ns, end_ns, at + lead, length, index_bytes
