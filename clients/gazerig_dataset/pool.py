"""Spread long jobs over the cores."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TypeVar

from gazerig_dataset.progress import Progress, tracked
from gazerig_protocol.lifecycle import die_with_parent

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def spread(
    work: Callable[..., Outcome], jobs: Sequence[Job], task: str, workers: int | None, progress: Progress
) -> Iterator[Outcome]:
    """Outcomes as they come. `work` takes a job, and `progress` too if it runs in this process."""
    workers = min(len(jobs), workers or len(os.sched_getaffinity(0)))
    if workers <= 1:
        yield from (work(job, progress) for job in jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), die_with_parent)
    try:
        futures = as_completed([pool.submit(work, job) for job in jobs])
        yield from (future.result() for future in tracked(futures, task, len(jobs), progress))
    finally:
        pool.shutdown(cancel_futures=True)
