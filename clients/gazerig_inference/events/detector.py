"""The online event detector. It has no clock of its own, and one setting for every rate.

An event is announced only once it is certain, dated back to when it began, and is never taken
back. Events do not overlap. Smooth pursuit comes out as a chain of fixations.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from gazerig_inference.events.motion import MS, Motion, Sample, Step, mean
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.messages.base import Vec3

_SHORTEST_FIXATION_NS = 40 * MS
_SHORTEST_BLINK_NS = 30 * MS  # From the first shut sample to a later one.
_SPIKE_NS = 8 * MS  # A movement that is back where it began after this long was noise.
_SETTLING_NS = 10 * MS  # Of stillness before a saccade is over: the eye wobbles as it lands.
_SACCADE_NS, _SACCADE_NS_PER_DEG = 25 * MS, 2.2 * MS  # The main sequence.
_REOPENING_NS = 200 * MS  # For this long after a blink, movement is the lid's and belongs to the blink.
_STILL = 0.8  # Of the step that starts a saccade.
_BRIDGE_NS = 110 * MS  # A fixation outlives a loss this short, if gaze comes back to the same place.
_BRIDGE_DEG = 1.0
_WIDEST_FIXATION_DEG = 2.5  # From its mean.
_SLOWEST_INTERVAL_NS = 250 * MS  # Samples farther apart than this have lost ones between them.


@dataclass(frozen=True)
class Event:
    kind: Literal["fixation", "saccade", "blink"]
    start_ns: int
    end_ns: int | None = None  #: None as it starts.
    direction: Vec3 | None = None  #: A fixation's mean, or where a saccade landed.
    amplitude_deg: float | None = None


@dataclass
class _Rest:
    """A fixation, if it lasts."""

    start_ns: int
    total: Vec3

    def add(self, direction: Vec3) -> None:
        self.total = (
            self.total[0] + direction[0],
            self.total[1] + direction[1],
            self.total[2] + direction[2],
        )

    @property
    def direction(self) -> Vec3:
        return mean([self.total])


@dataclass
class _Move:
    """A saccade, if it gets anywhere."""

    start_ns: int
    noticed_ns: int
    origin: Vec3
    limit_deg: float
    end_ns: int
    moving_ns: int


class EventDetector:
    def __init__(self) -> None:
        self._motion = Motion()
        self._open: Event | None = None
        self._out: list[Event] = []
        self._rest: _Rest | None = None
        self._move: _Move | None = None
        self._last: Sample | None = None  # The latest valid sample.
        self._t_ns: int | None = None
        self._shut_ns: tuple[int, int] | None = None  # The first and latest sample of shut eyes.

    def push(self, t_ns: int, direction: Vec3 | None, eyes_closed: bool = False) -> list[Event]:
        """Take a sample, with no direction if invalid. Each event comes as it starts and as it ends."""
        if t_ns == self._t_ns:
            return []
        broken = self._t_ns is not None and not 0 < t_ns - self._t_ns <= _SLOWEST_INTERVAL_NS
        self._out = self.finish() if broken else []
        if direction is None or not 0 < math.hypot(*direction) < math.inf:
            self._lose(t_ns, eyes_closed)
        else:
            self._see(Sample(t_ns, mean([direction])))
        self._t_ns = t_ns
        return self._out

    def finish(self) -> list[Event]:
        """End whatever is under way, as at the end of a recording."""
        self._out = []
        self._break_off()
        self._end_blink()
        self._t_ns = None
        return self._out

    def _lose(self, t_ns: int, eyes_closed: bool) -> None:
        self._motion.interrupt()
        if eyes_closed:
            self._shut_ns = (self._shut_ns[0] if self._shut_ns else t_ns, t_ns)
            if t_ns - self._shut_ns[0] >= _SHORTEST_BLINK_NS and not self._is_in("blink"):
                self._break_off()
                self._begin(Event("blink", self._shut_ns[0]))
        elif self._shut_ns and t_ns - self._shut_ns[1] > _BRIDGE_NS:
            self._end_blink()
        if self._last and (self._move or t_ns - self._last.t_ns > _BRIDGE_NS):
            self._break_off()

    def _see(self, sample: Sample) -> None:
        if self._shut_ns and self._is_in("blink"):
            step = self._motion.push(sample)
            if (not step or step.size > _STILL) and sample.t_ns - self._shut_ns[1] < _REOPENING_NS:
                return
            end_ns = self._t_ns or sample.t_ns
            self._end(end_ns)
            self._rest, self._last = _Rest(end_ns, sample.direction), sample
            self._shut_ns = None
            return
        self._shut_ns = None
        after_loss = self._last and self._last.t_ns != self._t_ns
        if after_loss and self._rest and angle_deg(self._rest.direction, sample.direction) > _BRIDGE_DEG:
            self._break_off()
        step = self._motion.push(sample)
        if step and self._move:
            self._fly(sample, step, self._move)
        elif step and step.size > 1:
            start_ns = max(step.middle_ns - step.span_ns // 4, self._rest.start_ns if self._rest else 0)
            end_ns = max(step.middle_ns + step.span_ns // 3, start_ns)
            self._move = _Move(start_ns, sample.t_ns, step.before, step.limit_deg, end_ns, sample.t_ns)
        elif not self._move:
            self._stay(sample)
        self._last = sample

    def _fly(self, sample: Sample, step: Step, move: _Move) -> None:
        if step.size > _STILL:
            move.end_ns, move.moving_ns = step.middle_ns + step.span_ns // 6, sample.t_ns
        away = angle_deg(move.origin, step.after) > 1.2 * move.limit_deg
        if away and not self._is_in("saccade") and sample.t_ns - move.noticed_ns >= _SPIKE_NS:
            self._end_rest(move.start_ns)
            self._begin(Event("saccade", move.start_ns))
        if sample.t_ns - move.moving_ns >= _SETTLING_NS:
            self._move = None
            if self._is_in("saccade"):
                amplitude_deg = angle_deg(move.origin, step.after)
                # At 30 Hz a whole saccade fits between two samples, and only its size tells its length.
                usual_ns = _SACCADE_NS + round(_SACCADE_NS_PER_DEG * amplitude_deg)
                end_ns = min(max(move.end_ns, move.start_ns + usual_ns), sample.t_ns)
                self._end(end_ns, step.after, amplitude_deg)
                self._rest = _Rest(end_ns, step.after)
            self._stay(sample)

    def _stay(self, sample: Sample) -> None:
        if self._rest and angle_deg(self._rest.direction, sample.direction) > _WIDEST_FIXATION_DEG:
            self._end_rest(sample.t_ns)
        self._rest = self._rest or _Rest(sample.t_ns, (0.0, 0.0, 0.0))
        self._rest.add(sample.direction)
        if not self._open and sample.t_ns - self._rest.start_ns >= _SHORTEST_FIXATION_NS:
            self._begin(Event("fixation", self._rest.start_ns, direction=self._rest.direction))

    def _break_off(self) -> None:
        """End a fixation or saccade at the last valid sample. Nobody saw where that saccade landed."""
        if self._last and self._is_in("saccade"):
            self._end(self._last.t_ns)
        elif self._last:
            self._end_rest(self._move.start_ns if self._move else self._last.t_ns)
        self._rest = self._move = self._last = None
        self._motion.interrupt()

    def _end_rest(self, t_ns: int) -> None:
        if self._rest and self._is_in("fixation"):
            self._end(t_ns, self._rest.direction)
        self._rest = None

    def _end_blink(self) -> None:
        if self._shut_ns and self._is_in("blink"):
            self._end(self._shut_ns[1])
        self._shut_ns = None

    def _is_in(self, kind: str) -> bool:
        return self._open is not None and self._open.kind == kind

    def _begin(self, event: Event) -> None:
        self._open = event
        self._out.append(event)

    def _end(self, t_ns: int, direction: Vec3 | None = None, amplitude_deg: float | None = None) -> None:
        if self._open:
            self._out.append(
                replace(self._open, end_ns=t_ns, direction=direction, amplitude_deg=amplitude_deg)
            )
        self._open = None
