"""The recordings that the operator can open, and their reports."""

import asyncio
import multiprocessing
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

from gazerig_dataset import Recording
from gazerig_dataset.manifest import MANIFEST_FILE
from gazerig_protocol.lifecycle import die_with_parent

MOST_LISTED = 200


def recordings(data: str | None, seen: Iterable[str]) -> list[Path]:
    """Those in the recorder's folder, and those seen being made elsewhere. The newest come first."""
    began_s = {}
    with suppress(OSError):
        seen = [*seen, *map(str, Path(data).iterdir() if data else ())]
    for folder in map(Path, seen):
        with suppress(OSError):
            began_s[folder] = (folder / MANIFEST_FILE).stat().st_mtime
    return sorted(began_s, key=began_s.__getitem__, reverse=True)[:MOST_LISTED]


def kinds(folder: Path) -> list[str]:
    """The reports that a recording has."""
    return ["quality"]


def _quality(folder: Path) -> str:
    from gazerig_dataset.report import render

    return render(Recording(folder))


async def rendered(kind: str, folder: Path) -> str:
    """In a process of its own, so that the previews go on and its memory is given back."""
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), die_with_parent)
    try:
        return await asyncio.wrap_future(pool.submit({"quality": _quality}[kind], folder))
    finally:
        pool.shutdown(wait=False)
