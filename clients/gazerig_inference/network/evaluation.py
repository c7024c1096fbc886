"""Score any gaze model on a dataset, both on people whom it knows and on people whom it does not."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gazerig_dataset import Recording
from gazerig_dataset.pool import spread
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.stored_frames import StoredBundle
from gazerig_inference.models import MODELS
from gazerig_inference.network.batches import batches
from gazerig_inference.network.dataset import TEST, TRAINING, VALIDATION, Dataset, DatasetError
from gazerig_inference.network.runtime import Network
from gazerig_inference.network.scores import NO_ANSWER, Errors, score
from gazerig_inference.tracker import Tracker
from gazerig_protocol.messages.gaze import CLASSIFIER, Look, ScreenPoint

GROUPS = {"paper_split": "The paper's split", "held_out": "Held-out people"}
_CALIBRATION_CAPTURES, _REPEATS, _REPEAT_NS = 120, 4, 40_000_000


def evaluate(
    model: str, dataset: Dataset, workers: int | None = None, progress: Progress = silent
) -> dict[str, Errors]:
    """By the keys of `GROUPS`. A group is absent if the dataset has nobody for it."""
    if model == CLASSIFIER:
        raise DatasetError("The left/right classifier gives no pixel to score. Give another --model.")
    if model in MODELS:
        jobs = [_Sitter(model, dataset.folder, name) for name in dataset.names]
        people = list(spread(_score_tracker, jobs, "People", workers, progress))
        groups = {
            group: Errors(
                *(np.concatenate(column) for column in zip(*(one[group] for one in people), strict=True))
            )
            for group in GROUPS
        }
    else:
        groups = _score_file(Network.load(Path(model), threads=workers or 0), dataset, progress)
    if not (found := {group: errors for group, errors in groups.items() if len(errors.numbers)}):
        raise DatasetError("The dataset has no captures to test on. See why they were screened out.")
    return found


def score_network(
    network: Network, dataset: Dataset, numbers: NDArray[np.int64], progress: Progress = silent
) -> Errors:
    known, size = [person.name for person in network.card.people], 64
    inputs = tracked(
        batches(dataset, numbers, network.wanted, known, size), "Batches", len(numbers) // size, progress
    )
    screen, pixel, _ = map(np.concatenate, zip(*map(network.run, inputs), strict=True))
    return score(dataset, numbers, screen, pixel)


def _score_file(network: Network, dataset: Dataset, progress: Progress) -> dict[str, Errors]:
    network.require(dataset.rig)
    finder = network.card.preprocessing.finder
    if "crops" in network.wanted and finder != dataset.contents.preprocessing.finder:
        raise DatasetError(f"The model takes other crops. Make the dataset with --finder {finder}.")
    known = [name for name in dataset.names if network.number_of(name)]
    strangers = [name for name in dataset.names if name not in known]
    chosen = dataset.choose(known, TEST), dataset.choose(strangers, TRAINING, VALIDATION, TEST)
    return {
        group: score_network(network, dataset, numbers, progress)
        for group, numbers in zip(GROUPS, chosen, strict=True)
        if len(numbers)
    }


@dataclass(frozen=True)
class _Sitter:
    model: str
    folder: Path
    name: str


def _score_tracker(sitter: _Sitter, progress: Progress = silent) -> dict[str, Errors]:
    """From the recordings' frames: calibrated on the person's training captures, and not at all."""
    cv2.setNumThreads(1)
    dataset = Dataset(sitter.folder)
    rig, recordings = dataset.rig, dict[int, Recording]()
    screens = [screen.name for screen in rig.screens]

    def bundle_of(number: int) -> StoredBundle:
        if (recording := int(dataset.rows["recording"][number])) not in recordings:
            recordings[recording] = Recording(dataset.contents.recordings[recording])
        return recordings[recording].bundle(t_ns=int(dataset.rows["t_ns"][number]))

    trackers, looks = {group: Tracker(rig, sitter.model) for group in GROUPS}, []
    for count, number in enumerate(dataset.choose([sitter.name], TRAINING)[:_CALIBRATION_CAPTURES]):
        # A calibration wants a steady look, so each capture is held for a few bundles.
        bundle, row, start_ns = bundle_of(number), dataset.rows[number], count * 1_000_000_000
        for repeat in range(_REPEATS):
            for tracker in trackers.values():
                tracker.process(replace(bundle.header, t_ns=start_ns + repeat * _REPEAT_NS), bundle.frames)
        target = ScreenPoint(screens[row["screen"]], *row["pixel"].tolist())
        looks.append(Look(target, start_ns, start_ns + _REPEATS * _REPEAT_NS))
    if looks:
        trackers["paper_split"].calibrate(looks)

    numbers = dataset.choose([sitter.name], TEST)
    answers = {
        group: (np.full(len(numbers), NO_ANSWER), np.zeros((len(numbers), 2), np.float32)) for group in GROUPS
    }
    for place, number in enumerate(tracked(numbers, sitter.name, len(numbers), progress)):
        bundle = bundle_of(number)
        for group, (screen, pixel) in answers.items():
            if point := trackers[group].process(bundle.header, bundle.frames).point:
                screen[place], pixel[place] = screens.index(point.screen), (point.x_px, point.y_px)
    return {group: score(dataset, numbers, *answer) for group, answer in answers.items()}
