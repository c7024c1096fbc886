"""A simulated person sitting at a rig, offline: shown targets, filmed, and tracked."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from gazerig_protocol.messages.acquisition import Bundle, Pose
from gazerig_protocol.messages.gaze import Look, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_sim.scene import Scene

IMU_YAW_ORIGIN_DEG = 40.0  # Never zeroed.
IMU_MOUNT = Rotation.from_rotvec([3, -2, 2], degrees=True)  # Never square.


def measured(rig):
    return rig.model_copy(update={"geometry": "measured"})


def grid(rig, shares=(0.08, 0.5, 0.92)):
    return [
        ScreenPoint(screen.name, x * screen.size_px[0], y * screen.size_px[1])
        for screen in rig.screens
        for y in shares
        for x in shares
    ]


def anywhere(rig, rng, count):
    screens = [rig.screens[n % len(rig.screens)] for n in rng.permutation(count)]
    return [ScreenPoint(s.name, *(rng.uniform(0.02, 0.98, 2) * s.size_px).tolist()) for s in screens]


class Sitting:
    def __init__(self, rig, seed, zeroed=False, **scene_options):
        self.rig, self._zeroed = rig, zeroed
        self.scene = Scene(rig, seed, **scene_options)
        self.frames = {camera.name: np.empty(camera.size_px[::-1], np.uint8) for camera in rig.cameras}
        self.leds = tuple(led.channel for led in rig.leds)
        self.t_ns = self.pulse = 0
        self._rng = np.random.default_rng(seed)

    def show(self, target, background=0.5):
        self.scene.show(Stimulus(t_ns=self.t_ns, phase="test", target=target, background=background))

    def wait(self, seconds):
        self.t_ns += round(seconds * 1e9)

    def film(self):
        """Fill `frames`. Returns their bundle and the truth."""
        moment, exposure_us = self.scene.at(self.t_ns), self.rig.acquisition.exposure_us
        for name, frame in self.frames.items():
            self.scene.render(moment, name, self.leds, exposure_us, 0.0, frame)
        self.pulse += 1
        header = Bundle(
            t_ns=self.t_ns,
            run="sitting",
            pulse=self.pulse,
            t_uncertainty_ns=0,
            frames={},
            absent={},
            pose=self._pose(moment) if self.rig.imu else None,
            leds=self.leds,
            exposure_us=exposure_us,
            gain_db=0.0,
            box_ticks=0,
            simulated=True,
        )
        return header, self.scene.truth(moment)

    def look(self, target, trackers, background=0.5, samples=4, settle_s=1.0):
        """Show a target and track the end of the look. Returns it, and each sample's truth and gazes."""
        start_ns, seen = self.t_ns, []
        self.show(target, background)
        self.wait(settle_s)
        while len(seen) < samples:
            self.wait(0.06)
            if self.scene.truth(self.scene.at(self.t_ns)).eyes_open:
                header, truth = self.film()
                seen.append((truth, [tracker.process(header, self.frames) for tracker in trackers]))
        return Look(target, start_ns, self.t_ns), seen

    def error_deg(self, gaze, truth):
        """Between the true gaze and the pixel reported, as it really lies; the ray, if it met no screen."""
        direction = np.array(gaze.direction)
        if point := gaze.point:
            direction = (
                self.scene.true_rig.screen(point.screen).point_mm(point.x_px, point.y_px) - truth.origin_mm
            )
        return math.degrees(
            math.atan2(np.linalg.norm(np.cross(direction, truth.direction)), direction @ truth.direction)
        )

    def _pose(self, moment):
        origin = Rotation.from_euler("y", IMU_YAW_ORIGIN_DEG, degrees=True)
        noise = Rotation.from_rotvec(self._rng.normal(0, 0.05, 3), degrees=True)
        turn = Rotation.from_matrix(moment.head_rotation) * noise
        turn = turn if self._zeroed else origin * turn * IMU_MOUNT
        x, y, z, w = turn.as_quat().tolist()
        return Pose(
            (w, x, y, z), *turn.as_euler("YXZ", degrees=True).tolist(), zeroed_ns=1 if self._zeroed else None
        )
