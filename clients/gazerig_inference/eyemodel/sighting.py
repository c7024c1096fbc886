"""One eye in one bundle: from what the cameras found, to a fitted state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gazerig_inference.eyemodel import anatomy as an
from gazerig_inference.eyemodel import forward as fw
from gazerig_inference.eyemodel import matching
from gazerig_inference.eyemodel.vectors import helper, kernel
from gazerig_inference.features import Eye
from gazerig_inference.features.conic import Shape
from gazerig_protocol.rig import Camera, Matrix, Vector

EDGE_SD_PX = 0.35
_EDGE_GROUPS, _EDGE_POINTS = 28, 64  # From one view: as a rule, and at most.
_SPOTS = 12
_GLINT_REACH_MM = 7.0  # From the pupil's centre.
_GLINT_AREA_MM2 = 1.6  # Anything larger is glare on spectacles.
_MAX_SD_RAD = math.radians(1.5)
_STEADY_RAD = math.radians(3)
_STEREO_SD_MM = 15.0
_MAX_SHIFT_MM = 2.5
_MIN_MARGIN = 0.5
_MAX_PIVOT_SDS = 3.0
_MAX_EDGE_MISFIT = 0.9


class Viewpoint:
    """A camera's geometry, in the form that the kernels take."""

    def __init__(self, camera: Camera) -> None:
        matrix = camera.intrinsics
        self.name = camera.name
        self.size_px = camera.size_px
        self._position_mm, self.position_mm = camera.position_mm, np.array(camera.position_mm)
        self.rotation = camera.rotation
        self.pixels_per_mm = matrix[0, 0] / math.dist(camera.position_mm, camera.aim_mm)
        self.row = np.r_[self.position_mm, self.rotation.T.ravel(), matrix[0, 0], 0, 0, 0]
        self.lens = np.array([matrix[0, 0], matrix[0, 2], matrix[1, 2], *camera.lens.distortion])

    def pixel(self, point_mm: Vector) -> tuple[float, float] | None:
        """Where a point is in the frame, or None if it is outside."""
        x, y, inside = _pixel(self.row, self.lens, point_mm)
        return (x, y) if inside and 0 <= x < self.size_px[0] and 0 <= y < self.size_px[1] else None

    def cosine(self, eye_mm: Sequence[float], direction: Sequence[float]) -> float:
        """Of the angle between the camera and a line of sight."""
        (x, y, z), (u, v, w), (a, b, c) = self._position_mm, eye_mm, direction
        return ((x - u) * a + (y - v) * b + (z - w) * c) / math.dist(self._position_mm, eye_mm)

    def outline(
        self, pupil_mm: Vector, sight: Vector, radius_mm: float, traits: Vector, head: Matrix
    ) -> Shape | None:
        """About how a pupil there would look, or None if it is outside the frame."""
        shape, inside = _outline(self.row, self.lens, pupil_mm, sight, radius_mm, traits, head)
        return (
            shape if inside and 0 <= shape[0] < self.size_px[0] and 0 <= shape[1] < self.size_px[1] else None
        )

    def point_mm(self, x_px: float, y_px: float, near_mm: Vector) -> Vector:
        """The point on a pixel's ray that is as deep in the picture as another."""
        ray = self.rotation @ (*_ideal_point(self.lens, x_px, y_px), 1.0)
        return np.asarray(self.position_mm + ray * ((near_mm - self.position_mm) @ self.rotation[:, 2]))


Found = tuple[Viewpoint, Eye]


@dataclass(frozen=True)
class Sighting:
    """A fitted eye, with all that is needed to fit it again under other traits."""

    cameras: tuple[str, ...]
    channels: tuple[int, ...]  #: Of the rows of `leds`.
    head: Matrix
    expected: Vector
    views: Matrix
    leds: Matrix
    marks: Matrix
    state: Vector
    report: Vector

    @property
    def centre_mm(self) -> Vector:
        return self.state[:3]

    @property
    def origin_mm(self) -> Vector:
        return self.report[:3]

    @property
    def direction(self) -> Vector:
        return self.report[3:6]

    @property
    def pupil_mm(self) -> float:
        return 2 * float(self.state[fw.PUPIL_RADIUS])

    @property
    def radius_sd_mm(self) -> float:
        return float(self.report[matching.RADIUS_SD])

    @property
    def glints(self) -> Matrix:
        return self.marks[len(self.marks) - int(self.report[matching.GLINTS]) :]

    @cached_property
    def sd_rad(self) -> float:
        """The direction's standard error. With few glints a bad one goes unnoticed, so they add to it."""
        report = self.report.tolist()
        doubt = math.radians(0.5) / report[matching.GLINTS] ** 2
        return math.hypot(report[matching.SD_RAD] * (1 + 4 * report[matching.EDGE_MISFIT]), doubt)

    @property
    def doubt(self) -> str | None:
        """Why the fit cannot be trusted."""
        report = self.report.tolist()
        misfit, astray = report[matching.EDGE_MISFIT], report[matching.PIVOT_SDS] > _MAX_PIVOT_SDS
        if report[matching.MARGIN] < _MIN_MARGIN or (astray and report[matching.GLINTS] < 3):
            return "ambiguous_glints"
        if misfit > _MAX_EDGE_MISFIT or not 1 < self.pupil_mm < 10:
            return "poor_fit"
        state, expected = self.state.tolist(), self.expected.tolist()
        if (
            math.dist(state[:3], expected[:3]) > 5 * expected[fw.CENTRE_SD]
            or abs(state[fw.PUPIL_RADIUS] - expected[fw.RADIUS_THEN]) > 0.2 + 4 * expected[fw.RADIUS_SD]
        ):
            return "poor_fit"
        if len(self.cameras) > 1 and (
            max(map(abs, state[fw.SHIFTS :])) > _MAX_SHIFT_MM
            or len(set(self.glints[:, 0].tolist())) < len(self.cameras)
            or misfit > _MAX_EDGE_MISFIT / 2
        ):
            return "poor_fit"
        return None if self.sd_rad < _MAX_SD_RAD else "poor_fit"


