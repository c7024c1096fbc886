"""The frames of a recording's bundles, read when they are first used."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gazerig_dataset.errors import Damaged
from gazerig_dataset.manifest import Manifest, frames_topic
from gazerig_dataset.pictures import Box, Picture, read_picture
from gazerig_dataset.segment_reader import Chunk
from gazerig_dataset.shelf import Shelf
from gazerig_dataset.writer import log_time
from gazerig_protocol.frames import FrameBundle
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import Image

log = logging.getLogger(__name__)


def readable(chunk: Chunk) -> list[tuple[int, int, memoryview]]:
    """A chunk's messages, or none and a warning if it is damaged."""
    try:
        return chunk.read()
    except Damaged as damage:
        log.warning("%s It is left out; `gazerig verify` says what it held.", damage)
        return []


class PictureFinder:
    def __init__(self, shelf: Shelf, manifest: Manifest) -> None:
        self._shelf = shelf
        self._channels = {topic: number for number, topic in enumerate(manifest.topics)}
        self._latest: dict[str, dict[tuple[int, int], memoryview]] = {}  # Each camera's last chunk read.

    def find(self, bundle: Bundle, camera: str) -> Picture | None:
        key = _key(bundle)
        if key not in self._latest.get(camera, ()):
            for chunk in self._chunks(bundle, camera):
                self._latest[camera] = {(t_ns, pulse): data for t_ns, pulse, data in readable(chunk)}
                if key in self._latest[camera]:
                    break
            else:
                return None
        return read_picture(self._latest[camera][key])

    def written(self, bundle: Bundle, camera: str) -> bool:
        """Whether the frame reached the disk. A large one is not read, so it may yet prove damaged."""
        if _key(bundle) in self._latest.get(camera, ()):
            return True
        chunks = list(self._chunks(bundle, camera))
        return any(chunk.messages == 1 for chunk in chunks) or self.find(bundle, camera) is not None

    def _chunks(self, bundle: Bundle, camera: str) -> Iterator[Chunk]:
        t_ns = log_time(bundle.t_ns)
        return self._shelf.chunks(self._channels.get(frames_topic(camera), -1), t_ns, t_ns)


def _key(bundle: Bundle) -> tuple[int, int]:
    return log_time(bundle.t_ns), bundle.pulse % 2**32


class StoredFrames(Mapping[str, Image]):
    """Holds the cameras whose frames were kept and are undamaged. The arrays belong to the caller."""

    def __init__(self, bundle: Bundle, finder: PictureFinder) -> None:
        self._cameras = bundle.frames
        self.picture = functools.cache(functools.partial(finder.find, bundle))
        self._images: dict[str, Image] = {}

    def __getitem__(self, camera: str) -> Image:
        if camera not in self._images:
            if not (picture := self.picture(camera)):
                raise KeyError(
                    f"This bundle has frames from {list(self)}, not {camera!r}. See bundle.absent."
                )
            self._images[camera] = picture.image()
        return self._images[camera]

    def __contains__(self, camera: object) -> bool:
        return isinstance(camera, str) and self.picture(camera) is not None

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, self._cameras)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<frames from {list(self)}>"


@dataclass(frozen=True)
class StoredBundle(FrameBundle):
    frames: StoredFrames

    @property
    def absent(self) -> dict[str, Any]:
        """The daemon's reasons, and `not_stored` for a frame that it delivered and the recording lacks."""
        lacking = {camera: "not_stored" for camera in self.header.frames if camera not in self.frames}
        return lacking | self.header.absent

    def regions(self, camera: str) -> tuple[Box, ...]:
        """The parts of a frame that were kept, each as x, y, width and height. The rest reads as black."""
        picture = self.frames.picture(camera)
        return picture.boxes if picture else ()
