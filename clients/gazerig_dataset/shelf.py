"""Find chunks among a series' segments, in memory that does not grow with the recording."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gazerig_dataset.layout import SeriesKind
from gazerig_dataset.segment_reader import Chunk, Segment

FOREVER_NS = 2**63 - 1
_KEPT_INDEXES = 4


class Shelf:
    def __init__(self, folder: Path, kind: SeriesKind) -> None:
        self.segments = {number: Segment(path, kind) for number, path in kind.find(folder).items()}
        self.index = functools.lru_cache(_KEPT_INDEXES)(Segment.index)

    def chunks(self, channel: int, start_ns: int = 0, end_ns: int = FOREVER_NS) -> Iterator[Chunk]:
        """The channel's chunks that reach into the time from `start_ns` to `end_ns`, in written order."""
        for segment, first_ns, last_ns, _ in self._spans.get(channel, ()):
            if first_ns <= end_ns and start_ns <= last_ns:
                rows = self.index(segment).chunks
                rows = rows[(rows["start_ns"] <= end_ns) & (rows["end_ns"] >= start_ns)]
                for row in rows[rows["channel"] == channel].tolist():
                    yield Chunk(segment, *row)

    def count(self, channel: int) -> int:
        """How many chunks the channel has."""
        return sum(count for *_, count in self._spans.get(channel, ()))

    def chunk(self, channel: int, number: int) -> Chunk:
        for segment, _, _, count in self._spans[channel]:
            if number < count:
                rows = self.index(segment).chunks
                return Chunk(segment, *rows[np.flatnonzero(rows["channel"] == channel)[number]].tolist())
            number -= count
        raise IndexError(number)

    @functools.cached_property
    def _spans(self) -> dict[int, list[tuple[Segment, int, int, int]]]:
        """By channel: the segments that hold it, with its first and last time and its number of chunks."""
        spans: dict[int, list[tuple[Segment, int, int, int]]] = {}
        for segment in self.segments.values():
            rows = self.index(segment).chunks
            for channel in np.flatnonzero(np.bincount(rows["channel"])).tolist():
                own = rows["channel"] == channel
                span = int(rows["start_ns"][own].min()), int(rows["end_ns"][own].max()), int(own.sum())
                spans.setdefault(channel, []).append((segment, *span))
        return spans