def sight(
    found: Sequence[Found],
    traits: Vector,
    head: Matrix,
    expected: Vector,
    channels: tuple[int, ...],
    leds: Matrix,
    last: Sighting | None = None,
) -> Sighting | None:
    """Fit an eye to the pupils and spots that cameras found of it, best view first. None without a glint."""
    views = np.array([viewpoint.row for viewpoint, _ in found])
    edges, spots = np.empty((len(found) * _EDGE_POINTS, 5)), np.empty((len(found) * _SPOTS, 4))
    counts = np.zeros(2, np.int64)
    for view, (viewpoint, eye) in enumerate(found):
        assert eye.pupil
        views[view, fw.PUPIL :] = eye.pupil.x, eye.pupil.y, max(eye.pupil.a, eye.pupil.b)
        _gather(
            viewpoint.lens, viewpoint.pixels_per_mm, eye.edge, eye.glints, view, views, edges, spots, counts
        )
    edge_count, spot_count = counts.tolist()
    if not (edge_count and spot_count):
        return None
    cameras = tuple(viewpoint.name for viewpoint, _ in found)
    if len(found) > 1:  # Two cameras may overrule the distance that one gave.
        expected = expected.copy()
        expected[fw.CENTRE_SD] = max(expected[fw.CENTRE_SD], _STEREO_SD_MM)
    seen = (views, leds, edges[:edge_count], spots[:spot_count])
    if last and last.cameras == cameras:
        state = last.state.copy()
        _carry(state, last.views, views)
        marks, report = matching.follow_eye(state, traits, head, expected, *seen)
        report[matching.MARGIN] = last.report[matching.MARGIN]
        followed = Sighting(cameras, channels, head, expected, views, leds, marks, state, report)
        if _continues(last, followed):
            return followed
    state, marks, report = matching.fit_eye(traits, head, expected, *seen)
    return (
        Sighting(cameras, channels, head, expected, views, leds, marks, state, report) if len(marks) else None
    )


def joined(one: Sighting, other: Sighting, scale: float) -> Sighting:
    """The marks of two single views together, unfitted, with the eye `scale` times as far from the first."""
    marks = np.vstack([one.marks, other.marks + np.eye(5)[0]])
    state, report = np.append(one.state, (0.0, 0.0)), one.report.copy()
    state[:3] += (scale - 1) * (one.centre_mm - one.views[0, fw.POSITION : fw.POSITION + 3])
    report[matching.GLINTS] += len(other.glints)
    return replace(
        one,
        cameras=one.cameras + other.cameras,
        views=np.vstack([one.views, other.views]),
        marks=marks[np.argsort(marks[:, 1] != fw.EDGE, kind="stable")],
        state=state,
        report=report,
    )


def _continues(last: Sighting, new: Sighting) -> bool:
    """Whether the glints kept their LEDs, so that they need not be told apart again."""
    before, now = last.report.tolist(), new.report.tolist()
    return (
        now[matching.GLINTS] >= max(0.75 * before[matching.GLINTS], 1)
        and now[matching.EDGE_MISFIT] < 1.5 * before[matching.EDGE_MISFIT] + 0.05
        and math.dist(before[3:6], now[3:6]) < _STEADY_RAD
    )


@kernel
def _carry(state: Vector, before: Matrix, now: Matrix) -> None:
    """Shift each view by as much as its pupil moved."""
    for view in range(len(now)):
        depth = 0.0
        for i in range(3):
            depth += (state[i] - now[view, fw.POSITION + i]) * now[view, fw.FORWARD + i]
        for k in range(2):
            state[fw.SHIFTS + 2 * view + k] += depth * (now[view, fw.PUPIL + k] - before[view, fw.PUPIL + k])


