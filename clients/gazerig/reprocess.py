"""Run a gaze model over recordings again. Each result is a new recording, without frames."""

import heapq
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import msgspec

from gazerig_dataset import Manifest, Recording, RecordingError, RecordingWriter
from gazerig_dataset.access import sync_folder
from gazerig_dataset.accounts import TRANSPORT
from gazerig_dataset.manifest import Loss
from gazerig_dataset.pool import spread
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.recording import recordings_under
from gazerig_dataset.stored_frames import StoredBundle
from gazerig_inference.catalogue import open_tracker
from gazerig_inference.tracking import BaseTracker
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.messages.acquisition import Bundle, Subject
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Calibration
from gazerig_protocol.rig import Rig
from gazerig_protocol.topics import TOPICS

_COPIED = {topic.name: topic.type for topic in TOPICS if topic.service != "inference"}


@dataclass(frozen=True)
class Job:
    source: Path
    out: Path
    model: str
    rig: Rig | None = None  #: In place of the recorded one, such as after measuring it.


@dataclass(frozen=True)
class Outcome:
    job: Job
    summary: str
    failed: bool = False


def plan(folders: Sequence[Path], out: Path, model: str, rig: Rig | None = None) -> list[Job]:
    """A job for each recording in or under the folders. A result's place depends only on its own source."""
    out, jobs = out.resolve(), dict[Path, Job]()
    for folder in map(Path.resolve, folders):
        found = [path for path in recordings_under(folder) if not path.is_relative_to(out)]
        if not found:
            raise RecordingError(f"There is no recording in {folder}, or it is the folder for the results.")
        for source in found:
            if source in out.parents:
                raise RecordingError(f"{out} is inside the recording {source}. Choose a folder of its own.")
            target = out / (source.name if source == folder else source.relative_to(folder))
            if jobs.setdefault(target, Job(source, target, model, rig)).source != source:
                raise RecordingError(
                    f"{source} and {jobs[target].source} have the same name. Give the folder that holds both."
                )
    return list(jobs.values())


def run_all(
    jobs: Sequence[Job],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Iterator[Outcome]:
    """One recording to a core, since tracking carries state from frame to frame."""
    if scheduler:
        return tracked(_on_cluster(jobs, scheduler), "Recordings", len(jobs), progress)
    return spread(run, jobs, "Recordings", workers, progress)


def _on_cluster(jobs: Sequence[Job], scheduler: str) -> Iterator[Outcome]:
    try:
        import distributed
    except ImportError:
        raise GazerigError("A cluster needs Dask. Install it: pip install '.[dask]'") from None
    try:
        client = distributed.Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise GazerigError(f"Cannot reach the Dask scheduler: {error}. Check its address.") from None
    with client:
        yield from (future.result() for future in distributed.as_completed(client.map(run, jobs, pure=False)))


def run(job: Job, progress: Progress = silent) -> Outcome:
    """A result gets its name only once it is complete, so whatever has its name need not be done again."""
    cv2.setNumThreads(1)
    try:
        source = Recording(job.source)
        manifest = _manifest(source, job)
        if job.out.exists():
            done = Recording(job.out).manifest
            if (done.source, done.start_ns, done.rig) != (manifest.source, manifest.start_ns, manifest.rig):
                raise RecordingError(f"{job.out} holds other results ({done.source}). Choose another folder.")
            return Outcome(job, "already done")
        if not source.frame_shelf.segments:
            raise RecordingError("It holds no pictures, so there is nothing to track.")
        tracker, draft = (
            open_tracker(job.rig or source.rig, job.model),
            job.out.with_name(f".{job.out.name}.partial"),
        )
        shutil.rmtree(draft, ignore_errors=True)
        with RecordingWriter(draft, manifest) as writer:
            summary = _track(source, tracker, writer, progress)
            _copy(source, writer)
        draft.rename(job.out)
        sync_folder(job.out.parent)
    except (GazerigError, OSError) as error:
        return Outcome(job, str(error), failed=True)
    return Outcome(job, summary)


def _manifest(source: Recording, job: Job) -> Manifest:
    rig = job.rig or source.rig
    if [(c.name, c.size_px) for c in rig.cameras] != [(c.name, c.size_px) for c in source.rig.cameras]:
        raise RecordingError("The rig file's cameras are not those of the recording. Check --config.")
    kept = ("subject", "task", "simulated", "rate_hz", "start_ns", "wall_ns")
    known: dict[str, Any] = {key: getattr(source.manifest, key) for key in kept}
    return Manifest.new(rig, "none", source=f"reprocessed from {job.source.name}, {job.model} model", **known)


def _track(source: Recording, tracker: BaseTracker, writer: RecordingWriter, progress: Progress) -> str:
    counts: Counter[type] = Counter()

    def add(*messages: Message) -> None:
        for message in messages:
            writer.add(msgspec.structs.replace(message, run="reprocess", seq=counts[type(message)]))
            counts[type(message)] += 1

    tracker.new_subject(source.manifest.subject)
    bundles = tracked(source.bundles(partial=True), source.folder.name, source.count(Bundle), progress)
    streams: list[Iterator[StoredBundle | Calibration | Subject]]
    streams, valid, calibrated = [bundles, source.messages(Calibration), source.messages(Subject)], 0, 0
    for item in heapq.merge(*streams, key=lambda item: item.t_ns):
        if isinstance(item, Subject):
            add(*tracker.finish())
            tracker.new_subject(item.subject)
        elif isinstance(item, Calibration):
            if result := _repeat(tracker, item, same_rig=tracker.rig == source.rig):
                add(result)
        else:
            gaze = tracker.process(item.header, item.frames)
            valid, calibrated = valid + gaze.valid, calibrated + (gaze.valid and gaze.calibrated)
            add(gaze, *tracker.events(gaze))
    add(*tracker.finish())
    return f"{source.count(Bundle)} bundles, {valid} with valid gaze, {calibrated} of them calibrated"


def _repeat(tracker: BaseTracker, recorded: Calibration, *, same_rig: bool) -> Calibration | None:
    """Do a calibration or check again from its looks. If their frames are not there, use its parameters."""
    result = None
    with suppress(Refused):
        if recorded.looks and recorded.seq >= 0:
            if recorded.kind == "drift_check":
                return tracker.drift_check(recorded.looks[0])
            if recorded.kind == "validation":
                return tracker.validate(recorded.looks)
            result = tracker.calibrate(recorded.looks)
    with suppress(Refused):
        if same_rig and not (result and result.accepted):
            tracker.apply(recorded)
            return recorded
    return result


def _copy(source: Recording, writer: RecordingWriter) -> None:
    for kind in _COPIED.values():
        for message in source.messages(kind):
            writer.add(message)
    for loss in source.messages(Loss):
        if loss.stage == TRANSPORT and loss.topic in _COPIED:
            writer.add(loss)
