"""Read a recording, closed or not, without loading more of it than is asked for."""

import bisect
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from gazerig_dataset.errors import Damaged, RecordingError
from gazerig_dataset.layout import FRAMES, MESSAGES
from gazerig_dataset.manifest import FORMAT_VERSION, MANIFEST_FILE, TOPIC_NAMES, Manifest
from gazerig_dataset.shelf import FOREVER_NS, Shelf
from gazerig_dataset.stored_frames import PictureFinder, StoredBundle, StoredFrames, read_ahead, readable
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.base import Message

if TYPE_CHECKING:
    import pyarrow as pa

    from gazerig_protocol.rig import Rig

Kind = TypeVar("Kind", bound=Message)

_read_bundle = msgspec.msgpack.Decoder(Bundle).decode


def recordings_under(folder: Path) -> list[Path]:
    """The folder itself or those below it, by their segments: an export has a manifest too. No drafts."""
    found = {path.parent for path in folder.rglob(f"{MESSAGES.name}-*.mcap")}
    return sorted(
        path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)
    )


class Recording:
    """A recording's folder. No file stays open, so there is nothing to close."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if not os.access(self.folder, os.R_OK | os.X_OK) and os.path.lexists(self.folder):
            raise RecordingError(f"{self.folder} is not a folder that you can read. Check path and group.")
        self.message_shelf = Shelf(self.folder, MESSAGES)
        self.frame_shelf = Shelf(self.folder, FRAMES)
        self.manifest = self._read_manifest()
        self.pictures = PictureFinder(self.frame_shelf, self.manifest)

    def __repr__(self) -> str:
        return f"<recording {self.folder}: subject {self.manifest.subject!r}, task {self.manifest.task!r}>"

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @functools.cached_property
    def rig(self) -> "Rig":
        from gazerig_protocol.rigfile import parse_rig

        return parse_rig(self.manifest.rig, f"the rig in {self.folder}")

    def messages(self, kind: type[Kind], start_ns: int = 0, end_ns: int = FOREVER_NS) -> Iterator[Kind]:
        """One topic's messages, in the order in which they were published. Both times are included."""
        decode = msgspec.msgpack.Decoder(kind).decode
        for chunk in self.message_shelf.chunks(self._channel(kind), start_ns, end_ns):
            for t_ns, _, payload in readable(chunk):
                if start_ns <= t_ns <= end_ns:
                    yield decode(payload)

    def count(self, kind: type[Message]) -> int:
        """How many messages of a topic were written. This reads only indexes."""
        return sum(chunk.messages for chunk in self.message_shelf.chunks(self._channel(kind)))

    def bundles(
        self, start_ns: int = 0, end_ns: int = FOREVER_NS, *, partial: bool = False
    ) -> Iterator[StoredBundle]:
        """The stored bundles. With `partial`, also those counted as lost because frames of theirs were."""
        start_ns, end_ns = self._checked_ns(start_ns), self._checked_ns(end_ns)
        return read_ahead(
            self._with_frames(header)
            for header in self.messages(Bundle, start_ns, end_ns)
            if partial or all(self.pictures.written(header, camera) for camera in self.frames_due(header))
        )

    def frames_due(self, bundle: Bundle) -> list[str]:
        """The cameras whose frames this recording promised to keep."""
        return list(bundle.frames) if self.manifest.frames in ("full", "eyes") else []

    def bundle(
        self, pulse: int | None = None, *, t_ns: int | None = None, run: str | None = None
    ) -> StoredBundle:
        """The bundle of a pulse, or the one nearest to a time. Name the run if the daemon restarted."""
        if t_ns is not None and pulse is None:
            wanted_ns = self._checked_ns(t_ns)
            if near := self._around(lambda bundle: bundle.t_ns >= wanted_ns):
                return self._with_frames(min(near, key=lambda bundle: abs(bundle.t_ns - wanted_ns)))
            raise RecordingError(f"{self.folder} holds no bundles. Run `gazerig verify` on it.")
        if pulse is None or t_ns is not None:
            raise TypeError("Give either a pulse or t_ns.")
        pulse, order = int(pulse), {name: number for number, name in enumerate(self.runs)}
        found = [
            bundle
            for name in (order if run is None else order.keys() & {run})
            for wanted in [(order[name], pulse)]
            for bundle in self._around(lambda b: (order.get(b.run, 0), b.pulse) >= wanted)  # noqa: B023
            if (bundle.run, bundle.pulse) == (name, pulse)
        ]
        if len(found) > 1:
            raise RecordingError(f"The daemon restarted, so pulse {pulse} recurs. Give a run: {self.runs}.")
        if not found:
            raise RecordingError(f"{self.folder} holds no pulse {pulse}. Its `samples` table lists them all.")
        return self._with_frames(found[0])

    @functools.cached_property
    def runs(self) -> list[str]:
        """The lives of the daemon that the recording spans. Pulses count from 0 in each."""
        runs: list[str] = []
        while new := [b.run for b in self._around(lambda b: b.run not in runs) if b.run not in runs]:
            runs.append(new[0])
        return runs

    @functools.cached_property
    def first_ns(self) -> int:
        """The first bundle's time: the zero of `time_s` in tables and exports."""
        return next((bundle.t_ns for bundle in self.messages(Bundle)), self.manifest.start_ns)

    def table(self, name: str, start_ns: int = 0, end_ns: int = FOREVER_NS) -> "pa.Table":
        """An Arrow table; `.to_pandas()` makes it a data frame. `tables.TABLES` has the names."""
        from gazerig_dataset.tables import read_table

        return read_table(self, name, self._checked_ns(start_ns), self._checked_ns(end_ns)).read_all()

    @functools.cached_property
    def gaze(self) -> "pa.Table":
        return self.table("gaze")

    @functools.cached_property
    def pose(self) -> "pa.Table":
        return self.table("pose")

    @functools.cached_property
    def events(self) -> "pa.Table":
        return self.table("events")

    @functools.cached_property
    def markers(self) -> "pa.Table":
        return self.table("markers")

    def _checked_ns(self, t_ns: int) -> int:
        """Seconds would select the wrong data without a word."""
        if 0 < float(t_ns) < self.manifest.start_ns / 100:
            raise RecordingError(
                f"{t_ns} is no `t_ns` of this recording, which begins at {self.first_ns}. "
                "For seconds from there, give first_ns + round(1e9 * seconds)."
            )
        return int(t_ns)

    def _with_frames(self, header: Bundle) -> StoredBundle:
        return StoredBundle(header, StoredFrames(header, self.pictures))

    def _channel(self, kind: type[Message]) -> int:
        topic = TOPIC_NAMES[kind]
        return self.manifest.topics.index(topic) if topic in self.manifest.topics else -1

    def _around(self, reached: Callable[[Bundle], bool]) -> list[Bundle]:
        """The bundles on either side of the place where `reached` begins to hold, found by bisection."""
        shelf, channel = self.message_shelf, self._channel(Bundle)
        count = shelf.count(channel)

        def first_readable(numbers: range) -> list[memoryview]:
            chunks = (readable(shelf.chunk(channel, number)) for number in numbers)
            return [payload for _, _, payload in next(filter(None, chunks), [])]

        def chunk_reaches(number: int) -> bool:
            return all(reached(_read_bundle(last)) for last in first_readable(range(number, count))[-1:])

        place = bisect.bisect_left(range(count), True, key=chunk_reaches)
        payloads = first_readable(range(place - 1, -1, -1))[-1:] + first_readable(range(place, count))
        return list(map(_read_bundle, payloads))

    def _read_manifest(self) -> Manifest:
        for fields in self._manifest_copies():
            if not isinstance(fields, dict) or "format" not in fields:
                continue
            if fields["format"] != FORMAT_VERSION:
                raise RecordingError(
                    f"{self.folder} has recording format {fields['format']!r:.20}, and this gazerig reads "
                    f"format {FORMAT_VERSION}. Use the release that made it, or a newer one."
                )
            with suppress(msgspec.ValidationError):
                return msgspec.convert(fields, Manifest)
        raise RecordingError(f"{self.folder} is not a recording. Name the folder that holds {MANIFEST_FILE}.")

    def _manifest_copies(self) -> Iterator[Any]:
        """Each segment begins with a checksummed copy, which we trust before the one that people can edit."""
        for segment in itertools.chain(
            self.message_shelf.segments.values(), self.frame_shelf.segments.values()
        ):
            with suppress(Damaged):
                if (chunk := segment.first_chunk()) and chunk.channel == 0:
                    yield msgspec.msgpack.decode(chunk.read()[0][2])
        with suppress(OSError, ValueError):
            yield msgspec.json.decode((self.folder / MANIFEST_FILE).read_bytes())
