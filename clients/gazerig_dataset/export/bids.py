"""BIDS 1.11: eye tracking under `beh/` and the IMUs under `motion/`. A dataset can take many recordings."""

import csv
import gzip
import heapq
import io
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.export import bids_sidecars as sidecars
from gazerig_dataset.progress import Progress, tracked
from gazerig_dataset.pulses import Pulse, pulses
from gazerig_dataset.recording import Recording
from gazerig_dataset.tables import finished_events
from gazerig_protocol.messages.acquisition import Bundle, Health, ImuSample, Marker, Trigger
from gazerig_protocol.messages.gaze import EyeGaze, Gaze, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus

Row = tuple[Any, ...]


def write_bids(recording: Recording, draft: Path, out: Path, progress: Progress) -> None:
    if len({health.settings.rate_hz for health in recording.messages(Health)}) > 1:
        raise RecordingError(
            f"The rate changed during {recording.folder}, and BIDS allows only one. Export it as parquet."
        )
    subject, task = (_label(text) for text in (recording.manifest.subject, recording.manifest.task))
    _require_same_person(recording.manifest.subject, out / f"sub-{subject}")
    stem = f"sub-{subject}_task-{task}"
    run = next(n for n in itertools.count(1) if not any(out.glob(f"sub-{subject}/*/{stem}_*run-{n}_*")))
    if not (out / "dataset_description.json").exists():
        _write_json(draft / "dataset_description.json", sidecars.dataset(recording, out.name))
        (draft / "README").write_text(sidecars.README)
    behaviour = draft / f"sub-{subject}" / "beh" / f"{stem}_run-{run}"
    behaviour.parent.mkdir(parents=True)
    _write_gaze(recording, behaviour, progress)
    _write_events(recording, behaviour)
    for imu, section in (("head", recording.rig.imu), ("platform", recording.rig.platform_imu)):
        if section and any(sample.imu == imu for sample in recording.messages(ImuSample)):
            motion = draft / f"sub-{subject}" / "motion" / f"{stem}_tracksys-{imu}_run-{run}"
            motion.parent.mkdir(exist_ok=True)
            _write_motion(recording, motion, imu, section.rate_hz, progress)


def _label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", re.sub(r"^(sub|task)-", "", text))[:64] or "unnamed"


def _require_same_person(name: str, folder: Path) -> None:
    """A label keeps only letters and digits, so P1-1 and P11 would become runs of one subject."""
    for sidecar in folder.glob("beh/*_events.json"):
        if (other := json.loads(sidecar.read_bytes()).get(sidecars.SUBJECT_KEY, name)) != name:
            raise RecordingError(
                f"BIDS would give the subjects {name!r} and {other!r} one label, {folder.name}. "
                "Export this recording into another dataset."
            )


def _write_json(path: Path | str, fields: dict[str, Any]) -> None:
    Path(path).write_text(json.dumps(fields, indent=2) + "\n")


@contextmanager
def _tsv(path: str) -> Iterator[Callable[[Iterable[Any]], object]]:
    with Path(path).open("wb") as plain, ExitStack() as layers:
        # No name and no date in the gzip header: they would say when the export was made.
        packed = layers.enter_context(gzip.GzipFile("", "wb", 1, plain, 0)) if path.endswith(".gz") else plain
        file = layers.enter_context(io.TextIOWrapper(packed, "utf-8", newline=""))
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        yield lambda row: writer.writerow(["n/a" if cell is None else cell for cell in row])


def _text(text: str) -> str | None:
    """On one line and in one cell, and not a formula."""
    return re.sub(r"^(?=[=+\-@])", "'", " ".join(text.split())) or None


def _regular(recording: Recording, progress: Progress) -> Iterator[tuple[int, Gaze | None]]:
    """A time and a sample for each period, also while no pulse was issued."""
    period_ns, last = 1e9 / recording.manifest.rate_hz, None
    row: Pulse
    for row in tracked(pulses(recording), "Writing gaze", recording.count(Bundle), progress):
        if last is not None:
            for step in range(1, round((row.t_ns - last) / period_ns)):
                yield round(last + step * period_ns), None
        yield row.t_ns, row.gaze
        last = max(row.t_ns, last or 0)


