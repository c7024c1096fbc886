"""Before a recording starts: is the disk fast enough, and how long will it last?"""

import mmap
import os
import tempfile
import time
from pathlib import Path

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.room import minutes_left, nearest_existing
from gazerig_dataset.segment_writer import BlockFile
from gazerig_dataset.writer import explain

_PROBE_BLOCK_BYTES = 4 << 20
_PROBE_S = 0.5
_PROBE_TRIES = 3
_ANY_DISK_BYTES_S = 5e6


def write_speed(folder: Path, size_bytes: float, limit_s: float = _PROBE_S) -> float:
    """Bytes a second, written and synced as the recorder does it, to a file that has no name."""
    with tempfile.TemporaryFile(dir=folder) as probe, mmap.mmap(-1, _PROBE_BLOCK_BYTES) as block:
        block.write(os.urandom(_PROBE_BLOCK_BYTES))  # Some file systems and drives compress.
        file, began_s = BlockFile(probe.fileno(), direct=True), time.monotonic()
        with memoryview(block) as view:
            while file.size < size_bytes and time.monotonic() < began_s + limit_s:
                file.append(b"", view)
        os.fdatasync(probe.fileno())
        return file.size / (time.monotonic() - began_s)


def check_disk(folder: Path, bytes_s: float, expected_s: float | None, *, speed: bool = True) -> float:
    """The minutes that fit where `folder` will be. Refuses a disk that is too small or too slow."""
    place = nearest_existing(folder)
    try:
        minutes = minutes_left(place, bytes_s)
        if minutes * 60 < (expected_s or 1):
            wanted = f"{expected_s:.0f} s are wanted" if expected_s else "that is too little to begin"
            raise RecordingError(
                f"The disk at {place} has room for {minutes * 60:.0f} s at {bytes_s / 1e6:.0f} MB/s, and "
                f"{wanted}. Free some space, or keep fewer frames (--frames eyes or captures)."
            )
        if speed and bytes_s > _ANY_DISK_BYTES_S:
            _check_speed(place, bytes_s)
    except OSError as error:
        raise RecordingError(explain(error, place)) from None
    return minutes


def _check_speed(place: Path, bytes_s: float) -> None:
    best = 0.0
    for _ in range(_PROBE_TRIES):  # One short probe can be unlucky.
        if (best := max(best, write_speed(place, bytes_s * _PROBE_S))) >= bytes_s:
            return
    raise RecordingError(
        f"The disk at {place} writes {best / 1e6:.0f} MB/s, and the rig gives {bytes_s / 1e6:.0f} MB/s. "
        "Use a faster disk, lower the rate, or keep fewer frames (--frames eyes or captures)."
    )