@helper
def _distorted(lens: Vector, x: float, y: float) -> tuple[float, float]:
    r2 = x * x + y * y
    scale = 1 + r2 * (lens[3] + r2 * (lens[4] + r2 * lens[7])) + 2 * (lens[5] * y + lens[6] * x)
    return x * scale + lens[6] * r2, y * scale + lens[5] * r2


@kernel
def _pixel(row: Vector, lens: Vector, point_mm: Vector) -> tuple[float, float, bool]:
    x = y = z = 0.0
    for i in range(3):
        away = point_mm[i] - row[fw.POSITION + i]
        x, y, z = x + away * row[fw.RIGHT + i], y + away * row[fw.DOWN + i], z + away * row[fw.FORWARD + i]
    u, v = _distorted(lens, x / z, y / z)
    return lens[1] + lens[0] * u, lens[2] + lens[0] * v, z > max(abs(x), abs(y))


@kernel
def _outline(
    row: Vector, lens: Vector, pupil_mm: Vector, sight: Vector, radius_mm: float, traits: Vector, head: Matrix
) -> tuple[Shape, bool]:
    x = y = z = depth_mm = 0.0
    for i in range(3):
        axis = sight[i] - traits[an.KAPPA_X] * head[0, i] - traits[an.KAPPA_Y] * head[1, i]
        x, y, z = x + axis * row[fw.RIGHT + i], y + axis * row[fw.DOWN + i], z + axis * row[fw.FORWARD + i]
        depth_mm += (pupil_mm[i] - row[fw.POSITION + i]) * row[fw.FORWARD + i]
    x_px, y_px, inside = _pixel(row, lens, pupil_mm)
    x, y = x - z * (x_px - lens[1]) / lens[0], y - z * (y_px - lens[2]) / lens[0]
    slant = math.asin(min(math.hypot(x, y), 1.0))
    # The cornea magnifies the pupil, and lets it be seen from farther round than a flat disc could be.
    major = (
        1.13 * radius_mm * lens[0] / depth_mm * (1 + 0.06 * slant**2) * (1 + 0.017 * traits[an.LENS_POWER])
    )
    return (x_px, y_px, major, major * math.cos(slant / 1.1), math.atan2(x, -y)), inside


@kernel
def _ideal_point(lens: Vector, x_px: float, y_px: float) -> tuple[float, float]:
    x, y = goal_x, goal_y = (x_px - lens[1]) / lens[0], (y_px - lens[2]) / lens[0]
    for _ in range(5):
        u, v = _distorted(lens, x, y)
        x, y = x + goal_x - u, y + goal_y - v
    return x, y


@kernel
def _gather(
    lens: Vector,
    pixels_per_mm: float,
    outline: Matrix,
    bright: Matrix,
    view: int,
    views: Matrix,
    edges: Matrix,
    spots: Matrix,
    counts: NDArray[np.int64],
) -> None:
    """Undistort one view's pupil, outline and likely glints into the tables that the fit takes."""
    pupil_x, pupil_y = views[view, fw.PUPIL], views[view, fw.PUPIL + 1]
    views[view, fw.PUPIL], views[view, fw.PUPIL + 1] = _ideal_point(lens, pupil_x, pupil_y)
    views[view, fw.PUPIL + 2] /= lens[0]
    # Neighbouring points are averaged: the fit is as good, and quicker.
    most, point, limit = len(outline) // _EDGE_GROUPS + 1, 0, counts[0] + _EDGE_POINTS
    while point < len(outline) and counts[0] < limit:
        x, y, size = outline[point, 0], outline[point, 1], 1
        while size < most and point + size < len(outline):
            next_x, next_y = outline[point + size, 0], outline[point + size, 1]
            if math.hypot(next_x - x / size, next_y - y / size) > 0.25 * lens[0] * views[view, fw.PUPIL + 2]:
                break
            x, y, size = x + next_x, y + next_y, size + 1
        n, point = counts[0], point + size
        edges[n, 0], edges[n, 1], edges[n, 4] = view, fw.EDGE, EDGE_SD_PX / math.sqrt(size)
        edges[n, 2], edges[n, 3] = _ideal_point(lens, x / size, y / size)
        counts[0] += 1
    limit, strongest = counts[1] + _SPOTS, 0.0
    for k in range(len(bright)):
        near = math.hypot(bright[k, 0] - pupil_x, bright[k, 1] - pupil_y) < _GLINT_REACH_MM * pixels_per_mm
        if near and bright[k, 2] < _GLINT_AREA_MM2 * pixels_per_mm**2 and counts[1] < limit:
            n, strongest = counts[1], max(strongest, bright[k, 3])
            spots[n, 0], spots[n, 3] = view, min(math.sqrt(2.5 * bright[k, 3] / strongest), 1.0)
            spots[n, 1], spots[n, 2] = _ideal_point(lens, bright[k, 0], bright[k, 1])
            counts[1] += 1
