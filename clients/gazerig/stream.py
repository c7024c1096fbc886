"""The two ways to read: every message in order, or only the newest."""

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from gazerig_protocol.bus import Closeable, Link, Subscriber
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.messages.base import Message

Item = TypeVar("Item")
Received = TypeVar("Received")
Kind = TypeVar("Kind", bound=Message)

_SWEEP_EVERY_S = 0.5


class Stream(Closeable, Iterator[Item]):
    """Iterate to wait for each item, or call `drain` once a frame. It collects from the moment it is made."""

    def __init__(
        self,
        source: Closeable,
        receive: Callable[[float | None], Received | None],
        timeout_s: float | None,
        silence: str,
        pick: Callable[[Received], Item | None],
    ) -> None:
        super().__init__()
        self._receive, self._timeout_s, self._silence, self._pick = receive, timeout_s, silence, pick
        self._close_source = weakref.finalize(self, source.close)  # A `for` loop's stream is never closed.
        self._resources.callback(self._close_source)

    def __next__(self) -> Item:
        if (item := self._next(self._timeout_s)) is None:
            raise NoAnswer(f"{self._silence} The wait was {self._timeout_s:g} s.")
        return item

    def drain(self) -> list[Item]:
        """Whatever has come since the last read, without waiting."""
        return list(iter(lambda: self._next(0), None))

    def _next(self, timeout_s: float | None) -> Item | None:
        if not self._close_source.alive:
            raise GazerigError("The stream is closed. Read it inside the connection's `with` block.")
        while (received := self._receive(timeout_s)) is not None:
            if (item := self._pick(received)) is not None:
                return item
        return None


class Newest(Closeable, Generic[Kind]):
    """One topic's last message. A thread clears what piles up between reads, so that no read is slow."""

    def __init__(self, link: Link, kind: type[Kind]) -> None:
        super().__init__()
        self._subscriber = Subscriber(link, kind)
        self._message: Kind | None = None
        self._lock, self._stop = threading.Lock(), threading.Event()
        threading.Thread(target=self._sweep, name="newest", daemon=True).start()
        self._resources.callback(self._stop.set)

    def get(self) -> Kind | None:
        with self._lock:
            self._message = self._subscriber.newest(0) or self._message
            return self._message

    def _sweep(self) -> None:
        with self._subscriber:
            while not self._stop.wait(_SWEEP_EVERY_S):
                self.get()
