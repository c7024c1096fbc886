"""Eye regions, by a linear SVM on edge orientation histograms in a sliding window."""

import math
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazerig_inference.features.kernel import Image, Levels, kernel
from gazerig_inference.preferential.files import Finder, decode
from gazerig_protocol.errors import GazerigError

ROWS, COLUMNS, BINS = 4, 6, 12
_STRIDE_PX = 3  # Half a cell, in a picture reduced until an adult's eye fills the window.
_SIZES = (0.95, 0.75, 1.2)  # Millimetres to the reduced pixel: the usual, an infant's, a near adult's.
_WEAKEST = 0.06  # Of gradients, as a share of the level around them.
_LEAST_SCORE = -0.6  # Lenient, since a region must also hold glints and a pupil.
_MOST_REGIONS, _APART_CELLS = 3, 11
_ON_EYE_MM, _OFF_EYE_MM = 2.5, 11.0
_MINING_ROUNDS, _MINED = 3, 25


class Region(NamedTuple):
    score: float
    x: float
    y: float


class Sheet(NamedTuple):
    """The histograms of one level of the pyramid. Cells overlap by half."""

    cells: Levels
    frame_px: float  #: Between one cell and the next.

    def centres(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Of the windows in the frame: x by column, and y by row."""
        rows, columns, _ = self.cells.shape
        return (
            (np.arange(columns - 2 * COLUMNS + 2) + COLUMNS) * self.frame_px - 0.5,
            (np.arange(rows - 2 * ROWS + 2) + ROWS) * self.frame_px - 0.5,
        )

    def window(self, row: int, column: int) -> Levels:
        values = self.cells[row : row + 2 * ROWS : 2, column : column + 2 * COLUMNS : 2].ravel()
        return np.asarray(values / math.sqrt(values @ values + 1))


def shipped_finder() -> Finder:
    """Trained on rendered adults and infants."""
    return decode((files(__package__) / "finder.json").read_bytes(), Finder, "the shipped eye finder")


def pyramid(frame: Image, px_per_mm: float) -> Iterator[Sheet]:
    step = max(int(px_per_mm * min(_SIZES)), 1)
    height, width = (n // step for n in frame.shape)
    whole = frame[: height * step, : width * step]
    base = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA).astype(np.float32)
    for size in _SIZES:
        shrink = step / (size * px_per_mm)
        if min(height, width) * shrink > 2 * _STRIDE_PX * (COLUMNS + 1):
            picture = cv2.resize(base, None, fx=shrink, fy=shrink)
            across, down = (cv2.Sobel(picture, cv2.CV_32F, dx, 1 - dx, ksize=1) for dx in (1, 0))
            planes = (np.asarray(plane, np.float32) for plane in (picture, *cv2.cartToPolar(across, down)))
            yield Sheet(_histograms(*planes), _STRIDE_PX * size * px_per_mm)


def find_regions(frame: Image, px_per_mm: float, finder: Finder) -> Iterator[Region]:
    """The likeliest eyes of each size in turn, so that a caller who has found both pays for no more."""
    weights, apart = _weights(finder), np.ones((_APART_CELLS,) * 2, np.uint8)
    for sheet in pyramid(frame, px_per_mm):
        scores, (xs, ys) = _scan(sheet.cells, weights) + finder.bias, sheet.centres()
        peaks = np.argwhere((scores > _LEAST_SCORE) & (scores == cv2.dilate(scores, apart)))
        found = [Region(float(scores[j, i]), float(xs[i]), float(ys[j])) for j, i in peaks]
        yield from sorted(found, reverse=True)[:_MOST_REGIONS]


class Labelled(NamedTuple):
    """A frame's histograms, and where its open eyes are."""

    sheets: Sequence[Sheet]
    eyes_px: Sequence[tuple[float, float]]
    px_per_mm: float


def train_finder(frames: Sequence[Labelled]) -> Finder:
    """Windows on eyes against random others, and then against those that it still takes for eyes."""
    from sklearn.svm import LinearSVC

    rng = np.random.default_rng(0)
    sheets = [(sheet, _distances_mm(sheet, frame)) for frame in frames for sheet in frame.sheets]
    eyes = [sheet.window(j, i) for sheet, off_mm in sheets for j, i in np.argwhere(off_mm < _ON_EYE_MM)]
    if len(eyes) < 100:
        raise GazerigError("These frames show too few eyes to train on. Record at least 20 whole frames.")
    others: list[Levels] = []
    finder = None
    for _ in range(_MINING_ROUNDS):
        for sheet, off_mm in sheets:
            scores = (
                _scan(sheet.cells, _weights(finder)) + finder.bias if finder else rng.random(off_mm.shape)
            )
            scores[off_mm < _OFF_EYE_MM] = -np.inf
            worst = np.argsort(scores, None)[-_MINED:]
            others += [sheet.window(*divmod(k, scores.shape[1])) for k in worst if scores.flat[k] > -1]
        labels = np.arange(len(eyes) + len(others)) < len(eyes)
        svm = LinearSVC(C=1.0, dual=False).fit(np.array(eyes + others), labels)
        finder = Finder(weights=svm.coef_[0].round(4).tolist(), bias=round(float(svm.intercept_[0]), 4))
    assert finder
    return finder


def _weights(finder: Finder) -> Levels:
    return np.array(finder.weights, np.float32).reshape(ROWS, COLUMNS, BINS)


def _distances_mm(sheet: Sheet, frame: Labelled) -> NDArray[np.float64]:
    xs, ys = sheet.centres()
    distances_px = [np.hypot(xs - x, ys[:, None] - y) for x, y in frame.eyes_px]
    return np.asarray(np.min(distances_px, 0) / frame.px_per_mm)


@kernel
def _histograms(picture: Levels, magnitude: Levels, angle: Levels) -> Levels:
    """Each vote is shared between two bins. The square root keeps glare from drowning a cell."""
    rows, columns = picture.shape[0] // _STRIDE_PX, picture.shape[1] // _STRIDE_PX
    halves = np.zeros((rows, columns, BINS + 2), np.float32)
    for y in range(rows * _STRIDE_PX):
        for x in range(columns * _STRIDE_PX):
            vote = magnitude[y, x]
            if vote > _WEAKEST * picture[y, x] + 1:
                place = angle[y, x] * (BINS / math.tau)
                low = int(place)
                halves[y // _STRIDE_PX, x // _STRIDE_PX, low] += vote * (1 + low - place)
                halves[y // _STRIDE_PX, x // _STRIDE_PX, low + 1] += vote * (place - low)
    halves[:, :, 0] += halves[:, :, BINS]
    cells = np.empty((rows - 1, columns - 1, BINS), np.float32)
    for j in range(rows - 1):
        for i in range(columns - 1):
            for k in range(BINS):
                upper, lower = (
                    halves[j, i, k] + halves[j, i + 1, k],
                    halves[j + 1, i, k] + halves[j + 1, i + 1, k],
                )
                cells[j, i, k] = math.sqrt(upper + lower)
    return cells


@kernel
def _scan(cells: Levels, weights: Levels) -> Levels:
    """The weights' product with every window, each scaled to unit length."""
    rows, columns = cells.shape[0] - 2 * ROWS + 2, cells.shape[1] - 2 * COLUMNS + 2
    planes = np.ascontiguousarray(cells.transpose(0, 2, 1))
    energies = (planes * planes).sum(1)
    scores, norms = np.zeros((rows, columns), np.float32), np.ones((rows, columns), np.float32)
    for j in range(rows):
        score, norm = scores[j], norms[j]
        for row in range(ROWS):
            for column in range(COLUMNS):
                energy = energies[j + 2 * row, 2 * column :]
                for i in range(columns):
                    norm[i] += energy[i]
                for k in range(BINS):
                    weight, plane = weights[row, column, k], planes[j + 2 * row, k, 2 * column :]
                    for i in range(columns):
                        score[i] += weight * plane[i]
    scores /= np.sqrt(norms)
    return scores
