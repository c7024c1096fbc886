"""A progress bar for long work."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_S = 5  # Between lines, where there is no terminal to draw a bar on.


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], object]]:
    """Yields a function to call with a task's name, how much of it is done, and how much there is."""
    if not sys.stderr.isatty():
        next_s = time.monotonic() + _QUIET_S

        def tell(task: str, done: int, total: int) -> None:
            nonlocal next_s
            if time.monotonic() >= next_s:
                next_s = time.monotonic() + _QUIET_S
                print(f"{task}: {done} of {total}", file=sys.stderr)

        yield tell
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task("")
        yield lambda task, done, total: bars.update(
            bar, description=escape(task), completed=done, total=total
        )