def _write_gaze(recording: Recording, stem: Path, progress: Progress) -> None:
    places = sidecars.screen_places(recording.rig)

    def cells(sample: Gaze | EyeGaze | None, pupils: list[float | None]) -> Row:
        sizes = [size for size in pupils if size is not None]
        pupil_mm = round(sum(sizes) / len(sizes), 4) if sizes else None
        if sample is None or sample.reason or sample.point is None:
            return None, None, pupil_mm, None
        number, left_px = places[sample.point.screen]
        return round(left_px + sample.point.x_px, 3), round(sample.point.y_px, 3), pupil_mm, number

    with ExitStack() as files:
        left, right, both = (
            files.enter_context(_tsv(f"{stem}_recording-{name}_physio.tsv.gz")) for name in sidecars.EYES
        )
        first_ns = None
        for t_ns, gaze in _regular(recording, progress):
            first_ns, time_s = first_ns or t_ns, (t_ns - recording.first_ns) / 1e9
            pupils = [gaze.left.pupil_mm, gaze.right.pupil_mm] if gaze else []
            left((time_s, *cells(gaze and gaze.left, pupils[:1])))
            right((time_s, *cells(gaze and gaze.right, pupils[1:])))
            both((time_s, *cells(gaze, pupils)))
    if first_ns is None:
        raise RecordingError(f"{recording.folder} holds no bundles. Run `gazerig verify` on it.")
    for name, eye in sidecars.EYES.items():
        _write_json(f"{stem}_recording-{name}_physio.json", sidecars.physio(recording, eye, first_ns))
    events = finished_events(recording)
    if first := next(events, None):
        with _tsv(f"{stem}_recording-eye3_physioevents.tsv.gz") as write:
            for event in itertools.chain([first], events):
                duration_s = None if event.end_ns is None else (event.end_ns - event.t_ns) / 1e9
                write(((event.t_ns - recording.first_ns) / 1e9, duration_s, event.kind))
        _write_json(f"{stem}_recording-eye3_physioevents.json", sidecars.PHYSIO_EVENTS)


def _write_events(recording: Recording, stem: Path) -> None:
    places = sidecars.screen_places(recording.rig)

    def position(target: ScreenPoint | None) -> Row:
        return (places[target.screen][1] + target.x_px, target.y_px) if target else (None, None)

    shown = itertools.pairwise(itertools.chain(recording.messages(Stimulus), [None]))
    stimuli = (
        (now.t_ns, then and (then.t_ns - now.t_ns) / 1e9, _text(now.phase), None, *position(now.target))
        for now, then in shown
        if now
    )
    # A marker bears its sender's time, so only they can be out of order.
    markers = sorted(
        (mark.t_ns, 0, "marker", _text(mark.text) or "n/a", None, None) for mark in recording.messages(Marker)
    )
    edges = (
        (edge.t_ns, 0, f"{edge.line}_{'rise' if edge.level else 'fall'}", _text(edge.label), None, None)
        for edge in recording.messages(Trigger)
    )
    with _tsv(f"{stem}_events.tsv") as write:
        write(sidecars.EVENT_COLUMNS)
        streams: list[Iterable[Row]] = [stimuli, markers, edges]
        for t_ns, *cells in heapq.merge(*streams, key=lambda row: row[0]):
            write(((t_ns - recording.first_ns) / 1e9, *cells))
    _write_json(f"{stem}_events.json", sidecars.events(recording))


def _write_motion(recording: Recording, stem: Path, imu: str, rate_hz: int, progress: Progress) -> None:
    samples = tracked(recording.messages(ImuSample), "Writing motion", recording.count(ImuSample), progress)
    with _tsv(f"{stem}_motion.tsv") as write:
        for sample in samples:
            if sample.imu == imu:
                turn = sample.pose.quaternion if imu == "head" and sample.pose else sample.quaternion
                w, x, y, z = turn or (math.nan,) * 4
                vectors = (sample.acceleration_m_s2, sample.rate_of_turn_rad_s)
                values = [value for vector in vectors for value in vector or (math.nan,) * 3] + [x, y, z, w]
                cells = (None if math.isnan(value) else f"{value:.7g}" for value in values)
                write((*cells, (sample.t_ns - recording.first_ns) / 1e9))
    with _tsv(f"{stem}_channels.tsv") as write:
        for row in sidecars.motion_channels(imu):
            write(row)
    _write_json(f"{stem}_motion.json", sidecars.motion(recording, imu, rate_hz))
