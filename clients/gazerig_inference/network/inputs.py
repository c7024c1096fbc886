"""From a bundle to a network's inputs. Datasets and the live stream both come through here."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gazerig_inference.acquaintance import Acquaintance
from gazerig_inference.examiner import Glimpse
from gazerig_inference.eyemodel import forward as fw
from gazerig_inference.eyemodel import matching
from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint
from gazerig_inference.follower import Eyes
from gazerig_inference.network import haar
from gazerig_inference.network.choices import Finder, Threshold
from gazerig_inference.network.heading import Heading
from gazerig_inference.screens import Screens
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.rig import LED_CHANNELS, Rig, Screen
from gazerig_protocol.ring import Image

Inputs = dict[str, NDArray[Any]]

CROP_PX = 64
# A row of `eyes` begins with these. Then come the cameras used, and each LED's glint beside the pupil.
SEEN, ORIGIN, DIRECTION, _SCALARS = 0, slice(1, 4), slice(4, 7), 14
_EYE_BOX_MM, _CLOSE_UP_MM = 28.0, 11.0
_TO_THE_LIDS_MM = 11.0  # From an eye's centre of rotation.
_THRESHOLDS = {"binary": cv2.THRESH_BINARY, "truncate": cv2.THRESH_TRUNC, "to-zero": cv2.THRESH_TOZERO_INV}


def input_fields(rig: Rig) -> list[tuple[str, str, tuple[int, ...]]]:
    """Each input's name, type and shape. Of two, the first is the subject's left eye."""
    return [
        ("crops", "u1", (2, CROP_PX, CROP_PX)),  # The paper's: each eye with its lids.
        ("close_ups", "u1", (2, CROP_PX, CROP_PX)),  # Ours: each pupil with its glints, hardly reduced.
        ("eyes", "f4", (2, _SCALARS + 2 * len(rig.cameras) + 3 * LED_CHANNELS)),
        ("head_deg", "f4", (3,)),  # Roll, pitch and yaw.
    ]


def thresholded(crops: Image, threshold: Threshold, level: int) -> Image:
    """The paper's three ways to treat glints. Those that keep grey levels then use the whole range."""
    if threshold == "none":
        return crops
    rows = np.ascontiguousarray(crops).reshape(-1, CROP_PX)
    _, cut = cv2.threshold(rows, level, 255, _THRESHOLDS[threshold])
    scaled = cut if threshold == "binary" else cv2.convertScaleAbs(cut, alpha=255 / level)
    return np.asarray(scaled, np.uint8).reshape(crops.shape)


class Reading(NamedTuple):
    glimpses: list[Glimpse]
    inputs: Inputs  #: Empty if the eyes were not seen, or there is a `reason`.
    reason: str | None = None  #: Why eyes that were seen are not enough.


