"""Compression may use only the CPU time that the rest of the rig leaves idle."""

import os
from collections.abc import Collection
from pathlib import Path

KEPT_IDLE_SHARE = 0.25
ALWAYS_CORES = 0.05  # Enough for captures and eye regions, however busy the host.
SAVED_S = 0.15
_PERIOD_S = 0.25
_FIRST_GUESS_S_PER_BYTE = 0.7e-9


class Allowance:
    """A bucket of CPU seconds, filled with what was idle or spent on compression in the last period."""

    def __init__(self, cores: int, now_s: float, idle_s: float) -> None:
        self._cores = cores
        self._then_s, self._idle_s = now_s, idle_s
        self._credit_s = SAVED_S
        self._spent_s, self._bytes = 0.0, 0
        self._s_per_byte = _FIRST_GUESS_S_PER_BYTE

    def due(self, now_s: float) -> bool:
        return now_s - self._then_s >= _PERIOD_S

    def refill(self, now_s: float, idle_s: float) -> None:
        """`idle_s` is a running total over our cores."""
        elapsed_s = now_s - self._then_s
        spare_cores = (idle_s - self._idle_s + self._spent_s) / elapsed_s - KEPT_IDLE_SHARE * self._cores
        earned_s = max(spare_cores, ALWAYS_CORES) * _PERIOD_S
        self._credit_s = max(earned_s, min(self._credit_s + earned_s, SAVED_S))
        if self._bytes:
            self._s_per_byte = self._spent_s / self._bytes
        self._then_s, self._idle_s, self._spent_s, self._bytes = now_s, idle_s, 0.0, 0

    def grant(self, size_bytes: int) -> bool:
        cost_s = size_bytes * self._s_per_byte
        if cost_s > self._credit_s:
            return False
        self._credit_s -= cost_s
        return True

    def spent(self, size_bytes: int, cpu_s: float) -> None:
        self._bytes += size_bytes
        self._spent_s += cpu_s


def idle_seconds(cores: Collection[int]) -> float:
    """How long these cores have had nothing to run, waits for the disk included (proc_stat(5))."""
    names = {f"cpu{core}" for core in cores}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names) / os.sysconf("SC_CLK_TCK")
