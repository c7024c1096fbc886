"""Made-up messages and recordings whose every value follows from its pulse, and a daemon that sends them."""

import threading
import time
from contextlib import ExitStack, contextmanager

import msgspec
import numpy as np

from gazerig_dataset import Manifest, RecordingWriter
from gazerig_deploy.rigs import REFERENCE
from gazerig_protocol import ring
from gazerig_protocol.bus import Publisher
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.messages import acquisition
from gazerig_protocol.messages.acquisition import Bundle, Frame, ImuSample, Marker, Pose
from gazerig_protocol.messages.gaze import EyeEvent, EyeGaze, Gaze, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rigfile import load_rig, parse_rig

START_NS = 5_000_000_000
PERIOD_NS = 11_111_111


def small_rig(width=16, height=12, ring_s=2.0, cameras=3):
    document = load_rig(REFERENCE).model_dump(mode="json")
    document["acquisition"]["ring_s"] = ring_s
    document["cameras"] = document["cameras"][:cameras]
    for camera in document["cameras"]:
        camera["sensor"] = {"size_px": [width, height], "pixel_um": 11264 / width}
    return parse_rig(document)


def time_of(pulse):
    return START_NS + pulse * PERIOD_NS


def pixels(camera, pulse):
    width, height = camera.size_px
    noise = np.random.default_rng([pulse, int(camera.serial)]).integers(0, 8, (height, width), np.uint8)
    return noise + np.uint8(pulse % 200)


def bundle(rig, pulse, run="a", **changes):
    t_ns = changes.get("t_ns", time_of(pulse))
    fields = {
        "t_ns": t_ns,
        "run": run,
        "seq": pulse,
        "sent_ns": t_ns + 2_000_000,
        "pulse": pulse,
        "t_uncertainty_ns": 1000,
        "frames": {
            camera.name: Frame("", 0, 0, *camera.size_px, pulse, t_ns, t_ns) for camera in rig.cameras
        },
        "absent": {},
        "pose": Pose((1, 0, 0, 0), pulse / 10, 2.0, 3.0, None),
        "leds": (0, 1),
        "exposure_us": 2000.0,
        "gain_db": 0.0,
        "box_ticks": pulse,
        "simulated": True,
    }
    return Bundle(**fields | changes)


def gaze(header, **changes):
    """The eyes differ, and nothing is at a screen's centre, so that a swap or a flip shows."""
    x_px, ray = 100.0 + header.pulse % 1000, ((0.0, 0.0, 600.0), (0.0, 0.0, -1.0))
    fields = {
        "t_ns": header.t_ns,
        "run": "g",
        "seq": header.seq,
        "sent_ns": header.sent_ns + 1_000_000,
        "bundle_run": header.run,
        "pulse": header.pulse,
        "model": "geometric",
        "calibrated": True,
        "reason": None,
        "point": ScreenPoint("middle", x_px, 200.0),
        "origin_mm": ray[0],
        "direction": ray[1],
        "confidence": 0.9,
        "left": EyeGaze(None, ScreenPoint("middle", x_px - 5, 201.0), *ray, 3.0, 0.9),
        "right": EyeGaze(None, ScreenPoint("middle", x_px + 5, 199.0), *ray, 4.0, 0.9),
    }
    return Gaze(**fields | changes)


def imu_sample(number):
    return ImuSample(
        t_ns=START_NS + number * 2_500_000,
        run="a",
        seq=number,
        imu="head",
        packet_counter=number % 65536,
        sample_time_fine=25 * number,
        status=0,
        quaternion=(1.0, 0.0, 0.0, 0.0),
        acceleration_m_s2=(0.1, 0.2, 9.8),
        rate_of_turn_rad_s=(0.01, 0.02, 0.03),
        pose=Pose((0.8, 0.0, 0.6, 0.0), 73.7, 0.0, 0.0, None),
    )


