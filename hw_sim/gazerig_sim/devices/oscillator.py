"""A device's own clock: off in rate, wandering with temperature, and starting from anywhere."""

import math
import random

_WANDER = 20e-6
_WANDER_PERIOD_S = (200, 600)


class Oscillator:
    def __init__(self, rng: random.Random, now_ns: int, skew: float, start_ns: int) -> None:
        self._origin_ns = now_ns
        self._start_ns = start_ns
        self._rate = 1 + skew
        self._turn_per_ns = 2 * math.pi / (1e9 * rng.uniform(*_WANDER_PERIOD_S))
        self._swing_ns = rng.uniform(-_WANDER, _WANDER) / self._turn_per_ns

    def read_ns(self, t_ns: int) -> int:
        elapsed_ns = t_ns - self._origin_ns
        wander_ns = self._swing_ns * math.sin(elapsed_ns * self._turn_per_ns)
        return self._start_ns + round(elapsed_ns * self._rate + wander_ns)

    def when_ns(self, reading_ns: int) -> int:
        """The true time at which it reads so."""
        t_ns = self._origin_ns + round((reading_ns - self._start_ns) / self._rate)
        for _ in range(2):
            t_ns += round((reading_ns - self.read_ns(t_ns)) / self._rate)
        return t_ns
