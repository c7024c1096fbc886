"""A rig for writing experiments at a desk: a thread answers on a private bus, and the mouse is the gaze."""

import logging
import math
import os
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import numpy as np
import zmq
from msgspec.structs import asdict, replace

from gazerig.calibrating import choose_screen
from gazerig.cli.options import load_config
from gazerig.client import Connection
from gazerig.pointer import Pointer
from gazerig.processes import launched, wait_until
from gazerig_inference.events import EventDetector
from gazerig_inference.screens import Screens, plain, unit
from gazerig_protocol.bus import Closeable, Publisher
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.messages import acquisition, gaze, stimulus
from gazerig_protocol.messages.acquisition import Bundle, Health, Marker, Pose, Settings, Subject, Trigger
from gazerig_protocol.messages.base import Command, Message, Result
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, EyeGaze, Gaze, Look, PointError, ScreenPoint
from gazerig_protocol.messages.recording import StartRecording
from gazerig_protocol.quaternion import IDENTITY
from gazerig_protocol.rig import MAX_RATE_HZ, MIN_RATE_HZ, Rig, Vector
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from gazerig_protocol.topics import TOPIC_OF
from gazerig_stimulus.outputs import find_outputs
from gazerig_stimulus.script import StimulusError

log = logging.getLogger(__name__)

Locate = Callable[[], Sequence[float] | None]

MODEL = "mouse"
_HALF_SPAN_MM = np.array([31.5, 0, 0])
_PUPIL_MM = 4.0
_HEALTH_EVERY_NS = 500_000_000
_COMMANDS: dict[str, Sequence[type[Command[Any]]]] = {
    "daemon": acquisition.DAEMON_COMMANDS,
    "inference": gaze.INFERENCE_COMMANDS,
    "stimulus": stimulus.STIMULUS_COMMANDS,
}


