"""A folder of captures: `drawn.yaml`, and for each capture a numbered folder of PNGs and `capture.json`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import cv2
import msgspec

from gazerig_dataset.images import read_image
from gazerig_inference.geometry.views import View, find_view
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import dump_rig, load_rig
from gazerig_protocol.ring import Image

MOST_CAPTURES = 600  # The adjustment solves for six numbers a capture, all at once.
_NOTE = "capture.json"


class _Note(msgspec.Struct):
    version: Literal[1]
    leds: tuple[int, ...]


class CaptureFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rig_path = path / "drawn.yaml"

    def begin(self, rig: Rig) -> None:
        """Start a folder, or carry on with one of the same cameras and screens."""
        if self._rig_path.exists():
            if _parts(self.drawn_rig()) != _parts(rig):
                raise GazerigError(f"{self.path} holds captures of another rig. Name a new folder.")
            return
        with _writing(self.path):
            self.path.mkdir(mode=0o750, parents=True, exist_ok=True)  # Whoever holds the board is in them.
            self._rig_path.write_text(dump_rig(rig))

    def drawn_rig(self) -> Rig:
        if not self._rig_path.exists():
            raise GazerigError(f"{self.path} holds no captures. Make them with `gazerig geometry capture`.")
        return load_rig(self._rig_path)

    def add(self, frames: Mapping[str, Image], leds: tuple[int, ...]) -> None:
        numbers = [int(folder.name) for folder in self.path.iterdir() if folder.name.isdecimal()]
        folder = self.path / f"{max(numbers, default=0) + 1:04}"
        with _writing(folder):
            folder.mkdir(mode=0o750)
            for camera, frame in frames.items():
                (folder / f"{camera}.png").write_bytes(cv2.imencode(".png", frame)[1].tobytes())
            # Last, and whole or not at all: a folder without it was cut short, and is passed over.
            (folder / "note.part").write_bytes(msgspec.json.encode(_Note(1, leds)))
            (folder / "note.part").rename(folder / _NOTE)

    def read(self, rig: Rig) -> Iterator[list[View]]:
        notes = sorted(self.path.glob(f"*/{_NOTE}"))
        if len(notes) > MOST_CAPTURES:
            raise GazerigError(f"{self.path} holds over {MOST_CAPTURES} captures. Move some elsewhere.")
        for path in notes:
            try:
                leds = msgspec.json.decode(path.read_bytes(), type=_Note).leds
            except (OSError, msgspec.DecodeError) as error:
                raise GazerigError(f"Cannot read {path}: {error}. Remove that capture's folder.") from None
            yield [view for view in _views(rig, path.parent, leds) if view]


def _views(rig: Rig, folder: Path, leds: tuple[int, ...]) -> Iterator[View | None]:
    for camera in rig.cameras:
        if (path := folder / f"{camera.name}.png").exists():
            frame = read_image(path)
            if frame.shape[::-1] != camera.size_px:
                raise GazerigError(
                    f"{path} is {frame.shape[1]} x {frame.shape[0]}, but its camera has "
                    f"{camera.size_px[0]} x {camera.size_px[1]}. Use the rig file that it was captured with."
                )
            yield find_view(rig, camera.name, frame, leds)


def _parts(rig: Rig) -> object:
    return [(c.name, c.serial, c.roi) for c in rig.cameras], [screen.name for screen in rig.screens]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GazerigError(
            f"Cannot write {path}: {error.strerror}. Mend that; earlier captures are kept."
        ) from None
