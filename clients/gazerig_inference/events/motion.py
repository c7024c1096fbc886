"""Whether the eye is moving, judged against the noise of the samples themselves."""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from gazerig_protocol.directions import angle_deg
from gazerig_protocol.messages.base import Vec3

MS = 1_000_000

_SPAN_NS = 7 * MS  # Samples closer together than this are averaged, so that rate does not set the noise.
_LEAST_DEG, _LEAST_DEG_S = 0.15, 14.0  # No step is a saccade unless it exceeds this much, plus this speed.
_NOISE_TIMES = 3.2  # Of the usual step.
_NOISE_MEMORY_NS = 250 * MS


class Sample(NamedTuple):
    t_ns: int
    direction: Vec3


class Step(NamedTuple):
    """From the mean of a few samples to the mean of the next few."""

    before: Vec3
    after: Vec3
    middle_ns: int
    span_ns: int
    size: float  #: 1 is the least that counts as movement.
    limit_deg: float


def mean(directions: Iterable[Vec3]) -> Vec3:
    x, y, z = map(sum, zip(*directions, strict=True))
    length = math.hypot(x, y, z) or 1.0
    return x / length, y / length, z / length


class Motion:
    def __init__(self) -> None:
        self._recent: deque[Sample] = deque(maxlen=64)
        self._usual_deg = 0.1
        self._steps = 0

    def interrupt(self) -> None:
        self._recent.clear()

    def push(self, sample: Sample) -> Step | None:
        recent = self._recent
        recent.append(sample)
        while len(recent) > 2 and sample.t_ns - recent[2].t_ns >= 2 * _SPAN_NS:
            recent.popleft()
        if sample.t_ns - recent[0].t_ns < _SPAN_NS:
            return None
        interval_ns = (sample.t_ns - recent[0].t_ns) // (len(recent) - 1)
        count = min(max(round(_SPAN_NS / interval_ns), 1), len(recent) // 2)
        samples = list(recent)[-2 * count :]
        before, after = (mean(s.direction for s in half) for half in (samples[:count], samples[count:]))
        span_ns, step_deg = samples[count].t_ns - samples[0].t_ns, angle_deg(before, after)
        limit_deg = max(_LEAST_DEG + _LEAST_DEG_S * span_ns / 1e9, _NOISE_TIMES * self._usual_deg)
        # A running median: it moves by a fixed ratio towards each step, so saccades hardly raise it.
        self._steps += 1
        rate = max(min(interval_ns / _NOISE_MEMORY_NS, 0.1), 1 / (self._steps + 1))
        self._usual_deg = max(self._usual_deg * math.exp(rate if step_deg > self._usual_deg else -rate), 0.02)
        middle_ns = (samples[0].t_ns + sample.t_ns) // 2
        return Step(before, after, middle_ns, span_ns, step_deg / limit_deg, limit_deg)
