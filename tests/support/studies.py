"""For the benchmarks: recordings and pictures of a chosen size, made offline from a simulated person."""

import itertools

import cv2
import numpy as np
from msgspec.structs import replace

import gazerig
from gazerig_deploy.rigs import REFERENCE
from gazerig_inference.tracker import Tracker
from gazerig_protocol.messages.acquisition import Marker
from gazerig_protocol.messages.gaze import EyeEvent, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rigfile import load_rig
from gazerig_sim.scene import Scene
from support import recordings

RIG = load_rig(REFERENCE).model_copy(update={"geometry": "measured"})
LEDS = tuple(led.channel for led in RIG.leds)
_FRAMES = {camera.name: np.empty(camera.size_px[::-1], np.uint8) for camera in RIG.cameras}


def rendered(scene, pulse):
    """A header and its frames, which the next call draws over, as a camera does."""
    header = recordings.bundle(RIG, pulse, leds=LEDS, pose=None)
    moment = scene.at(header.t_ns)
    for name, frame in _FRAMES.items():
        scene.render(moment, name, LEDS, header.exposure_us, header.gain_db, frame)
    return header, _FRAMES


def film(folder, bundles, seed):
    """Whole frames from every camera, and their gaze."""
    scene, tracker = Scene(RIG, seed), Tracker(RIG)
    with recordings.writing(folder, RIG) as writer:
        for pulse in range(bundles):
            header, frames = rendered(scene, pulse)
            writer.add(header)
            writer.add(replace(tracker.process(header, frames), seq=pulse))
            for name, frame in frames.items():
                writer.add_frame(header, name, frame)
    return gazerig.open(folder)


def session(folder, bundles, gazes):
    """No frames, and every other topic at its real rate. The samples of `gazes` repeat."""
    with recordings.writing(folder, RIG, "none") as writer:
        for pulse, gaze in zip(range(bundles), itertools.cycle(gazes), strict=False):
            writer.add(header := recordings.bundle(RIG, pulse))
            t_ns = header.t_ns
            writer.add(replace(gaze, t_ns=t_ns, sent_ns=header.sent_ns, pulse=pulse, seq=pulse))
            for number in range(pulse * 40 // 9, (pulse + 1) * 40 // 9):
                writer.add(recordings.imu_sample(number))
            if pulse % 15 == 0:
                writer.add(EyeEvent(t_ns=t_ns, seq=pulse // 15, kind="fixation", end_ns=t_ns + 10**8))
            if pulse % 180 == 0:
                target = ScreenPoint("middle", 1000.0, 700.0)
                writer.add(Stimulus(t_ns=t_ns, seq=pulse // 180, phase="targets", target=target))
                writer.add(Marker(t_ns=t_ns, seq=pulse // 180, text=f"trial {pulse // 180}"))


def pictures(recording, frames_folder, eyes_folder):
    """As PNG: the middle camera's frames, and every eye that was seen."""
    frames_folder.mkdir(), eyes_folder.mkdir()
    for bundle, gaze in zip(recording.bundles(), recording.messages(recordings.Gaze), strict=True):
        cv2.imwrite(str(frames_folder / f"{bundle.pulse}.png"), bundle.frames["middle"])
        for number, view in enumerate(gaze.left.views + gaze.right.views):
            x, y, width, height = view.box_px
            eye = bundle.frames[view.camera][max(y, 0) : y + height, max(x, 0) : x + width]
            cv2.imwrite(str(eyes_folder / f"{bundle.pulse}-{number}.png"), eye)