class Reader:
    def __init__(self, rig: Rig, eyes: Eyes, finder: Finder, wanted: Collection[str]) -> None:
        self.person = Acquaintance(rig, eyes)
        self._rig, self._finder, self._wanted = rig, finder, wanted
        self._screens, self._heading = Screens(rig), Heading()
        self._cameras = [camera.name for camera in rig.cameras]
        self._columns = {name: shape for name, _, shape in input_fields(rig)}["eyes"][1]
        self.viewpoint_of = {screen.name: _nearest_camera(rig, screen) for screen in rig.screens}

    def read(self, header: Bundle, frames: Mapping[str, Image], screen: str | None = None) -> Reading:
        """Crops come from the camera of `screen`, or else of the screen that the eyes seem to look at."""
        glimpses = self.person.observe(header, frames)
        seen = [glimpse.sightings[0] for glimpse in glimpses if glimpse.sightings]
        if not seen:
            return Reading(glimpses, {})
        inputs: Inputs = {"head_deg": np.zeros(3, np.float32)}
        if self._rig.imu:
            if header.pose is None or header.pose.zeroed_ns is None:
                return Reading(glimpses, {}, "head_not_zeroed" if header.pose else "no_head_pose")
            inputs["head_deg"][:] = self._heading.angles_deg(header.t_ns, header.pose, seen)
        if "crops" in self._wanted:
            surest = min(seen, key=lambda eye: eye.sd_rad)
            viewpoint = self.viewpoint_of[screen or self._screens.nearest(surest.origin_mm, surest.direction)]
            if not (squares := viewpoint.name in frames and self._squares(viewpoint, frames[viewpoint.name])):
                return Reading(glimpses, {}, "no_face")
            inputs["crops"] = np.array([_crop(frames[viewpoint.name], *square) for square in squares])
        if "eyes" in self._wanted:
            inputs["eyes"] = np.zeros((2, self._columns), np.float32)
            inputs["close_ups"] = np.zeros((2, CROP_PX, CROP_PX), np.uint8)
            for side, glimpse in enumerate(glimpses):
                for sighting in glimpse.sightings:
                    self._describe(sighting, inputs["eyes"][side])
                    inputs["close_ups"][side] = _close_up(glimpse, frames)
        return Reading(glimpses, inputs)

    def _squares(self, viewpoint: Viewpoint, frame: Image) -> list[haar.Square] | None:
        if self._finder == "haar":
            return haar.find_eyes(frame)
        subject, squares = self.person.follower.subject, []
        for lids_mm in subject.pivots_mm + _TO_THE_LIDS_MM * subject.head.axes[2]:
            if not (middle := viewpoint.pixel(lids_mm)):
                return None
            squares.append(
                (*middle, _EYE_BOX_MM * viewpoint.lens[0] / math.dist(lids_mm, viewpoint.position_mm))
            )
        return squares

    def _describe(self, eye: Sighting, row: NDArray[np.float32]) -> None:
        quality = math.log(eye.sd_rad), eye.report[matching.EDGE_MISFIT], len(eye.glints)
        row[:_SCALARS] = (
            1,
            *eye.report[:6].tolist(),
            *(eye.head @ eye.direction).tolist(),
            eye.pupil_mm,
            *quality,
        )
        cameras, glints = (
            row[_SCALARS : -3 * LED_CHANNELS].reshape(-1, 2),
            row[-3 * LED_CHANNELS :].reshape(-1, 3),
        )
        for view, camera in enumerate(eye.cameras):
            cameras[self._cameras.index(camera), min(view, 1)] = 1
        pupil_x, pupil_y = eye.views[0, fw.PUPIL : fw.PUPIL + 2].tolist()
        depth_mm = math.dist(eye.centre_mm, eye.views[0, :3])
        for view, led, x, y, _ in eye.glints.tolist():
            if view == 0:
                glints[eye.channels[int(led)]] = 1, (x - pupil_x) * depth_mm, (y - pupil_y) * depth_mm


def _nearest_camera(rig: Rig, screen: Screen) -> Viewpoint:
    return Viewpoint(min(rig.cameras, key=lambda camera: math.dist(camera.position_mm, screen.centre_mm)))


def _crop(frame: Image, x: float, y: float, side_px: float) -> Image:
    square = cv2.getRectSubPix(frame, (max(round(side_px), 1),) * 2, (x, y))
    return np.asarray(cv2.resize(square, (CROP_PX, CROP_PX), interpolation=cv2.INTER_AREA), np.uint8)


def _close_up(glimpse: Glimpse, frames: Mapping[str, Image]) -> Image:
    camera = glimpse.sightings[0].cameras[0]
    viewpoint, pupil = next((v, eye.pupil) for v, eye in glimpse.found if v.name == camera and eye.pupil)
    step = _CLOSE_UP_MM * viewpoint.pixels_per_mm / CROP_PX
    corner_x, corner_y = (at - step * (CROP_PX - 1) / 2 for at in pupil[:2])
    to_frame, flags = (
        np.array([[step, 0, corner_x], [0, step, corner_y]]),
        cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
    )
    return np.asarray(cv2.warpAffine(frames[camera], to_frame, (CROP_PX, CROP_PX), flags=flags), np.uint8)
