"""An open multi-camera eye tracker: `connect` to a running rig, or `open` a recording."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gazerig.clocks import to_ns
from gazerig_protocol.errors import FrameGone, GazerigError, NoAnswer, Refused

if TYPE_CHECKING:
    from gazerig.client import Connection
    from gazerig_dataset import Recording
    from gazerig_protocol.messages.gaze import Calibration

__all__ = [
    "CalibrationRefused",
    "FrameGone",
    "GazerigError",
    "NoAnswer",
    "Refused",
    "connect",
    "open",
    "to_ns",
]


class CalibrationRefused(Refused):
    """The subject did not calibrate well enough, and nothing has changed."""

    def __init__(self, result: "Calibration") -> None:
        super().__init__(f"The calibration failed. {result.detail}")
        self.result = result


def connect(
    *,
    key: str | os.PathLike[str] | None = None,
    mouse: bool | Callable[[], Sequence[float] | None] = False,
    config: str | os.PathLike[str] | None = None,
) -> "Connection":
    """The rig on this host, which need not be running yet; or, with a key file, one on another host.

    With `mouse` there is no rig. The pointer, or a function that gives a pixel, stands in for gaze on the
    screens of the rig file `config`.
    """
    if (key and mouse) or (config and not mouse):
        raise GazerigError("`config` goes only with `mouse`, and `key` only without it. Leave it out.")
    if mouse:
        from gazerig.desk import DeskConnection

        return DeskConnection(None if mouse is True else mouse, Path(config) if config else None)
    from gazerig.client import Connection
    from gazerig_protocol.remote import Remote
    from gazerig_protocol.runtime import Runtime

    return Connection(Runtime.find() if key is None else Remote(Path(key)))


def open(folder: str | os.PathLike[str]) -> "Recording":
    """A recording, whole or cut short by a crash."""
    from gazerig_dataset import Recording

    return Recording(Path(folder))
