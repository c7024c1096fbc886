"""Eyelashes, as curves that ride on the lids."""

import numpy as np

from gazerig_protocol.rig import Matrix, Vector
from gazerig_sim.scene.face import Picture
from gazerig_sim.scene.optics import LIDS_MM, OPENING_MM, lid_edges
from gazerig_sim.scene.person import Person
from gazerig_sim.scene.raster import kernel

JOINTS = 5
WIDTH_MM = 0.11
_UPPER, _LOWER = 85, 35


def grow_lashes(person: Person, rng: np.random.Generator) -> Matrix:
    """A row for each lash: place along the lid, 1 if upper and -1 if lower, length, lift, and splay."""
    count = _UPPER + _LOWER
    place = rng.uniform(-0.95, 0.75, count)  # None grow beside the nose.
    upper = np.arange(count) < _UPPER
    length = person.lash_mm * np.where(upper, 1, 0.55) * rng.uniform(0.6, 1.1, count) * (1 - 0.4 * place**2)
    lift = rng.normal(np.where(upper, person.lash_lift_rad, 0.5), 0.16)
    splay = 0.65 * place + rng.normal(0, 0.15, count) + 0.12 * np.sin(25 * place)  # They clump.
    return np.column_stack([place, np.where(upper, 1, -1), length, lift, splay])


@kernel
def lid_point(x: float, y: float) -> tuple[float, float, float]:
    return x, y, -LIDS_MM[2] * max(1 - (x / LIDS_MM[0]) ** 2 - (y / LIDS_MM[1]) ** 2, 0.0) ** 0.5


@kernel
def pose_lashes(lashes: Matrix, nasal: float, lids_mm: Vector, out: Picture) -> None:
    """The joints of every lash. `lids_mm` holds both lids' heights, and the upper one's at rest."""
    for n in range(len(lashes)):
        side, step = lashes[n, 1], lashes[n, 2] / (JOINTS - 1)
        x = lashes[n, 0] * nasal * OPENING_MM
        top, bottom = lid_edges(x, nasal, lids_mm[0], lids_mm[1])
        x, y, z = lid_point(x, top + 0.35 if side > 0 else bottom - 1.0)
        lift = lashes[n, 3] + ((lids_mm[0] - lids_mm[2]) / LIDS_MM[1] if side > 0 else 0.0)
        for joint in range(JOINTS):
            out[0, n * JOINTS + joint], out[1, n * JOINTS + joint], out[2, n * JOINTS + joint] = x, y, z
            x += step * lashes[n, 4] * nasal
            y += step * side * np.sin(lift)
            z -= step * np.cos(lift)
            lift += 0.25