@contextmanager
def writing(folder, rig, frames="full", **known):
    with RecordingWriter(folder, Manifest.new(rig, frames, start_ns=START_NS, **known)) as writer:
        yield writer


def add_bundle(writer, rig, header):
    writer.add(header)
    for camera in header.frames:
        writer.add_frame(header, camera, pixels(rig.camera(camera), header.pulse))


def write_session(folder, rig, pulses, marker="trial 1", **known):
    """Bundles with frames and gaze, the IMU, a target each second, a marker and a fixation."""
    with writing(folder, rig, **known) as writer:
        for pulse in range(pulses):
            add_bundle(writer, rig, header := bundle(rig, pulse))
            writer.add(gaze(header))
            for number in range(4 * pulse, 4 * pulse + 4):
                writer.add(imu_sample(number))
            if pulse % 100 == 0:
                target = ScreenPoint("middle", 1000.0, 700.0)
                writer.add(Stimulus(t_ns=header.t_ns, seq=pulse // 100, phase="targets", target=target))
        writer.add(Marker(t_ns=time_of(9), run="a", text=marker))
        for seq, end_ns in enumerate([None, time_of(20)]):
            writer.add(EyeEvent(t_ns=time_of(2), seq=seq, kind="fixation", end_ns=end_ns))
    return folder


class FakeDaemon:
    """Answers `Describe`, and publishes bundles when told to, so that tests need not race it."""

    def __init__(self, runtime, rig, resources):
        self.rig, self.pulse, self.subject, self.state = rig, 0, "", "running"
        self._publisher = resources.enter_context(Publisher(runtime, "daemon"))
        self._server = resources.enter_context(CommandServer(runtime, "daemon", acquisition.DAEMON_COMMANDS))
        self._rings, self._lock, self.stop = {}, threading.Lock(), threading.Event()
        self.streaming = False
        for camera in rig.cameras:
            name = ring.new_name(camera.name)
            slots = round(rig.acquisition.ring_s * 50)
            ring.create_ring(runtime, name, slots, *reversed(camera.size_px))
            resources.callback((ring.FOLDER / name).unlink)
            self._rings[camera.name] = ring.Ring(name, writable=True)

    def publish(self, message):
        with self._lock:
            self._publisher.publish(message)

    def expose(self):
        """The next bundle, with its frames in the rings."""
        header = bundle(self.rig, self.pulse, self._publisher.run, t_ns=time.monotonic_ns())
        for camera in self.rig.cameras:
            slot, stamp = self._rings[camera.name].write(pixels(camera, self.pulse))
            place = {"ring": self._rings[camera.name].name, "slot": slot, "stamp": stamp}
            header.frames[camera.name] = msgspec.structs.replace(header.frames[camera.name], **place)
        self.pulse += 1
        return header

    def serve(self):
        while not self.stop.is_set():
            self._server.socket.poll(20)
            for request in self._server.requests():
                if isinstance(command := request.command, acquisition.Mark):
                    marker = Marker(t_ns=command.t_ns, text=command.text, capture=command.capture)
                    self.publish(marker)
                    request.answer(marker)
                else:
                    request.answer(self._description())
            if self.streaming:
                self.publish(self.expose())

    def _description(self):
        health = acquisition.Health(
            t_ns=time.monotonic_ns(),
            state=self.state,
            settings=acquisition.Settings(50, 2000, 0, ((0, 1),)),
            subject=self.subject,
            bundles=self.pulse,
            lost={},
            devices={},
            t_uncertainty_ns=1000,
            wall_ns=time.time_ns(),
            simulated=True,
        )
        return acquisition.Description(self._publisher.run, self.rig.model_dump(mode="json"), health)


@contextmanager
def fake_daemon(runtime, rig, *, streaming=True):
    with ExitStack() as resources:
        daemon = FakeDaemon(runtime, rig, resources)
        daemon.streaming = streaming
        thread = threading.Thread(target=daemon.serve)
        thread.start()
        resources.callback(thread.join)
        resources.callback(daemon.stop.set)
        yield daemon
