"""Find the presses that were made with the eyes somewhere else."""

import numpy as np
from numpy.typing import NDArray

from gazerig_inference.network.dataset import Rows
from gazerig_inference.network.inputs import DIRECTION, ORIGIN, SEEN
from gazerig_protocol.rig import Matrix, Rig

SOONEST_S = 0.25  #: Nobody has looked at a new target and pressed by then.
_ELSEWHERE_DEG = 2.5  # Several times a tracker's error, so that screening cannot flatter a model.
_ELSEWHERE_MEDIANS = 6
_HASTY = 0.75  # Of the person's usual reaction time.
_LEAST_FOR_A_SLOPE = 40


def points_mm(rig: Rig, screens: NDArray[np.int64], pixels: NDArray[np.float32]) -> Matrix:
    places = zip(screens.tolist(), pixels.tolist(), strict=True)
    return np.reshape([rig.screens[screen].point_mm(*pixel) for screen, pixel in places], (-1, 3))


def screen_out(rig: Rig, rows: Rows, reactions_s: NDArray[np.float64]) -> None:
    """Give one person's captures their `reason` where every eye that was seen is far from the target."""
    usable, targets_mm = rows["reason"] == b"", points_mm(rig, rows["screen"], rows["pixel"])
    elsewhere = usable.copy()
    for eye in rows["eyes"].swapaxes(0, 1):
        if (seen := usable & (eye[:, SEEN] > 0)).any():
            misses_deg = _misses_deg(eye[seen, DIRECTION], targets_mm[seen] - eye[seen, ORIGIN])
            elsewhere[seen] &= misses_deg > max(_ELSEWHERE_DEG, _ELSEWHERE_MEDIANS * np.median(misses_deg))
    hasty = reactions_s < _HASTY * np.median(reactions_s)
    rows["reason"][elsewhere] = np.where(hasty, b"mid_saccade", b"looking_elsewhere")[elsewhere]


def _misses_deg(directions: Matrix, toward: Matrix) -> NDArray[np.float64]:
    """What is left after the smooth error of an uncalibrated eye: its kappa, and any spectacles."""
    errors = toward / np.linalg.norm(toward, axis=1, keepdims=True) - directions
    left = errors - np.median(errors, 0)
    terms = np.column_stack([np.ones(len(errors)), directions])
    for _ in range(5 * (len(errors) >= _LEAST_FOR_A_SLOPE)):
        sizes = np.linalg.norm(left, axis=1, keepdims=True)
        weights = 1 / (1 + (sizes / (2 * np.median(sizes) + 1e-9)) ** 2)
        left = errors - terms @ np.linalg.lstsq(terms * weights, errors * weights, rcond=None)[0]
    return np.asarray(np.degrees(np.linalg.norm(left, axis=1)))
