"""Small pictures of a bundle. They are read from the ring like any client's, so the daemon never knows."""

import functools
import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from gazerig_console import aids
from gazerig_protocol.errors import FrameGone
from gazerig_protocol.messages.acquisition import Bundle, Frame
from gazerig_protocol.messages.base import Record
from gazerig_protocol.messages.gaze import EyeView, Gaze
from gazerig_protocol.rig import Camera, Matrix, Rig
from gazerig_protocol.ring import FrameReader, Image

WHOLE_PX = 512
CLOSE_UP_MM = (36, 25)
_SMALLEST_PX, _LARGEST_PX = 16, 400  # Of a close-up, which is never scaled.
_HALF_APART_MM = 31.5
_HOLD_NS = 1_500_000_000  # A close-up waits this long where it last saw its eye.
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 80)
_GAMMA = (255 * np.linspace(0, 1, 256) ** 0.7).round().astype(np.uint8)  # The sensor is linear.

Pixel = tuple[float, float]


class CloseUp(Record, frozen=True):
    of: str  #: `right`, `left`, or `spot` for a place that the operator chose.
    box_px: tuple[int, int, int, int]
    jpeg: bytes
    view: EyeView | None  #: What was detected in this very frame.


class Preview(Record, frozen=True):
    size_px: tuple[int, int]
    jpeg: bytes
    close_ups: list[CloseUp]
    sharpness: float | None
    exposure: aids.Exposure


class Previewer:
    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._reader = FrameReader()
        self._places: dict[tuple[str, str], tuple[int, Pixel]] = {}  # By camera and eye, with their time.

    def previews(self, bundle: Bundle, gaze: Gaze | None, spots: Mapping[str, Pixel]) -> dict[str, Preview]:
        """By camera. `gaze` must be this bundle's, and `spots` are places to magnify instead of the eyes."""
        made = {}
        for camera in self._rig.cameras:
            if frame := bundle.frames.get(camera.name):
                eyes = (
                    [("spot", spot, None)]
                    if (spot := spots.get(camera.name))
                    else self._eyes(camera, bundle, gaze)
                )
                if preview := self._preview(camera, frame, eyes):
                    made[camera.name] = preview
        return made

    def _eyes(
        self, camera: Camera, bundle: Bundle, gaze: Gaze | None
    ) -> list[tuple[str, Pixel, EyeView | None]]:
        """Where each eye is seen, or must be, or lately was, or else would be in a well-seated subject."""
        eyes = []
        for side, sign in (("right", 1), ("left", -1)):  # As they lie in the picture.
            eye = gaze and getattr(gaze, side)
            view = next((view for view in eye.views if view.camera == camera.name), None) if eye else None
            if view:
                x, y, width, height = view.box_px
                self._places[camera.name, side] = bundle.t_ns, (x + width / 2, y + height / 2)
            elif eye and eye.origin_mm and eye.origin_mm != self._rig.subject_mm:
                self._places[camera.name, side] = bundle.t_ns, _project(camera, eye.origin_mm)
            then_ns, place = self._places.get((camera.name, side), (0, None))
            if place is None or abs(bundle.t_ns - then_ns) > _HOLD_NS:
                x_mm, y_mm, z_mm = self._rig.subject_mm
                place = _project(camera, (x_mm + sign * _HALF_APART_MM, y_mm, z_mm))
            eyes.append((side, place, view))
        return eyes

    def _preview(
        self, camera: Camera, frame: Frame, eyes: Sequence[tuple[str, Pixel, EyeView | None]]
    ) -> Preview | None:
        try:
            pixels = self._reader.borrow(frame)
        except FrameGone:
            return None
        scale = min(1, WHOLE_PX / max(pixels.shape))
        whole = cv2.resize(pixels, None, fx=scale, fy=scale)
        boxes = [_box(camera, frame, place) for _, place, _ in eyes]
        crops = [pixels[y : y + height, x : x + width].copy() for x, y, width, height in boxes]
        if not self._reader.intact(frame):
            return None
        judged = [
            crop for crop, (_, _, view) in zip(crops, eyes, strict=True) if view and view.pupil_px
        ] or crops
        return Preview(
            (frame.width, frame.height),
            _jpeg(whole),
            [
                CloseUp(of, box, _jpeg(crop), view)
                for (of, _, view), box, crop in zip(eyes, boxes, crops, strict=True)
            ],
            max(filter(None, map(aids.sharpness, judged)), default=None),
            aids.exposure(judged),
        )


@functools.lru_cache(16)
def _projection(camera: Camera) -> Matrix:
    return camera.intrinsics @ camera.rotation.T


def _project(camera: Camera, point_mm: Sequence[float]) -> Pixel:
    """Without the lens's distortion, which a close-up's margin covers."""
    x, y, depth = _projection(camera) @ np.subtract(point_mm, camera.position_mm)
    return float(x / max(depth, 1)), float(y / max(depth, 1))


def _box(camera: Camera, frame: Frame, centre: Pixel) -> tuple[int, int, int, int]:
    px_per_mm = camera.intrinsics[0, 0] / math.dist(camera.position_mm, camera.aim_mm)
    spans = []
    for middle, size_mm, whole in zip(centre, CLOSE_UP_MM, (frame.width, frame.height), strict=True):
        size = min(max(round(size_mm * px_per_mm), _SMALLEST_PX), _LARGEST_PX, whole)
        spans.append((min(max(round(middle - size / 2), 0), whole - size), size))
    (x, width), (y, height) = spans
    return x, y, width, height


def _jpeg(pixels: Image | cv2.typing.MatLike) -> bytes:
    return cv2.imencode(".jpg", cv2.LUT(pixels, _GAMMA), _JPEG)[1].tobytes()
