"""Recordings of simulated people doing `gazerig stimulus targets`, made offline.

The experiment's own script, the simulated IMU and the daemon's head pose all take part. Only the captured
bundles are rendered, and most of them keep only the regions of the eyes.
"""

import math
import random
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from msgspec.structs import replace

from gazerig_daemon.timing.pose import HeadPose
from gazerig_dataset import Manifest, RecordingError, RecordingWriter
from gazerig_dataset.access import create_folder
from gazerig_dataset.pictures import Box
from gazerig_dataset.progress import Progress, silent
from gazerig_protocol.messages.acquisition import Bundle, Frame, Mark, Marker, ZeroPose
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.stimulus import RunTargets, Stimulus
from gazerig_protocol.messages.truth import Truth
from gazerig_protocol.rig import Camera, Rig
from gazerig_sim.devices.imu_sensor import FILTER_DELAY_NS, ImuSensor
from gazerig_sim.scene import Scene, as_built
from gazerig_stimulus.collection import collect
from gazerig_stimulus.script import Aborted, Ask, Show, Shown, Step, play

FULL_FRAMES_EVERY = 500
_BYTES_A_VIEW = 50_000
_REGION_MM = (38, 32)
_OUT_OF_SIGHT_COS = math.cos(math.radians(72))  # A camera so far off the gaze shows no usable pupil.


@dataclass(frozen=True)
class Volunteer:
    """One person's runs, on a rig that stands off its file as `rig_seed` has it."""

    rig: Rig
    rig_seed: int
    seed: int
    captures: int
    out: Path

    @property
    def name(self) -> str:
        return f"sim-{self.seed}"


def volunteers(rig: Rig, out: Path, seed: int, numbers: range, captures: int) -> list[Volunteer]:
    """Share the captures out, and make sure of the folder and the room for them."""
    create_folder(out)
    needed, free = captures * _BYTES_A_VIEW * len(rig.cameras), shutil.disk_usage(out).free
    if needed > free:
        raise RecordingError(
            f"This may take {needed / 1e9:.1f} GB, and {out} has {free / 1e9:.1f}. Free some."
        )
    shares = [len(range(place, captures, len(numbers))) for place in range(len(numbers))]
    return [
        Volunteer(rig, seed, seed + n, share, out) for n, share in zip(numbers, shares, strict=True) if share
    ]


def record(volunteer: Volunteer, progress: Progress = silent) -> list[Path]:
    """Runs of twenty minutes, until there are enough captures."""
    cv2.setNumThreads(1)
    sitting, folders = _Sitting(volunteer, progress), list[Path]()
    while sitting.captures < volunteer.captures:
        folders.append(volunteer.out / f"{volunteer.name}-run{len(folders) + 1}")
        known: dict[str, Any] = {"subject": volunteer.name, "task": "targets", "source": "simulated offline"}
        manifest = Manifest.new(sitting.rig, "captures", simulated=True, start_ns=sitting.t_ns, **known)
        with RecordingWriter(folders[-1], manifest) as writer:
            sitting.run(writer)
    return folders


