"""The caller's times, put on `time.monotonic_ns()`."""

import time
from collections.abc import Callable

from gazerig_protocol.errors import GazerigError

_READINGS = 3
_FURTHEST_AHEAD_NS = 3600 * 10**9


def to_ns(t_s: float, clock: Callable[[], float]) -> int:
    """When `clock`, which counts seconds, read `t_s`. For a toolkit's flip times."""

    def reading() -> tuple[int, int]:
        before_ns, now_s, after_ns = time.monotonic_ns(), clock(), time.monotonic_ns()
        return after_ns - before_ns, (before_ns + after_ns) // 2 - round((now_s - t_s) * 1e9)

    return min(reading() for _ in range(_READINGS))[1]  # The quickest was not interrupted.


def checked_ns(t_ns: float) -> int:
    """Refuses seconds and Unix time, which would put a marker far from its trial without a word."""
    now_ns = time.monotonic_ns()
    earliest_ns = now_ns // 100 if isinstance(t_ns, float) else 0
    if not earliest_ns <= t_ns <= now_ns + _FURTHEST_AHEAD_NS:
        raise GazerigError(
            f"{t_ns!r} is not a time of time.monotonic_ns(), which now reads {now_ns}. "
            "Convert seconds of another clock with gazerig.to_ns(t_s, clock)."
        )
    return int(t_ns)
