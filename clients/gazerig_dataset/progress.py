"""How long work tells its caller how far it has come."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")

#: Called with what is being done, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], object]


def silent(task: str, done: int, total: int) -> None:
    pass


def tracked(items: Iterable[Item], task: str, total: int, progress: Progress) -> Iterator[Item]:
    every = max(1, total // 500)
    for done, item in enumerate(items):
        if done % every == 0:
            progress(task, done, max(total, done))
        yield item
    progress(task, total, total)
