"""Decide which trigger pulse exposed each of one camera's frames.

Counting frames cannot: a missed trigger leaves no gap in the camera's ids. Nor can arrival times, which
lag by more than a period. So while a camera is unidentified the box lengthens its intervals at random,
and the camera is identified when exactly one stretch of the train has the rhythm of its timestamps.
From then on its clock is tracked against the box's, and a frame that fits no pulse is dropped: a wrong
match is worse than a missing frame.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from msgspec.structs import replace

from gazerig_protocol.messages.acquisition import Absence, Frame

STRETCH_NS = (200_000, 1_200_000)  #: The range of what the box adds to an interval, to be recognised by.

_WITNESSES = 10  # Frames that must share a rhythm with the train.
_MIN_STRETCHES = 5  # Among their intervals.
_RHYTHM_TOLERANCE_NS = 60_000
_MAX_SKEW = 0.012
_ON_TIME_NS = 40_000
_MAX_OFF_NS = 1_000_000  # A camera that fires on the falling edge is one trigger width late.
_RESYNC_NS = 3_000_000_000  # Lag that lasts this long is drift.
_MAX_COAST_NS = 5_000_000_000
_RATE_BASELINE_NS = 2_000_000_000
_MAX_STRIKES = 8
_STAMP_WRAP_NS = 128_000_000_000  # A Grasshopper3 sometimes adds its counter's whole period.
_HISTORY = 1024  # Pulses: longer than a camera's buffers can delay a frame.


@dataclass(slots=True)
class Pulse:
    box_ns: int
    t_ns: int  #: Of the trigger, on the host's clock as fitted when it was reported.
    ticks: int
    leds: int
    reported: bool = True
    frames: dict[str, Frame] = field(default_factory=dict)
    absent: dict[str, Absence] = field(default_factory=dict)


class Train:
    """The recent pulses of one unbroken train, by index."""

    def __init__(self) -> None:
        self.pulses: dict[int, Pulse] = {}
        self.end = 0

    def append(self, pulse: Pulse) -> None:
        self.pulses[self.end] = pulse
        self.pulses.pop(self.end - _HISTORY, None)
        self.end += 1


class Matcher:
    """Files one camera's frames, or the reasons that they are absent, under the train's pulses."""

    def __init__(self, name: str, train: Train) -> None:
        self.identified = False
        self.waiting: deque[tuple[Frame, bool]] = deque(maxlen=_HISTORY)
        self._name = name
        self._train = train
        self._tried_at = -1
        self._next = 0  # The first pulse that this camera has not accounted for.
        self._last_id: int | None = None
        self._strikes = 0
        # Instants on both clocks: the last punctual frame, and the start of the rate's baseline.
        self._camera_ns = self._box_ns = self._arrival_ns = 0
        self._base_camera_ns = self._base_box_ns = 0
        self._rate = 1.0

    def add(self, frame: Frame, whole: bool) -> None:
        self.waiting.append((frame, whole))
        self.match()

    def match(self) -> None:
        """Place the waiting frames. One that has outrun the box's reports goes on waiting."""
        if not self.identified:
            self._identify()
        waiting = self.waiting
        while self.identified and waiting and self._place(*waiting[0]):
            waiting.popleft()

    def _place(self, frame: Frame, whole: bool) -> bool:
        since_ns = frame.camera_ns - self._camera_ns
        excess_ns = since_ns - (frame.arrival_ns - self._arrival_ns)
        if abs(excess_ns) > _STAMP_WRAP_NS // 2:
            since_ns -= round(excess_ns / _STAMP_WRAP_NS) * _STAMP_WRAP_NS
        if not 0 < since_ns < _MAX_COAST_NS:
            return self._strike()
        box_ns = self._box_ns + round(since_ns * self._rate)
        pulses = self._train.pulses
        index = first = max(self._next, self._train.end - _HISTORY)
        while (pulse := pulses.get(index)) and pulse.box_ns < box_ns - _MAX_OFF_NS:
            index += 1
        if pulse is None:
            newest = pulses[self._train.end - 1]
            return self._strike() if newest.t_ns > frame.arrival_ns else False
        late_ns = box_ns - pulse.box_ns
        if late_ns < -_MAX_OFF_NS or pulse.t_ns > frame.arrival_ns + _MAX_OFF_NS:
            return self._strike()
        if index > first:
            self._explain_gap(range(first, index), frame.frame_id)
        if pulse.reported and (late_ns < _ON_TIME_NS or since_ns > _RESYNC_NS):
            self._anchor(self._camera_ns + since_ns, pulse.box_ns, frame.arrival_ns)
        elif late_ns >= _ON_TIME_NS:
            frame = replace(frame, late_ns=late_ns)
        if whole:
            pulse.frames[self._name] = frame
        else:
            pulse.absent[self._name] = "incomplete"
        self._next, self._last_id, self._strikes = index + 1, frame.frame_id, 0
        return True

    def _strike(self) -> bool:
        self._strikes += 1
        self.identified = self._strikes < _MAX_STRIKES
        return True

    def _explain_gap(self, skipped: range, frame_id: int) -> None:
        """The camera counts the frames that it exposes, so its ids tell a lost frame from a missed one."""
        exposed = 0 if self._last_id is None else (frame_id - self._last_id - 1) % 2**32
        for order, index in enumerate(skipped):
            self._train.pulses[index].absent[self._name] = (
                "bad_stamp"
                if order < self._strikes
                else "lost_in_transfer"
                if order < exposed
                else "missed_trigger"
            )

    def _anchor(self, camera_ns: int, box_ns: int, arrival_ns: int) -> None:
        self._camera_ns, self._box_ns, self._arrival_ns = camera_ns, box_ns, arrival_ns
        if camera_ns - self._base_camera_ns > _RATE_BASELINE_NS:
            self._rate = (box_ns - self._base_box_ns) / (camera_ns - self._base_camera_ns)
            self._base_camera_ns, self._base_box_ns = camera_ns, box_ns

    def _identify(self) -> None:
        train = self._train
        if train.end == self._tried_at or len(self.waiting) < _WITNESSES or not train.end:
            return
        # Only frames that arrived before the newest reported pulse are sure to have theirs in the train.
        newest_ns = train.pulses[train.end - 1].t_ns
        ready = sum(frame.arrival_ns < newest_ns for frame, _ in self.waiting)
        for _ in range(ready - _WITNESSES):
            self.waiting.popleft()
        if ready < _WITNESSES:
            return
        self._tried_at = train.end
        witnesses = [frame for frame, _ in islice(self.waiting, _WITNESSES)]
        first = witnesses[0]
        found = _find_rhythm(
            [frame.camera_ns - first.camera_ns for frame in witnesses],
            [pulse.box_ns for pulse in train.pulses.values()],
        )
        if found:
            position, self._rate = found
            self._next = train.end - len(train.pulses) + position
            # A nanosecond early, so that the first witness is placed like any other frame.
            self._base_camera_ns, self._base_box_ns = first.camera_ns, train.pulses[self._next].box_ns
            self._anchor(first.camera_ns - 1, self._base_box_ns - 1, first.arrival_ns)
            self.identified, self._last_id, self._strikes = True, None, 0


