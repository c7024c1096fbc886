"""An open multi-camera eye tracker: `connect` to a running rig, or `open` a recording."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gazerig_protocol.errors import FrameGone, GazerigError, NoAnswer, Refused

if TYPE_CHECKING:
    from gazerig.client import Connection
    from gazerig_dataset import Recording

__all__ = ["FrameGone", "GazerigError", "NoAnswer", "Refused", "connect", "open"]


def connect(*, key: str | os.PathLike[str] | None = None) -> "Connection":
    """The rig on this host, which need not be running yet; or, with a key file, one on another host."""
    from gazerig.client import Connection

    return Connection(None if key is None else Path(key))


def open(folder: str | os.PathLike[str]) -> "Recording":
    """A recording, whole or cut short by a crash."""
    from gazerig_dataset import Recording

    return Recording(Path(folder))
