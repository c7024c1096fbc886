"""Make a dataset from recordings of `gazerig stimulus targets`."""

import csv
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import msgspec
import numpy as np

from gazerig_dataset import Recording
from gazerig_dataset.access import create_folder, refuse_taken
from gazerig_dataset.pool import spread
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.recording import recordings_under
from gazerig_dataset.stored_frames import StoredBundle
from gazerig_inference.acquaintance import Acquaintance
from gazerig_inference.eyemodel.sighting import Viewpoint
from gazerig_inference.features import EyeTracker
from gazerig_inference.network import dataset as layout
from gazerig_inference.network.card import Person, Preprocessing
from gazerig_inference.network.dataset import Contents, Dataset, DatasetError
from gazerig_inference.network.inputs import CROP_PX, Reader, input_fields
from gazerig_inference.network.presses import Press, presses
from gazerig_inference.network.screening import SOONEST_S, screen_out
from gazerig_inference.network.sheets import draw_sheets
from gazerig_inference.rig_changes import differences
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import Image

_CAPTURES_FOR_SHAPE, _STUDY_EVERY = 150, 15
_SAME_INSTANT_NS = 100_000_000
_EVENT_REASONS = {"saccade": "mid_saccade", "blink": "eyes_closed"}


@dataclass(frozen=True)
class _Share:
    """One person's captures, each with the number of its recording."""

    name: str
    number: int
    first_row: int
    presses: list[tuple[int, Press]]
    recordings: list[Path]
    rig: Rig
    preprocessing: Preprocessing
    folder: Path


def build(
    sources: Sequence[Path],
    out: Path,
    preprocessing: Preprocessing,
    workers: int | None = None,
    progress: Progress = silent,
) -> Dataset:
    """`out` gets its name only when it is whole."""
    refuse_taken(out)
    recordings, by_person = _survey(sources)
    rig, count = recordings[0].rig, sum(map(len, by_person.values()))
    draft, row_type = out.resolve().with_name(f".{out.resolve().name}.partial"), layout.row_type(rig)
    shutil.rmtree(draft, ignore_errors=True)
    create_folder(draft)
    try:
        if 1.2 * count * row_type.itemsize > shutil.disk_usage(draft).free:
            raise DatasetError(
                f"The dataset needs {count * row_type.itemsize / 1e9:.1f} GB. Free some space."
            )
        np.lib.format.open_memmap(draft / layout.ROWS_FILE, "w+", row_type, (count,))
        folders, shares = [recording.folder for recording in recordings], list[_Share]()
        for number, (name, theirs) in enumerate(by_person.items()):
            first_row = sum(len(share.presses) for share in shares)
            shares.append(_Share(name, number, first_row, theirs, folders, rig, preprocessing, draft))
        people = {person.name: person for person in spread(_fill, shares, "People", workers, progress)}
        contents = Contents(
            layout.VERSION,
            recordings[0].manifest.rig,
            preprocessing,
            any(recording.manifest.simulated for recording in recordings),
            [people[name] for name in by_person],
            list(map(str, folders)),
        )
        (draft / layout.CONTENTS_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(contents)))
        _write_lists(dataset := Dataset(draft))
        draw_sheets(dataset, progress)
        draft.rename(out)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Dataset(out)


def _survey(sources: Sequence[Path]) -> tuple[list[Recording], dict[str, list[tuple[int, Press]]]]:
    recordings: list[Recording] = []
    by_person, known = defaultdict(list), set[Press]()
    for source in map(Path.resolve, sources):
        if not (folders := recordings_under(source)):
            raise DatasetError(f"There is no recording in {source}. Check the path.")
        for recording in map(Recording, folders):
            found = presses(recording) if recording.frame_shelf.segments else ()
            if not (new := [press for press in found if press not in known]):  # A copy counts once.
                continue
            if recordings and (parts := differences(recordings[0].rig, recording.rig)):
                raise DatasetError(
                    f"{recordings[0].folder} and {recording.folder} are of rigs whose {' and '.join(parts)} "
                    "differ. Make a dataset for each rig."
                )
            for press in new:
                by_person[press.person].append((len(recordings), press))
            recordings.append(recording)
            known.update(new)
            if len(known) > layout.MAX_CAPTURES:
                raise DatasetError(f"A dataset holds {layout.MAX_CAPTURES} captures. Give fewer recordings.")
    if not recordings:
        raise DatasetError("These recordings hold no captures of targets. Run `gazerig stimulus targets`.")
    return recordings, by_person


