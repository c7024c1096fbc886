"""Bundle adjustment: every lens, every camera's pose and every sheet's pose, from all the corners at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from gazerig_inference.geometry.poses import Optics, from_numbers, inverse, pose, sheet_to_camera, to_numbers
from gazerig_inference.geometry.views import View
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Camera, Matrix, Vector

_LENS, _POSE = 7, 6  # Numbers: focal length, principal x and y, k1, k2, p1, p2; a turn and a shift.
_CAMERA = _LENS + _POSE
# How far each lens number may be from the drawing. A narrow lens hardly shows the last three.
_LENS_SD = np.array([1000, 100, 100, 1, 1, 5e-4, 5e-4])
_CORNER_SD_PX = 0.15
_OUTLIER_PX = 0.5


@dataclass(frozen=True)
class FittedCamera:
    optics: Optics
    to_rig: Matrix
    rms_px: float
    focal_sd_share: float
    principal_sd_px: float
    views: int


def adjust(
    cameras: Sequence[Camera], captures: Sequence[Sequence[View]], print_scale: float
) -> tuple[dict[str, FittedCamera], list[Matrix]]:
    """The cameras, and each capture's sheet-to-rig pose. The first camera stays where it is drawn."""
    problem = _Problem(cameras, captures, print_scale)
    numbers, damping = problem.start, 1e-4
    cost, normal, gradient = problem.linearise(numbers)
    for _ in range(60):  # Levenberg and Marquardt.
        trial = numbers - np.linalg.solve(normal + damping * np.diag(np.diag(normal)), gradient)
        attempt = problem.linearise(trial)
        if attempt[0] > cost and damping < 1e3:
            damping *= 10
            continue
        numbers, gain, damping = trial, cost - attempt[0], damping / 20
        cost, normal, gradient = attempt
        if gain < 0.01:
            break
    sd = np.sqrt(np.abs(np.diag(np.linalg.inv(normal))))
    fitted = {}
    for index, camera in enumerate(cameras):
        own, own_sd = (values[index * _CAMERA :][:_CAMERA] for values in (numbers, sd))
        misses = [problem.miss(numbers, *seen)[0] for seen in problem.views if seen[0].camera == camera.name]
        fitted[camera.name] = FittedCamera(
            optics=_optics(own),
            to_rig=inverse(from_numbers(own[_LENS:])),
            rms_px=float(np.sqrt(2 * np.mean(np.concatenate(misses) ** 2))),
            focal_sd_share=own_sd[0] / own[0],
            principal_sd_px=own_sd[1:3].max(),
            views=len(misses),
        )
    return fitted, [from_numbers(own) for own in numbers[len(cameras) * _CAMERA :].reshape(-1, _POSE)]


def _optics(lens: Vector) -> Optics:
    return Optics(
        np.array([[lens[0], 0, lens[1]], [0, lens[0], lens[2]], [0, 0, 1]]), np.append(lens[3:7], 0)
    )


class _Problem:
    """Its numbers are each camera's lens and rig-to-camera pose, then each capture's sheet-to-rig pose."""

    def __init__(
        self, cameras: Sequence[Camera], captures: Sequence[Sequence[View]], print_scale: float
    ) -> None:
        self._print_scale = print_scale
        first = {camera.name: index * _CAMERA for index, camera in enumerate(cameras)}
        sheets_start = len(cameras) * _CAMERA
        self.views = [
            (
                view,
                np.r_[
                    first[view.camera] + np.arange(_CAMERA), sheets_start + index * _POSE + np.arange(_POSE)
                ],
            )
            for index, capture in enumerate(captures)
            for view in capture
        ]
        camera_poses, sheet_poses = _first_guess(cameras, captures)
        numbers = []
        for camera in cameras:
            lens = [camera.intrinsics[0, 0], *camera.intrinsics[:2, 2], *camera.lens.distortion[:4]]
            numbers.append(np.append(np.array(lens), to_numbers(inverse(camera_poses[camera.name]))))
        self.start = np.concatenate([*numbers, *map(to_numbers, sheet_poses)])
        self._prior = np.zeros(len(self.start))
        self._prior[:sheets_start] = np.tile(np.append(_LENS_SD**-2.0, np.zeros(_POSE)), len(cameras))
        self._held = np.arange(_LENS, _CAMERA)

    def miss(self, numbers: Vector, view: View, columns: NDArray[np.intp]) -> tuple[Vector, Matrix]:
        """Projected minus seen corners, and their derivatives by the view's own numbers."""
        lens, camera, sheet = np.split(numbers[columns], [_LENS, _CAMERA])
        turn, shift, *parts = cv2.composeRT(sheet[:3], sheet[3:], camera[:3], camera[3:])
        pixels, slopes = cv2.projectPoints(view.corners_mm * self._print_scale, turn, shift, *_optics(lens))
        by_sheet, by_camera = (
            slopes[:, :6] @ np.block([parts[i : i + 2], parts[i + 4 : i + 6]]) for i in (0, 2)
        )
        by_lens = np.column_stack([slopes[:, 6] + slopes[:, 7], slopes[:, 8:14]])
        return pixels.ravel() - view.corners_px.ravel(), np.hstack([by_lens, by_camera, by_sheet])

    def linearise(self, numbers: Vector) -> tuple[float, Matrix, Vector]:
        """The cost, under Cauchy's loss, and its normal equations."""
        normal, gradient = np.diag(self._prior), self._prior * (numbers - self.start)
        cost = float(gradient @ (numbers - self.start))
        for view, columns in self.views:
            miss, slopes = self.miss(numbers, view, columns)
            excess = 1 + (miss / _OUTLIER_PX) ** 2
            cost += float(np.log(excess).sum()) * (_OUTLIER_PX / _CORNER_SD_PX) ** 2
            weighted = slopes.T / (excess * _CORNER_SD_PX**2)
            normal[np.ix_(columns, columns)] += weighted @ slopes
            gradient[columns] += weighted @ miss
        normal[self._held] = normal[:, self._held] = gradient[self._held] = 0
        normal[self._held, self._held] = 1
        return cost, normal, gradient


def _first_guess(
    cameras: Sequence[Camera], captures: Sequence[Sequence[View]]
) -> tuple[dict[str, Matrix], list[Matrix]]:
    """Chain from the first camera to the others through the sheets that two saw at once."""
    optics = {camera.name: Optics.of(camera) for camera in cameras}
    seen = [
        {view.camera: sheet_to_camera(view, optics[view.camera]) for view in capture} for capture in captures
    ]
    placed = {cameras[0].name: pose(cameras[0].rotation, cameras[0].position_mm)}
    for _ in cameras:
        for capture in seen:
            if known := next((name for name in capture if name in placed), None):
                sheet = placed[known] @ capture[known]
                placed = {name: sheet @ inverse(own) for name, own in capture.items()} | placed
    if apart := [camera.name for camera in cameras if camera.name not in placed]:
        raise GazerigError(
            f"No capture ties {' and '.join(apart)} to camera {cameras[0].name}. "
            "Capture the board again, held so that two cameras see it at once."
        )
    return placed, [next(placed[name] @ own for name, own in capture.items()) for capture in seen]
