"""The head's shape and skin, as a mesh of rings from crown to collar. The eyes are drawn over it."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import PchipInterpolator

from gazerig_protocol.rig import Matrix
from gazerig_sim.scene.person import Person

Picture = NDArray[np.float32]
TEXELS = 6  #: Along each side of a cell of the mesh.
_AXIS_Z_MM = 70.0
_SQUARENESS = 2.5
# Height, half-width, and how far the front and the back are from the head's vertical axis.
_PROFILE_MM = np.array(
    [
        (-260, 230, 70, 110),
        (-195, 170, 52, 95),
        (-165, 72, 40, 75),
        (-135, 53, 42, 62),
        (-119, 52, 52, 60),
        (-112, 53, 82, 60),
        (-100, 55, 93, 60),
        (-84, 60, 92, 62),
        (-65, 65, 96, 68),
        (-40, 70, 93, 85),
        (-15, 73, 90, 95),
        (5, 73, 89, 98),
        (22, 74, 93, 100),
        (50, 75, 89, 98),
        (78, 67, 76, 86),
        (100, 46, 50, 60),
        (111, 20, 22, 26),
        (114, 0.5, 0.5, 0.5),
    ]
)


class Face(NamedTuple):
    points_mm: Picture  #: 3 x rings x columns.
    normals: Picture
    albedo: Picture  #: With the shadow of hollows baked in.


def mottle(rng: np.random.Generator, shape: tuple[int, ...], across: float, down: float) -> Picture:
    """Smooth noise of unit spread."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), across, sigmaY=down)
    return np.asarray(noise / noise.std(), np.float32)


def _bump(x: Matrix, y: Matrix, at: tuple[float, float], size: tuple[float, float]) -> Matrix:
    return np.exp(-0.5 * (((x - at[0]) / size[0]) ** 2 + ((y - at[1]) / size[1]) ** 2))


def _step(value: Matrix) -> Matrix:
    return 0.5 + 0.5 * np.tanh(value)


def build_face(person: Person) -> Face:
    rng = np.random.default_rng([person.seed, 3])
    eye_x = abs(person.eyes[0].centre_mm[0])
    # Rings and columns crowd where the features are.
    heights = np.r_[-260:-120:14.0, -120:-84:3.0, -84:30:2.0, 30:108:6.0, 108, 111, 113, 114]
    around = np.linspace(-1, 1, 97)
    angle, y = np.meshgrid(np.pi * (0.27 * around + 0.73 * around**5), heights)
    width, front, back = np.moveaxis(PchipInterpolator(_PROFILE_MM[:, 0], _PROFILE_MM[:, 1:])(y), -1, 0)
    sin, cos = np.sin(angle), np.cos(angle)
    reach = (np.abs(sin) ** _SQUARENESS + np.abs(cos) ** _SQUARENESS) ** (-1 / _SQUARENESS)
    chin = 1 - 0.25 * _bump(y, cos, (-105, 1), (22, 0.3))
    x = width * reach * sin * chin * (eye_x / 31.5) ** 0.5
    x *= 1 + person.youth * np.interp(y, [-195, -135, -70, 0, 60], [-0.25, 0.05, 0.2, 0.14, 0.24])
    z = _AXIS_Z_MM - np.where(cos > 0, front, back) * reach * cos
    facing, side = _step(8 * cos - 2), _side_mm(x, y, person.youth)
    z -= facing * _relief_mm(side, y, eye_x, person.youth, rng)
    lids = -13.6 * np.sqrt(np.clip(1 - ((side - eye_x) / 18) ** 2 - (y / 15) ** 2, 0, 1))
    z = np.where((facing > 0.5) & (lids < 0), -np.logaddexp(-z / 1.5, -lids / 1.5) * 1.5, z)
    x += np.sign(x) * 13 * _bump(z, y, (88, -12), (8, 17))  # Ears.

    if person.patched is not None:
        z -= facing * _patch(person, x, y) * np.maximum(z + 19, 0)

    points = np.array([x, y + 0.33 * person.youth * np.maximum(-12 - y, 0), z])  # An infant's jaw is short.
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=2), axis=0)
    normals /= np.linalg.norm(normals, axis=0)
    hollow = np.clip(facing * (z - cv2.GaussianBlur(z, (0, 0), 4)), -1, 6)
    x, y, z, hollow = (
        np.asarray(cv2.resize(plane, None, fx=TEXELS, fy=TEXELS), np.float64) for plane in (x, y, z, hollow)
    )
    albedo = _albedo(_side_mm(x, y, person.youth), y, z, eye_x, person.youth, rng) * (1 - 0.05 * hollow)
    if person.patched is not None:
        albedo += _step((30 - z) / 8) * _patch(person, x, y) * (1.1 - albedo)
    return Face(points.astype(np.float32), normals.astype(np.float32), albedo.astype(np.float32))


