"""Each named subject's latest accepted calibration, and the checks made of it, kept for their next visit."""

import os
import tempfile
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import msgspec

from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.gaze import Calibration

VERSION = 1


class _File(msgspec.Struct):
    version: int
    calibrations: list[Calibration]


def default_folder() -> Path:
    """systemd's state folder for a service, else the user's own."""
    if state := os.environ.get("STATE_DIRECTORY"):
        return Path(state.split(":")[0], "calibrations")
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "gazerig", "calibrations")


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, rig: str, model: str, subject: str) -> Path:
        name = quote(subject, safe="")
        if len(name) > 100:
            name = f"{name[:60]}-{sha256(subject.encode()).hexdigest()[:32]}"
        return self._folder / f"{rig}.{model}.{name}.json"

    def save(self, rig: str, calibrations: Iterable[Calibration]) -> None:
        """Readable by this user alone, and never half written."""
        content = _File(VERSION, list(calibrations))
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, suffix=".partial", delete=False) as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(
            self.path(rig, content.calibrations[0].model, content.calibrations[0].subject)
        )

    def load(self, rig: str, model: str, subject: str) -> Calibration:
        if not subject:
            raise Refused("Calibrations are saved by subject, and none is named. Name the subject first.")
        path = self.path(rig, model, subject)
        try:
            content = msgspec.json.decode(path.read_bytes(), type=_File)
        except FileNotFoundError:
            raise Refused(f"No {model} calibration of this subject is saved as {path}. Calibrate.") from None
        except (OSError, msgspec.DecodeError) as error:
            raise Refused(f"{path} cannot be read: {error}. Calibrate again.") from None
        if content.version != VERSION or not content.calibrations:
            raise Refused(f"{path} holds no calibration of version {VERSION}. Calibrate again.")
        return content.calibrations[0]
