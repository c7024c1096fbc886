"""Write one segment. What has been appended can be read even if the segment is never closed."""

import fcntl
import mmap
import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zstandard
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.records import Channel, ChunkIndex, Header, McapRecord, Statistics
from zlib_ng.zlib_ng import crc32, crc32_combine

from gazerig_dataset import layout
from gazerig_dataset.access import create_file, sync_folder
from gazerig_dataset.layout import PAGE, Bytes, SeriesKind


class Entry(NamedTuple):
    """One message. Its bytes are `payload` and then `bulk`, which is not copied if that can be avoided."""

    t_ns: int
    sequence: int
    payload: bytes
    bulk: Bytes = b""


class BlockFile:
    """An append-only file. If `direct`, it bypasses the page cache, which costs more than the disk does."""

    def __init__(self, descriptor: int, *, direct: bool) -> None:
        self.descriptor = descriptor
        self.size = 0
        self._staging = memoryview(mmap.mmap(-1, PAGE))
        self._direct = direct and self._set_direct(True)

    def append(self, head: bytes, bulk: Bytes = b"", tail: bytes = b"") -> None:
        """For a direct file, the parts together must be whole pages."""
        parts = self._aligned(head, bulk, tail) if self._direct else [head, bulk, tail]
        size, wanted = self.size, self.size + sum(map(len, parts))
        size += os.pwritev(self.descriptor, parts, size)
        while size < wanted:  # A short write hides its reason; the next one raises it.
            size += os.pwrite(self.descriptor, b"".join(parts)[size - self.size :], size)
        self.size = size

    def cut(self, size: int) -> None:
        os.ftruncate(self.descriptor, size)
        self.size = size

    def end_direct(self) -> None:
        self._direct = self._direct and not self._set_direct(False)

    def _set_direct(self, on: bool) -> bool:
        with suppress(OSError):  # Not every file system offers it.
            fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_DIRECT if on else 0)
            return True
        return False

    def _aligned(self, head: bytes, bulk: Bytes, tail: bytes) -> list[Bytes]:
        """The same bytes in page-aligned memory. Pixels in a ring's slot already are."""
        bulk = memoryview(bulk)
        in_place = len(head) % PAGE == 0 and np.frombuffer(bulk, np.uint8).ctypes.data % PAGE == 0
        kept = len(bulk) // PAGE * PAGE if in_place else 0
        needed = len(head) + len(bulk) - kept + len(tail)
        if needed > len(self._staging):
            self._staging = memoryview(mmap.mmap(-1, 2 * needed, mmap.MAP_PRIVATE))
        end = 0
        for part in (head, bulk[kept:], tail):
            self._staging[end : end + len(part)] = part
            end += len(part)
        if not kept:
            return [self._staging[:end]]
        return [self._staging[: len(head)], bulk[:kept], self._staging[len(head) : end]]


