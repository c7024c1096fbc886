"""What glasses add to a picture: a frame, and the LEDs' glare on both surfaces of each lens."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.rig import Matrix
from gazerig_sim.scene.face import Picture
from gazerig_sim.scene.person import Glasses, Person
from gazerig_sim.scene.posture import lens_frame
from gazerig_sim.scene.raster import kernel

GLARE_AREA_MM2 = 120.0
GLARE_SIZE_MM = 0.45
_RIM_RADIUS_MM = 1.2


def _lens_axes(glasses: Glasses) -> tuple[Matrix, Matrix]:
    centre_mm, normal = lens_frame(glasses)
    return centre_mm, np.array([(1, 0, 0), (0, -normal[2], normal[1]), normal])


@functools.lru_cache(maxsize=1)
def frame_mm(person: Person) -> Picture:
    """Points close together along the rims, the bridge and the arms, as columns."""
    assert person.glasses
    centre_mm, axes = _lens_axes(person.glasses)
    angle = np.linspace(0, math.tau, 260)
    outline = np.column_stack([np.cos(angle), np.sin(angle)])
    outline *= (outline**4).sum(1, keepdims=True) ** -0.25 * person.glasses.half_size_mm
    parts = []
    for eye in person.eyes:
        middle_mm = centre_mm + eye.centre_mm
        inner, outer = (
            middle_mm + np.array([s * person.glasses.half_size_mm[0], 9, -1]) for s in (eye.nasal, -eye.nasal)
        )
        hinge = outer + np.array([-8 * eye.nasal, 0, 3])
        parts += [
            middle_mm + outline @ axes[:2],
            np.linspace(inner, (0, inner[1] + 2, inner[2] - 1), 20),
            np.linspace(outer, hinge, 20),
            np.linspace(hinge, (-81 * eye.nasal, 6, 85), 180),
        ]
    return np.ascontiguousarray(np.vstack(parts).T, np.float32)


def glare_mm(glasses: Glasses, halfway: Matrix) -> tuple[Matrix, NDArray[np.intp]]:
    """Where a lens mirrors LEDs into the camera, and which LED each place mirrors."""
    centre_mm, axes = _lens_axes(glasses)
    across_mm = np.multiply.outer(glasses.surface_radii_mm, halfway @ axes[:2].T)
    surface, source = np.nonzero(((across_mm / glasses.half_size_mm) ** 4).sum(-1) < 1)
    return centre_mm + across_mm[surface, source] @ axes[:2], source


@kernel
def draw_frame(spots: Picture, focal_px: float, level: float, picture: Picture, depth: Picture) -> None:
    for n in range(spots.shape[1]):
        x, y, z = spots[0, n], spots[1, n], spots[2, n]
        radius = _RIM_RADIUS_MM * focal_px / z
        for j in range(max(math.ceil(y - radius), 0), min(math.floor(y + radius) + 1, picture.shape[0])):
            for i in range(max(math.ceil(x - radius), 0), min(math.floor(x + radius) + 1, picture.shape[1])):
                if z < depth[j, i] and (i - x) ** 2 + (j - y) ** 2 < radius * radius:
                    picture[j, i], depth[j, i] = level, z
