"""Messages in the order they came, for a loop that waits and for one that cannot."""

import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from gazerig_protocol.bus import Closeable
from gazerig_protocol.errors import GazerigError, NoAnswer

Item = TypeVar("Item")
Received = TypeVar("Received")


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
