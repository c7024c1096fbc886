"""Contact sheets, on which a researcher finds the captures to exclude."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from gazerig_dataset.progress import Progress, tracked
from gazerig_inference.network.dataset import Dataset
from gazerig_inference.network.inputs import CROP_PX

_COLUMNS, _ROWS, _SAMPLE_ROWS = 12, 20, 2
_CELL_PX = (2 * CROP_PX + 6, CROP_PX + 20)
_INK = {False: (225, 225, 225), True: (90, 150, 255)}
_BRIGHTER = (255 * np.linspace(0, 1, 256) ** 0.7).astype(np.uint8)


def draw_sheets(dataset: Dataset, progress: Progress) -> None:
    """A sample of each fate on `contact-sheet.png`, and every capture under `sheets`."""
    sample: list[int | None] = []
    for reason in sorted(set(dataset.reasons.tolist())):
        numbers = np.flatnonzero(dataset.reasons == reason)
        chosen = numbers[np.unique(np.linspace(0, len(numbers) - 1, _SAMPLE_ROWS * _COLUMNS).astype(int))]
        sample += [*chosen.tolist(), *[None] * (-len(chosen) % _COLUMNS)]
    _draw(dataset, sample, dataset.folder / "contact-sheet.png")
    (dataset.folder / "sheets").mkdir()
    everything = range(len(dataset.rows))
    firsts = everything[:: _COLUMNS * _ROWS]
    for first in tracked(firsts, "Contact sheets", len(firsts), progress):
        _draw(dataset, everything[first:][: _COLUMNS * _ROWS], dataset.folder / "sheets" / f"{first:06}.jpg")


def _draw(dataset: Dataset, numbers: Sequence[int | None], path: Path) -> None:
    width, height = _CELL_PX
    sheet = np.full((-(-len(numbers) // _COLUMNS) * height, _COLUMNS * width, 3), 24, np.uint8)
    for place, number in enumerate(numbers):
        if number is not None:
            cell, reason = (
                sheet[place // _COLUMNS * height :, place % _COLUMNS * width + 3 :],
                dataset.reasons[number],
            )
            cell[:CROP_PX, : 2 * CROP_PX] = _BRIGHTER[np.hstack(dataset.rows["crops"][number][::-1])][
                ..., None
            ]
            label = f"{number} {reason.removeprefix('looking_')}"
            cv2.putText(
                cell,
                label,
                (0, CROP_PX + 13),
                cv2.FONT_HERSHEY_SIMPLEX,
                0.38,
                _INK[bool(reason)],
                1,
                cv2.LINE_AA,
            )
    cv2.imencode(path.suffix, sheet)[1].tofile(path)
