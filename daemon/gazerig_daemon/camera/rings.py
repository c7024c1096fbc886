"""The sizes and lifetimes of this daemon's frame rings."""

import math
import os
from contextlib import suppress
from pathlib import Path

from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import FOLDER, require_space

_MIN_SLOTS = 4


def slots_for(rig: Rig, rate_hz: float) -> int:
    return max(_MIN_SLOTS, math.ceil(rig.acquisition.ring_s * rate_hz))


def require_room(rig: Rig, rate_hz: float) -> None:
    require_space(slots_for(rig, rate_hz) * sum(math.prod(camera.size_px) for camera in rig.cameras))


def remove_orphans() -> None:
    """Remove this process's rings, and any that a killed daemon left behind."""
    for path in FOLDER.glob("gazerig-*-*-*"):
        pid = path.name.split("-")[1]
        if pid.isdecimal() and (int(pid) == os.getpid() or not _alive(pid)):
            with suppress(OSError):  # Another user's.
                path.unlink()


def _alive(pid: str) -> bool:
    try:
        return Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
