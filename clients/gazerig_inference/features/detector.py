"""The pupil and glints of one eye: the same code for `gazerig detect` and for the live tracker."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from gazerig_inference.features.conic import Shape
from gazerig_inference.features.glints import find_glints
from gazerig_inference.features.guided import follow_outline
from gazerig_inference.features.kernel import Floats, Image, frozen
from gazerig_inference.features.outline import Evidence, darker_core, refine_outline, rough_outline
from gazerig_inference.features.spots import dark_spots

Box = tuple[int, int, int, int]  #: x, y, width and height.

# The least confidence of a pupil: a glint vouches for one that is mostly under the lid, and a known
# scale has already ruled out most brows and creases.
_LEAST_WITH_GLINT, _LEAST_WITH_SCALE, _LEAST_ALONE = 0.04, 0.25, 0.55
_SURE = 0.6
_LEAST_FOLLOWED, _CLEAN_FOLLOWED = (
    0.12,
    0.4,
)  # Of a followed outline: of all of it, and of what is not hidden.
WINDOW_MM = 11.0  #: Either way from where a pupil is expected.
_BOX_MM = (18.0, 12.0)
_MARKED_CORE = 0.14
_SPOTS, _MOST_TRIES = 9, 5
_CELLS_ACROSS = 45  # Of a picture of one eye whose scale is not known.
_CELL_MM = 0.55
_PUPIL_RADIUS_MM = (0.6, 5.2)  # Pupils of 2 to 8 mm, through the cornea, somewhat nearer or farther.
_GLINT_REACH_MM, _GLINT_RING_MM, _CORNEA_MM = 7.5, 0.8, 5.5


class Ellipse(NamedTuple):
    """In pixels: semi-axes a >= b, and the angle of a from +x towards +y, from 0 to 180."""

    x: float
    y: float
    a: float
    b: float
    angle_deg: float


@dataclass(slots=True)
class Eye:
    box: Box  #: A region that holds the eye.
    pupil: Ellipse | None = None  #: None when the eye is shut or covered.
    confidence: float = 0.0  #: That this is a pupil, from 0 to 1.
    visible: float = 0.0  #: The share of the outline that was seen.
    pupil_sd_px: float = math.inf  #: The centre's standard error, from the edge points' scatter.
    pupil_level: float = 0.0
    iris_level: float = 0.0
    #: Rows of x, y, area and summed grey level, strongest first. Not every one is on the cornea.
    glints: Floats = field(default_factory=lambda: np.empty((0, 4)))
    edge: Floats = field(default_factory=lambda: np.empty((0, 2)))  #: The outline points that were fitted.
    track: int = 0  #: The same for as long as the tracker follows this eye.


class _Outline(NamedTuple):
    confidence: float
    shape: Shape
    evidence: Evidence
    core: tuple[float, float, float, float]
    edge: Floats


def detect_eye(image: Image) -> Eye:
    """The pupil and glints in a picture of one eye, at any scale and contrast."""
    image, box = frozen(image), (0, 0, image.shape[1], image.shape[0])
    left, top, width, height = cv2.boundingRect(image)  # A crop past a frame's edge is padded with zeros.
    if min(height, width) < 8:
        return Eye(box)
    if (left, top, width, height) != box:  # Treat the padding, and its blurred rim, like a lid.
        inner = np.s_[top + 1 : top + height - 1, left + 1 : left + width - 1]
        filled = np.full_like(image, np.percentile(image[inner], 90))
        filled[inner] = image[inner]
        image = frozen(filled)
    cell_px, largest_px = min(image.shape) / _CELLS_ACROSS, min(image.shape) / 3
    eye = _detect(image, box, cell_px, largest_px, None)
    # With no scale to go by, the cells may have been too small for a glint.
    if eye.confidence < _LEAST_ALONE:
        again = _detect(image, box, cell_px + 1, largest_px, None)
        return again if again.confidence > _SURE else eye
    return eye


def detect_near(image: Image, x: float, y: float, px_per_mm: float) -> Eye:
    """The pupil within some 5 mm of a place in a frozen picture. The scale rules out impossible sizes."""
    window = _box_around(image, x, y, WINDOW_MM * px_per_mm, WINDOW_MM * px_per_mm)
    cell_px, largest_px = _CELL_MM * px_per_mm, _PUPIL_RADIUS_MM[1] * px_per_mm
    eye = _detect(image, window, cell_px, largest_px, px_per_mm) if min(window[2:]) >= 8 else Eye(window)
    eye.box = eye_box(image, *(eye.pupil or (x, y))[:2], px_per_mm)
    return eye


def _detect(image: Image, box: Box, cell_px: float, largest_px: float, px_per_mm: float | None) -> Eye:
    spots = dark_spots(image, *box, max(round(cell_px), 1), float(largest_px), _SPOTS).tolist()
    return examine(image, spots[:_MOST_TRIES], box, px_per_mm)


def examine(image: Image, spots: Sequence[Sequence[float]], box: Box, px_per_mm: float | None) -> Eye:
    """The most credible pupil among some dark spots, with its glints."""
    best, waiting = None, [(spot, False) for spot in reversed(spots)]
    while waiting and not (best and _is_beyond_doubt(best)):
        (x, y, radius, _), is_core = waiting.pop()
        if outline := _outline(image, rough_outline(image, x, y, radius)):
            if outline.core[3] > _MARKED_CORE and not is_core:
                waiting.append((outline.core, True))
            if _is_possible(outline, box, px_per_mm) and (best is None or _beats(outline, best)):
                best = outline
    return _describe(image, best, box, px_per_mm) if best else Eye(box)


def confirm(image: Image, expected: Ellipse, least_confidence: float, px_per_mm: float) -> Eye | None:
    """A pupil within a few pixels of where it is expected, for a third of the cost of looking for it."""
    x, y, major, minor, angle_deg = expected
    outline = _outline(image, (x, y, major, minor, math.radians(angle_deg)))
    box = eye_box(image, x, y, px_per_mm)
    if not (outline and outline.confidence >= least_confidence and _is_possible(outline, box, px_per_mm)):
        return None
    eye = _describe(image, outline, box, px_per_mm)
    return eye if eye.pupil and _is_clean(outline) else None


def follow(
    image: Image, expected: Shape, size_sd: float, reach_px: float, like: Eye, px_per_mm: float
) -> Eye:
    """A pupil of about a known size and shape, with the grey levels of one seen before."""
    levels = like.pupil_level, like.iris_level
    shape, evidence, edge = follow_outline(image, expected, size_sd, reach_px, levels)
    _, _, visible, hidden, *_ = evidence
    if visible < max(_LEAST_FOLLOWED, _CLEAN_FOLLOWED * (1 - hidden)):
        return Eye(eye_box(image, *expected[:2], px_per_mm))
    outline = _Outline(_ramp(visible, 0.0, 0.6), shape, evidence, (0.0, 0.0, 0.0, 0.0), edge)
    return _describe(image, outline, eye_box(image, *shape[:2], px_per_mm), px_per_mm)


def _box_around(image: Image, x: float, y: float, half_width_px: float, half_height_px: float) -> Box:
    height, width = image.shape
    left, top = min(max(int(x - half_width_px), 0), width), min(max(int(y - half_height_px), 0), height)
    right, bottom = min(int(x + half_width_px), width), min(int(y + half_height_px), height)
    return left, top, max(right - left, 0), max(bottom - top, 0)


def eye_box(image: Image, x: float, y: float, px_per_mm: float) -> Box:
    """A region that holds the eye with its lids and corners."""
    return _box_around(image, x, y, _BOX_MM[0] * px_per_mm, _BOX_MM[1] * px_per_mm)


def _outline(image: Image, rough: Shape) -> _Outline | None:
    shape, evidence, edge = refine_outline(image, rough)
    if shape[3] <= 0:
        return None
    core = darker_core(image, shape, evidence[0], evidence[1])
    return _Outline(_confidence(shape, evidence, core[3]), shape, evidence, core, edge)


def _is_possible(outline: _Outline, box: Box, px_per_mm: float | None) -> bool:
    smallest, largest = (mm * px_per_mm for mm in _PUPIL_RADIUS_MM) if px_per_mm else (0, min(box[2:]) / 2)
    return outline.confidence >= _LEAST_WITH_GLINT and smallest < outline.shape[2] < largest


def _describe(image: Image, outline: _Outline, box: Box, px_per_mm: float | None) -> Eye:
    x, y, major, minor, angle = outline.shape
    dark, iris, visible, _, _, error, _ = outline.evidence
    scale = px_per_mm or major / 2  # With nothing else to go by, the pupil is a usual 4 mm across.
    ring_px = max(round(_GLINT_RING_MM * scale), 3)
    glints = find_glints(image, outline.shape, dark, iris, _GLINT_REACH_MM * scale, ring_px)
    eye = Eye(box, Ellipse(x, y, major, minor, math.degrees(angle) % 180))
    eye.confidence, eye.visible, eye.pupil_sd_px, eye.iris_level = outline.confidence, visible, error, iris
    eye.glints, eye.edge, eye.pupil_level = glints, outline.edge, dark
    least = _LEAST_WITH_SCALE if px_per_mm else _LEAST_ALONE
    return eye if eye.confidence >= least or has_corneal_glint(eye, scale) else Eye(box)


def has_corneal_glint(eye: Eye, px_per_mm: float) -> bool:
    pupil, reach_px = eye.pupil, _CORNEA_MM * px_per_mm
    return pupil is not None and any(math.dist(g[:2], pupil[:2]) < reach_px for g in eye.glints.tolist())


def _confidence(shape: Shape, evidence: Evidence, core_contrast: float) -> float:
    """A pupil passes every one of these tests; lashes, creases, shadows and an iris each fail some."""
    dark, iris, visible, hidden, scatter, _, width = evidence
    radius = math.sqrt(shape[2] * shape[3])
    return (
        _ramp(visible, 0.15, 0.6)
        * _ramp(visible / max(1 - hidden, 0.1), 0.45, 0.85)
        * _ramp((iris - dark) / (iris + dark + 4), 0.06, 0.18)
        * _ramp(scatter / radius, 0.09, 0.045)
        * _ramp(width / radius, 1.1, 0.55)
        * _ramp(core_contrast, 0.5, 0.1)
    )


def _is_clean(outline: _Outline) -> bool:
    """Whether nearly all of the outline that is not hidden fits, with nothing darker inside."""
    _, _, visible, hidden, *_ = outline.evidence
    return visible > 0.8 * (1 - hidden) and outline.core[3] < _MARKED_CORE


def _is_beyond_doubt(outline: _Outline) -> bool:
    return outline.confidence > _SURE and _is_clean(outline)


def _ramp(value: float, worst: float, best: float) -> float:
    share = (value - worst) / (best - worst)
    return 0.0 if share < 0 else 1.0 if share > 1 else share


def _beats(new: _Outline, old: _Outline) -> bool:
    if _is_iris_of(old, new) or _is_iris_of(new, old):
        return new.shape[2] < old.shape[2]
    return new.confidence * new.evidence[2] > old.confidence * old.evidence[2]


def _is_iris_of(outer: _Outline, inner: _Outline) -> bool:
    within = math.dist(outer.shape[:2], inner.shape[:2]) + inner.shape[3] < outer.shape[2]
    darker = inner.evidence[0] < outer.evidence[0] - 0.3 * (inner.evidence[1] - inner.evidence[0])
    return within and darker and inner.shape[2] < 0.8 * outer.shape[2]
