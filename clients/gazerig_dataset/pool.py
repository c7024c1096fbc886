"""Spread work over the cores: long jobs in processes, and the decoding of pictures in threads."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import TypeVar

from gazerig_dataset.progress import Progress, tracked
from gazerig_protocol.lifecycle import die_with_parent

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 8


def ahead(work: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
    """Like `map`, with the next few outcomes under way in threads. For work that lets go of the GIL."""
    threads, coming = min(len(os.sched_getaffinity(0)), _MOST_THREADS), deque[Future[Outcome]]()
    with ThreadPoolExecutor(threads, "ahead") as pool:
        for job in jobs:
            coming.append(pool.submit(work, job))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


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