def _side_mm(x: Matrix, y: Matrix, youth: float) -> Matrix:
    """How far from the midline a point would be on an adult, whose nose and mouth are wider."""
    return np.asarray(np.abs(x) * (1 + youth * np.interp(y, [-65, -15], [0.45, 0])))


def _patch(person: Person, x: Matrix, y: Matrix) -> Matrix:
    """1 where a sticking plaster covers an eye."""
    eye_x = person.eyes[person.patched or 0].centre_mm[0]
    return _step(12 * (1 - np.hypot((x - 1.15 * eye_x) / 27, y / 22)))


def _relief_mm(side: Matrix, y: Matrix, eye_x: float, youth: float, rng: np.random.Generator) -> Matrix:
    """How far the features stand out from a smooth head."""
    ridge = PchipInterpolator([-300, -48, -43, -35, -20, 0, 12, 300], [0, 0, 11, 21, 14, 3, 0, 0])(y)
    nose = rng.uniform(0.85, 1.1) * ridge * np.exp(-0.5 * (side / np.interp(y, [-40, -10], [8.5, 6])) ** 2)
    return np.asarray(
        nose * (1 - 0.45 * youth)
        + 7 * _bump(side, y, (14, -39), (4, 4.5))  # Wings of the nose.
        - 11 * _bump(side, y, (eye_x - 3, 1), (16, 11))  # Sockets.
        + 2.5 * _bump(side, y, (eye_x - 4, 20), (20, 6))  # Brow.
        + (4 + 7 * youth) * _bump(side, y, (42, -30), (15, 15))  # Cheeks.
        + 4.5 * _bump(side, y, (0, -63), (15, 3.5))  # Lips.
        + 5 * _bump(side, y, (0, -74), (13, 3.5))
        - 2.5 * _bump(side, y, (0, -68), (22, 1.8))
        - 1.0 * _bump(side, y, (0, -55), (2.5, 5))
        + 4 * _bump(side, y, (0, -100), (15, 8))  # Chin.
    )


def _albedo(
    side: Matrix, y: Matrix, z: Matrix, eye_x: float, youth: float, rng: np.random.Generator
) -> Matrix:
    front = _step((30 - z) / 8)
    skin = 1 + 0.012 * mottle(rng, y.shape, 1.5, 1.5) + 0.018 * mottle(rng, y.shape, 12, 12)
    out = side - eye_x
    arch = rng.uniform(18, 22) - 0.011 * (out - 5) ** 2
    thickness = rng.uniform(2.4, 3.8) * np.interp(out, [-20, -10, 26], [0.9, 1.1, 0.45])
    brow = np.exp(-0.5 * ((y - arch) / thickness) ** 2) * _step((out + 19) / 3) * _step((25 - out) / 4)
    brow *= 1 - 0.65 * youth
    skin *= 1 - front * np.clip(
        brow * rng.uniform(0.45, 0.7) * (1 + 0.25 * mottle(rng, y.shape, 2.5, 1)), 0, 0.85
    )
    mouth = y + 68 - 0.0015 * side**2 + 0.8 * np.exp(-((side / 4) ** 2))
    lips = _step((1 - (side / 25) ** 2 - (mouth / 8.5) ** 2) * 5)
    skin *= 1 - front * (0.08 * lips + 0.65 * np.exp(-0.5 * (mouth / 0.9) ** 2) * _step((24 - side) / 2))
    skin *= 1 - 0.85 * front * _bump(side, y, (8.5, -44), (3.4, 1.7))  # Nostrils.
    skin *= 1 - 0.2 * front * _bump(side, y, (19.5, -41), (1.5, 4))
    skin *= 1 - 0.4 * _bump(y, side, (-124, 0), (9, 60))  # The chin's shadow.
    strands = mottle(rng, y.shape, 1.0, 14)
    hairline = np.interp(z, [-10, 15, 45, 70, 100, 130], [66, 58, 22, 12, 5, -70]) + rng.uniform(-5, 5)
    hair = _step((y - hairline + 2 * strands) / 4)
    hair *= 1 - 0.7 * youth
    shirt = _step((-168 - 18 * _step((60 - z) / 15) - y) / 2)
    return np.asarray(
        (skin * (1 - hair) + hair * rng.uniform(0.2, 0.45) * (1 + 0.2 * strands)) * (1 - 0.5 * shirt)
    )
