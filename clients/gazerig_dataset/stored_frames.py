"""The frames of a recording's bundles, read when they are first used."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gazerig_dataset.errors import Damaged
from gazerig_dataset.manifest import Manifest, frames_topic
from gazerig_dataset.pictures import Box, Picture, read_picture
from gazerig_dataset.pool import ahead
from gazerig_dataset.segment_reader import Chunk
from gazerig_dataset.shelf import Shelf
from gazerig_dataset.writer import log_time
from gazerig_protocol.frames import FrameBundle
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import Image

log = logging.getLogger(__name__)

_WORTH_A_THREAD_PX = 1 << 18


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
        key, held = _key(bundle), self._latest.get(camera, {})
        if key not in held:
            for chunk in self._chunks(bundle, camera):
                self._latest[camera] = held = {(t_ns, pulse): data for t_ns, pulse, data in readable(chunk)}
                if key in held:
                    break
            else:
                return None
        return read_picture(held[key])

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
        self.used: list[str] = []  #: The cameras whose frames the caller has asked for.

    def __getitem__(self, camera: str) -> Image:
        self.decode(camera)
        if camera not in self._images:
            raise KeyError(f"This bundle has frames from {list(self)}, not {camera!r}. See bundle.absent.")
        if camera not in self.used:
            self.used.append(camera)
        return self._images[camera]

    def decode(self, camera: str) -> None:
        if camera not in self._images and (picture := self.picture(camera)):
            self._images[camera] = picture.image()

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


def read_ahead(bundles: Iterator[StoredBundle]) -> Iterator[StoredBundle]:
    """While the caller uses large frames, decode the same cameras' next ones on the other cores."""

    def large_and_used(bundle: StoredBundle) -> list[str]:
        sizes = ((camera, bundle.header.frames[camera]) for camera in bundle.frames.used)
        return [camera for camera, frame in sizes if frame.width * frame.height >= _WORTH_A_THREAD_PX]

    def decoded(bundle: StoredBundle) -> StoredBundle:
        for camera in wanted:
            bundle.frames.decode(camera)
        return bundle

    def while_wanted() -> Iterator[StoredBundle]:
        while wanted and (bundle := next(bundles, None)):
            yield bundle

    for bundle in bundles:
        yield bundle
        if wanted := large_and_used(bundle):
            for prepared in ahead(decoded, while_wanted()):
                yield prepared
                wanted = large_and_used(prepared)
