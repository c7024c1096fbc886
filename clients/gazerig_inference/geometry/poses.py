"""Rigid poses as 4 x 4 matrices, and the way a ray leaves the mirror."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from gazerig_inference.geometry.sheets import PAPER_MM
from gazerig_inference.geometry.views import View
from gazerig_protocol.rig import Camera, Matrix, Vector


class Optics(NamedTuple):
    """OpenCV's camera matrix and distortion."""

    matrix: Matrix
    distortion: Vector

    @classmethod
    def of(cls, camera: Camera) -> "Optics":
        return cls(camera.intrinsics, np.array(camera.lens.distortion, np.float64))


class Ray(NamedTuple):
    start_mm: Vector
    direction: Vector


def pose(rotation: Matrix, position_mm: Vector | tuple[float, ...]) -> Matrix:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, position_mm
    return matrix


def inverse(matrix: Matrix) -> Matrix:
    return pose(matrix[:3, :3].T, -matrix[:3, 3] @ matrix[:3, :3])


def from_numbers(numbers: Vector) -> Matrix:
    return pose(Rotation.from_rotvec(numbers[:3]).as_matrix(), numbers[3:])


def to_numbers(matrix: Matrix) -> Vector:
    return np.append(Rotation.from_matrix(matrix[:3, :3]).as_rotvec(), matrix[:3, 3])


def moved(matrix: Matrix, points_mm: Matrix) -> Matrix:
    return np.asarray(points_mm @ matrix[:3, :3].T + matrix[:3, 3])


def best_fit(source_mm: Matrix, target_mm: Matrix) -> Matrix:
    """The rigid motion that takes one set of points closest to another."""
    turn = Rotation.align_vectors(target_mm - target_mm.mean(0), source_mm - source_mm.mean(0))[0].as_matrix()
    return pose(turn, target_mm.mean(0) - turn @ source_mm.mean(0))


def sheet_to_camera(view: View, optics: Optics) -> Matrix:
    _, turn, shift = cv2.solvePnP(view.corners_mm, view.corners_px, *optics, flags=cv2.SOLVEPNP_SQPNP)
    return from_numbers(np.append(turn, shift))


def reflect(pixel: Vector, optics: Optics, camera_to_rig: Matrix, mirror_to_rig: Matrix) -> Ray:
    """From the mirror towards whatever is seen in it at a pixel."""
    ahead = np.append(cv2.undistortPoints(pixel.reshape(1, 1, 2), *optics), 1.0)
    direction = camera_to_rig[:3, :3] @ ahead / np.linalg.norm(ahead)
    normal, camera_mm = mirror_to_rig[:3, 2], camera_to_rig[:3, 3]
    distance_mm = ((mirror_to_rig[:3, 3] - camera_mm) @ normal + PAPER_MM) / (direction @ normal)
    return Ray(camera_mm + distance_mm * direction, direction - 2 * (direction @ normal) * normal)