class StandIn:
    """What the daemon, inference and the stimulus process would say of a subject who looks at a pixel."""

    def __init__(self, rig: Rig, run: str, publish: Callable[[Message], None]) -> None:
        self._rig, self._run, self._publish = rig, run, publish
        self._screen, self._screens = choose_screen(rig, None), Screens(rig)
        self._seat_mm: Vector = np.array(rig.subject_mm)
        wanted = rig.acquisition
        self.settings = Settings(wanted.rate_hz, wanted.exposure_us, wanted.gain_db, ((),))
        self._pose = Pose(IDENTITY, 0.0, 0.0, 0.0, None) if rig.imu else None
        self._detector = EventDetector()
        self._calibrations: dict[str, Calibration] = {}
        self._running, self._subject, self._pulse, self._health_ns = True, "", 0, 0

    def tick(self, now_ns: int, pixel: Sequence[float] | None) -> None:
        if now_ns > self._health_ns + _HEALTH_EVERY_NS:
            self._health_ns = now_ns
            self._publish(self._health(now_ns))
        if not self._running:
            return
        sample = self._sample(now_ns, pixel)
        self._publish(self._bundle(now_ns))
        self._publish(sample)
        self._pulse += 1
        for event in self._detector.push(now_ns, sample.direction, eyes_closed=pixel is None):
            point = event.direction and self._screens.hit(self._seat_mm, np.array(event.direction))
            self._publish(
                EyeEvent(
                    t_ns=event.start_ns,
                    kind=event.kind,
                    end_ns=event.end_ns,
                    point=point,
                    amplitude_deg=event.amplitude_deg,
                )
            )

    def obey(self, command: Command[Any], now_ns: int) -> object:
        told: Message
        match command:
            case acquisition.Describe():
                return acquisition.Description(
                    self._run, self._rig.model_dump(mode="json"), self._health(now_ns)
                )
            case acquisition.SettingCommand():
                return self._set(command)
            case acquisition.ZeroPose() if self._pose:
                self._pose = replace(self._pose, zeroed_ns=now_ns)
                return self._pose
            case gaze.CurrentCalibrations():
                return tuple(self._calibrations.values())
            case stimulus.Announce(shown):
                self._publish(shown)
                return None
            case acquisition.Mark(text, t_ns, capture):
                told = Marker(t_ns=now_ns if t_ns is None else t_ns, text=text, capture=capture)
            case acquisition.Fire(label=label):
                told = Trigger(
                    t_ns=now_ns, line="stimulus", level=True, t_uncertainty_ns=0, box_ticks=0, label=label
                )
            case acquisition.NameSubject(name):
                self._subject, self._calibrations, told = name, {}, Subject(t_ns=now_ns, subject=name)
            case gaze.Calibrate() | gaze.LoadCalibration() | stimulus.RunCalibration():
                self._calibrations = {}
                told = self._flawless("calibration", getattr(command, "looks", ()), now_ns)
            case gaze.Validate() | stimulus.RunValidation():
                told = self._flawless("validation", getattr(command, "looks", ()), now_ns)
            case gaze.DriftCheck() | stimulus.RunDriftCheck():
                told = self._flawless(
                    "drift_check", (command.look,) if hasattr(command, "look") else (), now_ns
                )
            case _:
                raise Refused(
                    f"The mouse cannot stand in for {type(command).__name__}. Use `gazerigd --sim`."
                )
        self._publish(told)
        return told

    def _set(self, command: acquisition.SettingCommand) -> Settings:
        settings = replace(self.settings, **asdict(command))
        if not MIN_RATE_HZ <= settings.rate_hz <= MAX_RATE_HZ:
            raise Refused(f"Give a rate from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz.")
        if isinstance(command, acquisition.Start | acquisition.Stop):
            self._running = isinstance(command, acquisition.Start)
        self.settings = settings
        return settings

    def _flawless(self, kind: Any, looks: tuple[Look, ...], now_ns: int) -> Calibration:
        self._calibrations[kind] = Calibration(
            t_ns=now_ns,
            kind=kind,
            subject=self._subject,
            model=MODEL,
            accepted=True,
            detail="The mouse needs no calibration.",
            error_deg=0.0,
            points=tuple(PointError(look.target, 0.0, 0.0, 0.0) for look in looks),
            parameters={},
            looks=looks,
        )
        return self._calibrations[kind]

    def _sample(self, now_ns: int, pixel: Sequence[float] | None) -> Gaze:
        both, left, right = (self._eye(self._seat_mm + side * _HALF_SPAN_MM, pixel) for side in (0, -1, 1))
        return Gaze(
            t_ns=now_ns,
            bundle_run=self._run,
            pulse=self._pulse,
            model=MODEL,
            calibrated="calibration" in self._calibrations,
            reason="eyes_closed" if pixel is None else None,
            point=both.point,
            origin_mm=both.origin_mm,
            direction=both.direction,
            confidence=both.confidence,
            left=left,
            right=right,
        )

    def _eye(self, origin_mm: Vector, pixel: Sequence[float] | None) -> EyeGaze:
        if pixel is None:
            return EyeGaze("no_pupil")
        x_px, y_px = map(float, pixel)
        direction = unit(self._screen.point_mm(x_px, y_px) - origin_mm)
        point = ScreenPoint(self._screen.name, x_px, y_px)
        return EyeGaze(None, point, plain(origin_mm), plain(direction), _PUPIL_MM, 1.0)

    def _bundle(self, now_ns: int) -> Bundle:
        return Bundle(
            t_ns=now_ns,
            pulse=self._pulse,
            t_uncertainty_ns=0,
            frames={},
            absent={},
            pose=self._pose,
            leds=(),
            exposure_us=self.settings.exposure_us,
            gain_db=self.settings.gain_db,
            box_ticks=0,
            simulated=True,
        )

    def _health(self, now_ns: int) -> Health:
        return Health(
            t_ns=now_ns,
            state="running" if self._running else "stopped",
            settings=self.settings,
            subject=self._subject,
            bundles=self._pulse,
            lost={},
            devices={},
            t_uncertainty_ns=0,
            wall_ns=time.time_ns(),
            simulated=True,
        )


