"""Eyes whose every measure is known, and real ones, for pasting into frames."""

import csv
from typing import NamedTuple

import cv2
import numpy as np

from gazerig_inference.features import Ellipse

PUPIL = Ellipse(80.3, 59.6, 15.0, 13.0, 30.0)


def draw_eye(pupil=PUPIL, glints=((75.2, 64.7),), lid=-1.5, levels=(8, 24, 70), seed=0, shape=(120, 160)):
    """About 7.5 px/mm. `lid` is the upper lid's edge, in pupil radii below the pupil's centre."""
    y, x = (np.mgrid[: 4 * shape[0], : 4 * shape[1]] + 0.5) / 4 - 0.5
    dx, dy, angle = x - pupil.x, y - pupil.y, np.radians(pupil.angle_deg)
    u, v = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
    dark, iris, skin = levels
    inside = [dy < lid * pupil.a, np.hypot(u / pupil.a, v / pupil.b) < 1, np.hypot(dx, dy) < 44]
    fine = np.select(inside, [skin, dark, iris], skin).astype(np.float32)
    picture = cv2.GaussianBlur(cv2.resize(fine, shape[::-1], interpolation=cv2.INTER_AREA), (0, 0), 0.9)
    y, x = np.mgrid[: shape[0], : shape[1]]
    for glint_x, glint_y in glints:
        picture += 400 * np.exp(-((x - glint_x) ** 2 + (y - glint_y) ** 2) / (2 * 1.1**2))
    return np.random.default_rng(seed).normal(picture, 1.0).round().clip(0, 255).astype(np.uint8)


def paste(frame, picture, x, y):
    frame[y : y + picture.shape[0], x : x + picture.shape[1]] = picture


def finds(eyes, place, within_px):
    return any(eye.pupil and np.hypot(*np.subtract(eye.pupil[:2], place)) <= within_px for eye in eyes)


class Labelled(NamedTuple):
    picture: np.ndarray
    pupil: tuple | None  # None if the eye is shut.
    subject: str


def read_set(folder):
    with (folder / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["pupil_x"] or row["eye_open"] == "0"]
    return [
        Labelled(
            cv2.imread(str(folder / row["file"]), cv2.IMREAD_GRAYSCALE),
            (float(row["pupil_x"]), float(row["pupil_y"])) if row["pupil_x"] else None,
            row["subject"],
        )
        for row in rows
    ]


def enlarged(labelled, factor):
    picture = cv2.resize(labelled.picture, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    return picture, np.add(labelled.pupil, 0.5) * factor - 0.5