def _fill(share: _Share, progress: Progress = silent) -> Person:
    cv2.setNumThreads(1)
    rig, how = share.rig, share.preprocessing
    recordings = {number: Recording(share.recordings[number]) for number in dict(share.presses)}
    learner = Acquaintance(rig, "both")
    for count, (number, press) in enumerate(share.presses[:_CAPTURES_FOR_SHAPE], 1):
        bundle = recordings[number].bundle(t_ns=press.t_ns)
        learner.observe(bundle.header, bundle.frames)
        if count % _STUDY_EVERY == 0 or count == len(share.presses):
            learner.study()

    table = np.load(share.folder / layout.ROWS_FILE, mmap_mode="r+")
    rows, screens = table[share.first_row :][: len(share.presses)], [screen.name for screen in rig.screens]
    readers = {
        number: Reader(rig, "both", how.finder, [name for name, *_ in input_fields(rig)])
        for number in recordings
    }
    for reader in readers.values():
        reader.person.know(learner.traits)
    for row, (number, press) in zip(
        rows, tracked(share.presses, share.name, len(rows), progress), strict=True
    ):
        target, reader, bundle = press.target, readers[number], recordings[number].bundle(t_ns=press.t_ns)
        row["person"], row["recording"], row["t_ns"], row["split"] = (
            share.number,
            number,
            press.t_ns,
            press.split,
        )
        row["screen"], row["pixel"] = screens.index(target.screen), (target.x_px, target.y_px)
        if not bundle.frames or abs(bundle.t_ns - press.t_ns) > _SAME_INSTANT_NS:
            row["reason"] = "no_frames"
            continue
        _, inputs, reason = reader.read(
            bundle.header, bundle.frames, target.screen if how.camera == "target" else None
        )
        for name, value in inputs.items():
            row[name] = value
        if not inputs:
            viewpoint = reader.viewpoint_of[target.screen]
            row["crops"], reason = (
                _thumbnail(bundle, viewpoint.name),
                reason or _why_unseen(bundle, viewpoint),
            )
        elif reader.person.follower.alignment.fault:
            reason = "camera_moved"
        hasty = "mid_saccade" if press.reaction_s < SOONEST_S else ""
        row["reason"] = _EVENT_REASONS.get(press.event or "") or hasty or reason or ""
    screen_out(rig, rows, np.array([press.reaction_s for _, press in share.presses]))
    table.flush()
    return Person(share.name, learner.traits.tolist())


def _why_unseen(bundle: StoredBundle, viewpoint: Viewpoint) -> str:
    frame = bundle.frames.get(viewpoint.name)
    eyes = [] if frame is None else EyeTracker(viewpoint.pixels_per_mm).track(frame)
    return "no_fit" if frame is None or any(eye.pupil for eye in eyes) else "eyes_closed"


def _thumbnail(bundle: StoredBundle, camera: str) -> Image:
    """All that was kept of a frame, in the place of two crops, for the contact sheets."""
    camera = camera if camera in bundle.frames else next(iter(bundle.frames))
    x, y, width, height = cv2.boundingRect(frame := bundle.frames[camera])
    kept = frame[y : y + max(height, 1), x : x + max(width, 1)]
    return np.array(
        np.hsplit(cv2.resize(kept, (2 * CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA), 2)[::-1]
    )


def _write_lists(dataset: Dataset) -> None:
    (dataset.folder / layout.EXCLUDE_FILE).write_text("capture,note\n")
    with (dataset.folder / "screened.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("capture", "reason"))
        writer.writerows((number, reason) for number, reason in enumerate(dataset.reasons) if reason)
