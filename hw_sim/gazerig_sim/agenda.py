"""Simulated time. Actions see the time they were due, so a busy host delays delivery but never a stamp."""

import heapq
import itertools
import math
import select
import time
from collections.abc import Callable


class Agenda:
    def __init__(self, now_ns: int) -> None:
        self.now_ns = now_ns
        self._actions: list[tuple[int, int, Callable[[], None]]] = []
        self._order = itertools.count()

    def at(self, t_ns: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._actions, (t_ns, next(self._order), action))

    def after(self, delay_s: float, action: Callable[[], None]) -> None:
        self.at(self.now_ns + round(delay_s * 1e9), action)

    def run_until(self, t_ns: int) -> None:
        while self._actions and self._actions[0][0] <= t_ns:
            due_ns, _, action = heapq.heappop(self._actions)
            self.now_ns = max(self.now_ns, due_ns)
            action()
        self.now_ns = t_ns


class RealTimeAgenda(Agenda):
    """Runs on the host's clock, and serves descriptors between its actions."""

    def __init__(self) -> None:
        super().__init__(time.monotonic_ns())
        self.readers: dict[int, Callable[[], None]] = {}
        self.on_stall: Callable[[int], None] = lambda stall_ns: None

    def turn(self) -> None:
        due_ns = min(self._actions[0][0] if self._actions else math.inf, self.now_ns + 50_000_000)
        readable = select.select(self.readers, [], [], max(0, due_ns - time.monotonic_ns()) / 1e9)[0]
        now_ns = time.monotonic_ns()
        if now_ns > due_ns:
            self.on_stall(round(now_ns - due_ns))
        self.run_until(now_ns)
        for fd in readable:
            if read := self.readers.get(fd):
                self.now_ns = time.monotonic_ns()
                read()
