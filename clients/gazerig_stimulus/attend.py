"""A window that is left unattended gets greyed out, so whatever blocks is done in another thread."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TypeVar

Outcome = TypeVar("Outcome")


def attending(tick: Callable[[], object], every_s: float, work: Callable[[], Outcome]) -> Outcome:
    """If `tick` raises, the work is abandoned: no executor's thread could be."""
    outcome: Future[Outcome] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    while wait([outcome], every_s).not_done:
        tick()
    return outcome.result()