class SegmentWriter:
    def __init__(self, path: Path, kind: SeriesKind, topics: Sequence[str]) -> None:
        self._kind = kind
        self._channels = [Channel(number, topic, "msgpack", {}, 0) for number, topic in enumerate(topics)]
        self._chunks: list[ChunkIndex] = []
        self._counts: Counter[int] = Counter()
        self._compressor = zstandard.ZstdCompressor(1)
        self._file = BlockFile(create_file(path), direct=kind.alignment == PAGE)
        opening = layout.MAGIC + _serialise(Header("", "gazerig"), *self._channels)
        opening += layout.private_record(b"", len(opening), kind.alignment)
        try:
            self._file.append(opening)
            sync_folder(path.parent)
        except OSError:
            os.close(self._file.descriptor)
            raise
        self._crc = crc32(opening)

    @property
    def size(self) -> int:
        return self._file.size

    @property
    def chunks(self) -> int:
        return len(self._chunks)

    def append(
        self, channel: int, entries: Sequence[Entry], valid: Callable[[], bool] = lambda: True
    ) -> bool:
        """Write one block, unless `valid` says that its last entry's borrowed bytes changed meanwhile."""
        kind, start = self._kind, self._file.size
        records, bulk, index = _records(channel, entries)
        size, crc = len(records) + len(bulk), crc32(bulk, crc32(records))
        if not valid():  # From here on the checksum is of good pixels, so a crash cannot leave torn ones.
            return False
        if kind.compression:
            records, bulk = self._compressor.compress(records + bulk), b""
        stored = len(records) + len(bulk)
        first_ns, last_ns = min(entry.t_ns for entry in entries), max(entry.t_ns for entry in entries)
        length = kind.chunk_head_bytes + stored
        lead = layout.private_record(layout.SYNC, length - len(bulk), kind.alignment if bulk else 1)
        fields = (length - layout.RECORD.size, first_ns, last_ns, size, crc, len(kind.compression))
        head = lead + layout.CHUNK.pack(Opcode.CHUNK, *fields) + kind.compression + layout.SIZE.pack(stored)
        tail = index + layout.private_record(b"", len(lead) + length + len(index), kind.alignment)
        self._file.append(head + records, bulk, tail)
        if not valid():
            self._file.cut(start)
            return False
        stored_crc = crc32(records) if kind.compression else crc
        self._crc = crc32(tail, crc32_combine(crc32(head, self._crc), stored_crc, stored))
        self._counts[channel] += len(entries)
        self._chunks.append(
            ChunkIndex(
                chunk_start_offset=start + len(lead),
                chunk_length=length,
                message_start_time=first_ns,
                message_end_time=last_ns,
                message_index_offsets={channel: start + len(lead) + length},
                message_index_length=len(index),
                compression=kind.compression.decode(),
                compressed_size=stored,
                uncompressed_size=size,
            )
        )
        return True

    def sync(self) -> None:
        os.fdatasync(self._file.descriptor)

    def close(self) -> None:
        try:
            self._file.cut(self._file.size)  # A write that failed may have left part of a block.
            self._file.end_direct()
            self._file.append(layout.DATA_END.pack(Opcode.DATA_END, layout.CRC.size, self._crc))
            summary = _serialise(*self._channels, self._statistics(), *self._chunks)
            length = layout.FOOTER.size - layout.RECORD.size + layout.CRC.size
            summary += layout.FOOTER.pack(Opcode.FOOTER, length, self._file.size, 0)
            self.sync()  # A footer vouches for the data, so it must not reach the disk first.
            self._file.append(summary + layout.CRC.pack(crc32(summary)) + layout.MAGIC)
            self.sync()
        finally:
            os.close(self._file.descriptor)

    def _statistics(self) -> Statistics:
        return Statistics(
            message_count=self._counts.total(),
            channel_message_counts=self._counts,
            channel_count=len(self._channels),
            chunk_count=len(self._chunks),
            message_start_time=min((chunk.message_start_time for chunk in self._chunks), default=0),
            message_end_time=max((chunk.message_end_time for chunk in self._chunks), default=0),
            attachment_count=0,
            metadata_count=0,
            schema_count=0,
        )


def _records(channel: int, entries: Sequence[Entry]) -> tuple[bytes, Bytes, bytes]:
    """A chunk's contents less the last entry's bulk, that bulk, and the chunk's message index."""
    parts: list[Bytes] = []
    places, offset = [], 0
    for t_ns, sequence, payload, bulk in entries:
        size = layout.MESSAGE.size + len(payload) + len(bulk)
        length = size - layout.RECORD.size
        parts += layout.MESSAGE.pack(Opcode.MESSAGE, length, channel, sequence, t_ns, t_ns), payload, bulk
        places.append(layout.INDEX_ENTRY.pack(t_ns, offset))
        offset += size
    listed = b"".join(places)
    length = layout.MESSAGE_INDEX.size - layout.RECORD.size + len(listed)
    index = layout.MESSAGE_INDEX.pack(Opcode.MESSAGE_INDEX, length, channel, len(listed)) + listed
    return b"".join(parts[:-1]), parts[-1], index


def _serialise(*records: McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]
