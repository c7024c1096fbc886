"""Check every byte of a recording, and that nothing is missing from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gazerig_dataset.accounts import OUR_STAGES, Account, account_all
from gazerig_dataset.errors import Damaged
from gazerig_dataset.layout import FRAMES, MESSAGES
from gazerig_dataset.manifest import MANIFEST_FILE, Ending, frames_topic
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.recording import Recording
from gazerig_dataset.segment_reader import Chunk, Segment
from gazerig_dataset.writer import log_time
from gazerig_protocol.messages.acquisition import Bundle


@dataclass(frozen=True)
class Verdict:
    accounts: dict[str, Account]
    faults: list[str]

    @property
    def bundles(self) -> int:
        return self.accounts["bundle"].stored

    @property
    def lost(self) -> int:
        return self.accounts["bundle"].lost.total()

    @property
    def incomplete(self) -> int:
        return self.accounts["frames"].incomplete

    @property
    def whole(self) -> bool:
        """It was closed, is undamaged, and holds all that was published. Devices' own losses do not count."""
        return not self.faults and not any(
            a.lost[stage] for a in self.accounts.values() for stage in OUR_STAGES
        )

    def as_dict(self) -> dict[str, Any]:
        streams = {name: {"stored": a.stored, "lost": dict(a.lost)} for name, a in self.accounts.items()}
        totals = {"bundles": self.bundles, "lost": self.lost, "pulses": self.bundles + self.lost}
        return {
            "whole": self.whole,
            **totals,
            "incomplete": self.incomplete,
            "streams": streams,
            "faults": self.faults,
        }


def verify(recording: Recording, progress: Progress = silent) -> Verdict:
    damaged: list[Chunk] = []
    faults = list(ending_faults(recording))
    segments = [*recording.message_shelf.segments.values(), *recording.frame_shelf.segments.values()]
    for segment in tracked(segments, "Checking segments", len(segments), progress):
        faults += _segment_faults(segment, recording, damaged)
    topics = dict(enumerate(recording.manifest.topics))
    spoiled = {(topics.get(chunk.channel), chunk.start_ns) for chunk in damaged}

    def has_frame(bundle: Bundle, camera: str) -> bool:
        sound = (frames_topic(camera), log_time(bundle.t_ns)) not in spoiled
        return sound and recording.pictures.written(bundle, camera)

    return Verdict(account_all(recording, has_frame, progress), faults)


def ending_faults(recording: Recording) -> Iterator[str]:
    """What can be told without reading the data: how the recording ended, and which files are gone."""
    ending = next(recording.messages(Ending), None)
    if ending is None:
        yield "The recording was not closed: it is still running or was cut short. What it holds can be read."
    elif ending.failure:
        yield f"The recording ended early. {ending.failure}"
    expected = [(MESSAGES, recording.message_shelf, 1), (FRAMES, recording.frame_shelf, 0)]
    for kind, shelf, at_least in expected:
        count = ending.frame_segments if ending and kind is FRAMES else at_least
        for number in range(max(count, max(shelf.segments, default=0))):
            if number not in shelf.segments:
                yield f"{kind.path(recording.folder, number).name} is missing."
    copy = recording.folder / MANIFEST_FILE
    if not copy.is_file() or copy.read_bytes() != recording.manifest.as_json():
        yield f"{MANIFEST_FILE} is missing or has changed. The copy inside the segments is used."


def _segment_faults(segment: Segment, recording: Recording, damaged: list[Chunk]) -> list[str]:
    index, name, faults = segment.index(), segment.path.name, []
    if index.summary_at is not None and segment.sound_throughout(index.summary_at):
        return []
    for row in index.chunks.tolist():
        chunk = Chunk(segment, *row)
        try:
            chunk.read()
        except Damaged:
            damaged.append(chunk)
            topic = dict(enumerate(recording.manifest.topics)).get(chunk.channel, "an unknown topic")
            faults.append(
                f"{name}: the chunk in bytes {chunk.offset} to {chunk.offset + chunk.chunk_bytes} "
                f"is damaged. It held {chunk.messages} of {topic}, "
                f"from t_ns {chunk.start_ns} to {chunk.end_ns}."
            )
    faults += [f"{name}: bytes {start} to {end} hold no readable chunk." for start, end in index.unreadable]
    if index.summary_at is None:
        faults.append(f"{name} has no sound summary, so it was read block by block.")
    return faults or [f"{name} is damaged outside its messages, in an index or padding. No data is lost."]
