"""Each named subject's latest accepted calibration, and the checks made of it, kept for their next visit."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from gazerig_dataset.access import replacing
from gazerig_inference.rig_changes import differences
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.gaze import Calibration
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.runtime import user_data_folder

VERSION = 1


class _File(msgspec.Struct):
    version: int
    rig: dict[str, Any]
    calibrations: list[Calibration]


def default_folder() -> Path:
    """systemd's state folder for a service, else the user's own."""
    if state := os.environ.get("STATE_DIRECTORY"):
        return Path(state.split(":")[0], "calibrations")
    return user_data_folder() / "calibrations"


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, rig: str, model: str, subject: str) -> Path:
        name = quote(subject, safe="")
        if len(name) > 100:
            name = f"{name[:60]}-{sha256(subject.encode()).hexdigest()[:32]}"
        return self._folder / f"{rig}.{model}.{name}.json"

    def save(self, rig: Rig, calibrations: Iterable[Calibration]) -> None:
        content = _File(VERSION, rig.model_dump(mode="json"), list(calibrations))
        first = content.calibrations[0]
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(self.path(rig.name, first.model, first.subject)) as file:
            file.write(msgspec.json.format(msgspec.json.encode(content)))

    def load(self, rig: Rig, model: str, subject: str) -> Calibration:
        if not subject:
            raise Refused(
                "Calibrations are saved by subject, and none is named. Run `gazerig control subject`."
            )
        path = self.path(rig.name, model, subject)
        try:
            content = msgspec.json.decode(path.read_bytes(), type=_File)
        except FileNotFoundError:
            raise Refused(f"No {model} calibration of this subject is saved as {path}. Calibrate.") from None
        except (OSError, msgspec.DecodeError) as error:
            raise Refused(f"{path} cannot be read: {error}. Calibrate again.") from None
        if content.version != VERSION or not content.calibrations:
            raise Refused(f"{path} holds no calibration of version {VERSION}. Calibrate again.")
        if parts := differences(parse_rig(content.rig, str(path)), rig):
            raise Refused(
                f"The rig's {' and '.join(parts)} have changed since {path} was saved. Calibrate again."
            )
        return content.calibrations[0]