class _Sitting:
    def __init__(self, volunteer: Volunteer, progress: Progress) -> None:
        self.rig = rig = volunteer.rig.model_copy(update={"geometry": "measured"})
        self.t_ns = self.captures = 0
        self._volunteer, self._progress = volunteer, progress
        self._scene = Scene(rig, volunteer.seed, true_rig=as_built(rig, volunteer.rig_seed))
        self._rng = random.Random(volunteer.seed)
        self._frames = {camera.name: np.empty(camera.size_px[::-1], np.uint8) for camera in rig.cameras}
        self._counts: Counter[type] = Counter()
        self._imu = None
        if rig.imu:
            self._imu = (
                ImuSensor(self._rng, rig.imu.mount, self._scene.head_orientation),
                HeadPose(rig.imu, None),
            )

    def run(self, writer: RecordingWriter) -> None:
        self._writer, self._counts = writer, Counter()
        with suppress(Aborted):
            play(collect(self.rig, RunTargets().seconds, self._rng.getrandbits(32)), self._perform)

    def _perform(self, step: Step) -> Shown | None:
        if self.captures == self._volunteer.captures:
            raise Aborted
        match step:
            case Show():
                return self._show(step)
            case Ask(ZeroPose()):
                self._pose().zero(self.t_ns)
            case Ask(Mark(text)):
                self._capture(text)
        return None

    def _show(self, step: Show) -> Shown:
        onset_ns = self.t_ns = self.t_ns + round(1e9 / self.rig.screens[0].refresh_hz)
        view = step.view
        stimulus = Stimulus(
            t_ns=onset_ns, phase=view.phase, target=view.target, radius_px=view.radius_px, press=view.press
        )
        self._write(stimulus)
        press_ns, end_ns = self._scene.show(stimulus), onset_ns + math.ceil(1e9 * step.seconds)
        self.t_ns = min(press_ns or end_ns, end_ns)
        return Shown(onset_ns, self.t_ns, press_ns if self.t_ns == press_ns else None)

    def _pose(self) -> HeadPose:
        assert self._imu
        sensor, pose = self._imu
        pose.head.add(self.t_ns, sensor.measure(self.t_ns + FILTER_DELAY_NS)[0])
        return pose

    def _capture(self, text: str) -> None:
        moment, acquisition = self._scene.at(self.t_ns), self.rig.acquisition
        truth, pulse = self._scene.truth(moment), self._counts[Bundle]
        bundle = Bundle(
            t_ns=self.t_ns,
            run=self._writer.folder.name,
            pulse=pulse,
            t_uncertainty_ns=0,
            frames={
                c.name: Frame("", 0, 0, *c.size_px, pulse, self.t_ns, self.t_ns) for c in self.rig.cameras
            },
            absent={},
            pose=self._pose().at(self.t_ns) if self._imu else None,
            leds=tuple(led.channel for led in self.rig.leds),
            exposure_us=acquisition.exposure_us,
            gain_db=acquisition.gain_db,
            box_ticks=0,
            simulated=True,
        )
        for message in (Marker(t_ns=self.t_ns, text=text, capture=True), bundle, truth):
            self._write(message)
        for camera in self._scene.true_rig.cameras:
            boxes = None if self.captures % FULL_FRAMES_EVERY == 0 else _eye_regions(camera, truth)
            if boxes != []:
                frame = self._frames[camera.name]
                self._scene.render(
                    moment, camera.name, bundle.leds, bundle.exposure_us, bundle.gain_db, frame
                )
                self._writer.add_frame(bundle, camera.name, frame, boxes)
        self.captures += 1
        self._progress(self._volunteer.name, self.captures, self._volunteer.captures)

    def _write(self, message: Message) -> None:
        self._writer.add(replace(message, run=self._writer.folder.name, seq=self._counts[type(message)]))
        self._counts[type(message)] += 1


def _eye_regions(camera: Camera, truth: Truth) -> list[Box]:
    boxes, matrix = [], camera.intrinsics
    for eye in (truth.left, truth.right):
        away_mm = np.subtract(camera.position_mm, eye.origin_mm)
        if away_mm @ eye.direction > _OUT_OF_SIGHT_COS * np.linalg.norm(away_mm):
            x, y, depth_mm = matrix @ (-away_mm @ camera.rotation)
            half_px = np.multiply(_REGION_MM, matrix[0, 0] / depth_mm / 2)
            corners = np.clip(np.array([x, y]) / depth_mm + [-half_px, half_px], 0, camera.size_px).astype(
                int
            )
            (left, top), (right, bottom) = corners.tolist()
            boxes += [(left, top, right - left, bottom - top)] * (left < right and top < bottom)
    return boxes
