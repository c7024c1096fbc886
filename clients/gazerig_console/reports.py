"""The recordings that the operator can open, and their reports."""

import asyncio
import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from gazerig_dataset import Recording
from gazerig_dataset.errors import RecordingError
from gazerig_dataset.manifest import MANIFEST_FILE
from gazerig_protocol.lifecycle import die_with_parent
from gazerig_protocol.messages.acuity import Acuity

MOST_LISTED = 50


def on_offer(data: str | None, seen: Iterable[str]) -> dict[str, list[str]]:
    """The reports of the newest recordings: those in the recorder's folder, or seen being made elsewhere."""
    began_s, offered = {}, {}
    with suppress(OSError):
        seen = [*seen, *map(str, Path(data).iterdir() if data else ())]
    for folder in seen:
        with suppress(OSError):
            began_s[folder] = Path(folder, MANIFEST_FILE).stat().st_mtime
    for folder in sorted(began_s, key=began_s.__getitem__, reverse=True)[:MOST_LISTED]:
        offered[folder] = ["quality"]  # Which says what is wrong with a recording that cannot be read.
        with suppress(OSError, RecordingError):
            offered[folder] += ["acuity"] * bool(Recording(folder).count(Acuity))
    return offered


async def rendered(kind: str, folder: str) -> str:
    """In a process of its own, so that the previews go on and its memory is given back."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), die_with_parent)
    try:
        return await asyncio.wrap_future(pool.submit(_render, kind, folder))
    finally:
        pool.shutdown(wait=False)


def _render(kind: str, folder: str) -> str:
    from gazerig_dataset import acuity, report

    recording = Recording(folder)
    return acuity.render(acuity.tests_in(recording)) if kind == "acuity" else report.render(recording)
