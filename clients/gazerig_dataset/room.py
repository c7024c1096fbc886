"""How fast a recording grows, and how long a disk will last."""

import shutil
from pathlib import Path

from gazerig_dataset.layout import FRAMES
from gazerig_dataset.writer import RESERVE_BYTES
from gazerig_protocol.messages.recording import FrameMode
from gazerig_protocol.rig import Rig

_MESSAGE_BYTES_PER_PULSE = 2000  # With gaze and the IMU's samples.
_EYES_SHARE = 0.06  # Of a frame.


def bytes_per_second(rig: Rig, rate_hz: float, mode: FrameMode) -> float:
    """What a mode writes with no compression, which is never certain. Captures count as one a second."""
    bundle_bytes = sum(camera.size_px[0] * camera.size_px[1] for camera in rig.cameras)
    bundles_per_s = {"full": rate_hz, "eyes": 1 + _EYES_SHARE * rate_hz, "captures": 1, "none": 0}[mode]
    return bundle_bytes * bundles_per_s + _MESSAGE_BYTES_PER_PULSE * rate_hz


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def minutes_left(folder: Path, bytes_s: float) -> float:
    """The folder need not exist yet."""
    return max(0, shutil.disk_usage(nearest_existing(folder)).free - RESERVE_BYTES[FRAMES]) / bytes_s / 60
