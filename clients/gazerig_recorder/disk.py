"""Before a recording starts: is the disk fast enough, and how long will it last?"""

import mmap
import os
import shutil
import tempfile
import time
from pathlib import Path

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.layout import FRAMES
from gazerig_dataset.segment_writer import BlockFile
from gazerig_dataset.writer import RESERVE_BYTES, explain
from gazerig_protocol.messages.recording import FrameMode
from gazerig_protocol.rig import Rig

_MESSAGE_BYTES_PER_PULSE = 2000  # With gaze and the IMU's samples.
_EYES_SHARE = 0.06  # Of a frame.
_PROBE_BLOCK_BYTES = 4 << 20
_PROBE_S = 0.5
_PROBE_TRIES = 3
_ANY_DISK_BYTES_S = 5e6


def bytes_per_second(rig: Rig, rate_hz: float, mode: FrameMode) -> float:
    """What a mode writes with no compression, which is never certain. Captures count as one a second."""
    bundle_bytes = sum(camera.size_px[0] * camera.size_px[1] for camera in rig.cameras)
    bundles_per_s = {"full": rate_hz, "eyes": 1 + _EYES_SHARE * rate_hz, "captures": 1, "none": 0}[mode]
    return bundle_bytes * bundles_per_s + _MESSAGE_BYTES_PER_PULSE * rate_hz


def minutes_left(folder: Path, bytes_s: float) -> float:
    return max(0, shutil.disk_usage(folder).free - RESERVE_BYTES[FRAMES]) / bytes_s / 60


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
    place = next(path for path in (folder, *folder.absolute().parents) if path.exists())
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