class Desk(Closeable):
    """A `StandIn` on the bus of a runtime folder of its own."""

    def __init__(self, rig: Rig, locate: Locate | None) -> None:
        super().__init__()
        self._complaint = ""
        with ExitStack() as opening:
            self._locate = locate or opening.enter_context(Pointer())
            self.runtime = Runtime(
                Path(opening.enter_context(tempfile.TemporaryDirectory(prefix="gazerig-desk-")))
            )
            publishers = {name: opening.enter_context(Publisher(self.runtime, name)) for name in _COMMANDS}
            self._servers = [
                opening.enter_context(CommandServer(self.runtime, *service)) for service in _COMMANDS.items()
            ]
            self._stand_in = StandIn(
                rig,
                publishers["daemon"].run,
                lambda one: publishers[TOPIC_OF[type(one)].service].publish(one),
            )
            self._stop, thread = (
                threading.Event(),
                threading.Thread(target=self._serve, name="desk", daemon=True),
            )
            thread.start()
            opening.callback(thread.join)
            opening.callback(self._stop.set)
            self._resources.push(opening.pop_all())

    def start_recorder(self) -> None:
        """The real one, so that an analysis can be written at the desk too."""
        if not self.runtime.is_running("recorder"):
            environment = {**os.environ, ENVIRONMENT_VARIABLE: str(self.runtime.folder)}
            process = self._resources.enter_context(launched("gazerig", "record", "--serve", env=environment))
            wait_until(lambda: self.runtime.is_running("recorder"), "recorder", process, self._stop)

    def _serve(self) -> None:
        poller, due_s = zmq.Poller(), time.monotonic()
        for server in self._servers:
            poller.register(server.socket, zmq.POLLIN)
        while not self._stop.is_set():
            if poller.poll(math.ceil(max(0, 1000 * (due_s - time.monotonic())))):
                self._answer()
            if (now_s := time.monotonic()) >= due_s:
                due_s = max(due_s + 1 / self._stand_in.settings.rate_hz, now_s)
                self._stand_in.tick(time.monotonic_ns(), self._pixel())

    def _pixel(self) -> tuple[float, float] | None:
        try:
            if (pixel := self._locate()) is None:
                return None
            x_px, y_px = map(float, pixel)
        except Exception as error:  # Such as pygame's, before its window opens and after it closes.
            if self._complaint != (complaint := repr(error)):
                self._complaint = complaint
                log.warning("The `mouse` function gave no pixel, so the eyes count as closed: %s", complaint)
            return None
        return x_px, y_px

    def _answer(self) -> None:
        for server in self._servers:
            for request in server.requests():
                try:
                    request.answer(self._stand_in.obey(request.command, time.monotonic_ns()))
                except GazerigError as error:
                    request.refuse(str(error))


def _sized_for_this_monitor(rig: Rig) -> Rig:
    """So that a script which sizes its window from the rig draws right under the pointer."""
    with suppress(StimulusError, IndexError):  # Without xrandr, the rig file's size will do.
        size = {"size_px": find_outputs()[0].size_px}
        return rig.model_copy(update={"screens": tuple(one.model_copy(update=size) for one in rig.screens)})
    return rig


class DeskConnection(Connection):
    def __init__(self, locate: Locate | None, config: Path | None) -> None:
        rig = load_config(config or Path("reference")).model_copy(update={"name": "desk"})
        self._desk = Desk(rig if config or locate else _sized_for_this_monitor(rig), locate)
        super().__init__(self._desk.runtime)
        self._resources.push(self._desk)
        weakref.finalize(self, self._desk.close)

    def call(self, command: Command[Result]) -> Result:
        if isinstance(command, StartRecording):
            self._require_open()
            self._desk.start_recorder()
            return cast(Result, super().call(replace(command, frames="none")))
        return super().call(command)