def _find_rhythm(frames_ns: list[int], pulses_ns: list[int]) -> tuple[int, float] | None:
    """The position of the first frame's pulse and the ratio of the clocks, if only one position fits."""
    frames = np.array(frames_ns, float)
    pulses = np.array([box_ns - pulses_ns[0] for box_ns in pulses_ns], float)
    if len(pulses) < len(frames) or np.diff(frames).min() <= 0:
        return None
    nearest = np.searchsorted((pulses[1:] + pulses[:-1]) / 2, pulses[:, None] + frames)
    times = pulses[nearest]
    times -= times.mean(axis=1, keepdims=True)
    frames -= frames.mean()
    rates = times @ frames / (frames @ frames)
    misfit_ns = np.abs(times - rates[:, None] * frames).max(axis=1)
    fitting = np.flatnonzero((misfit_ns < _RHYTHM_TOLERANCE_NS) & (np.abs(rates - 1) < _MAX_SKEW))
    if len(fitting) != 1:
        return None
    position = int(fitting[0])
    intervals_ns = np.diff(times[position]) / np.diff(nearest[position]).clip(1)
    irregular = np.abs(np.diff(intervals_ns)) > 2 * _RHYTHM_TOLERANCE_NS
    return (position, float(rates[position])) if irregular.sum() >= _MIN_STRETCHES else None
