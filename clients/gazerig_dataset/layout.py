"""The bytes of a segment: a standard MCAP file (mcap.dev/spec), laid out so that damage stays local.

Its data is a row of blocks. Each block is a private record that begins with `SYNC`, one checksummed chunk
of one topic's messages, and that chunk's message index. Other readers skip the private record; ours
searches for it to find the next block after damage. It also serves as padding for direct I/O.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAGIC = b"\x89MCAP0\r\n"
PAGE = mmap.PAGESIZE
PRIVATE = 0x80
SYNC = b"\xf9gazerig-block\x00\x9f"
MAX_CHUNK_BYTES = 1 << 29  # Twice the largest frame that a rig file allows.

RECORD = struct.Struct("<BQ")  # opcode, length
CHUNK = struct.Struct("<BQQQQII")  # ... start, end, size, CRC, length of the compression's name
MESSAGE = struct.Struct("<BQHIQQ")  # ... channel, sequence, log time, publish time
MESSAGE_INDEX = struct.Struct("<BQHI")  # ... channel, bytes of entries
INDEX_ENTRY = struct.Struct("<QQ")  # log time, offset in the chunk
DATA_END = struct.Struct("<BQI")  # ... CRC of everything before
FOOTER = struct.Struct("<BQQQ")  # ... summary's offset, no summary offsets; then the summary's CRC
SIZE = struct.Struct("<Q")
CRC = struct.Struct("<I")

Bytes = bytes | memoryview


@dataclass(frozen=True)
class SeriesKind:
    """A recording has two series of segments, so that small messages never queue behind pictures."""

    name: str
    compression: bytes
    alignment: int

    def path(self, folder: Path, number: int) -> Path:
        return folder / f"{self.name}-{number:06}.mcap"

    def find(self, folder: Path) -> dict[int, Path]:
        paths = folder.glob(f"{self.name}-{'[0-9]' * 6}.mcap")
        return dict(sorted((int(path.stem[-6:]), path) for path in paths))

    @property
    def chunk_head_bytes(self) -> int:
        return CHUNK.size + len(self.compression) + SIZE.size

    @property
    def chunk_index(self) -> np.dtype[np.void]:
        """With one channel to a chunk, MCAP's chunk index records have a fixed size: they are an array."""
        return np.dtype(
            [
                ("opcode", "u1"),
                ("record_bytes", "<u8"),
                ("start_ns", "<i8"),
                ("end_ns", "<i8"),
                ("offset", "<i8"),
                ("chunk_bytes", "<i8"),
                ("map_bytes", "<u4"),
                ("channel", "<u2"),
                ("index_offset", "<i8"),
                ("index_bytes", "<i8"),
                ("name_bytes", "<u4"),
                ("compression", "u1", (len(self.compression),)),
                ("stored_bytes", "<i8"),
                ("plain_bytes", "<i8"),
            ]
        )


MESSAGES = SeriesKind("messages", b"zstd", 1)
FRAMES = SeriesKind("frames", b"", PAGE)  # Pictures compress themselves, and go to the disk directly.


def private_record(content: bytes, others_bytes: int, alignment: int) -> bytes:
    """A private record, padded so that it and `others_bytes` together fill whole units of `alignment`."""
    length = len(content) + -(others_bytes + RECORD.size + len(content)) % alignment
    return RECORD.pack(PRIVATE, length) + content.ljust(length, b"\0")
