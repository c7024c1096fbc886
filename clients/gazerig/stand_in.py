"""The rig that `connect(mouse=...)` makes up. It does no I/O."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from gazerig.calibrating import choose_screen
from gazerig_inference.events import EventDetector
from gazerig_inference.screens import Screens, plain, unit
from gazerig_inference.tracking import Kind
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages import acquisition, gaze, stimulus
from gazerig_protocol.messages.acquisition import Bundle, Health, Marker, Pose, Settings, Subject, Trigger
from gazerig_protocol.messages.base import Command, Message
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, EyeGaze, Gaze, Look, PointError, ScreenPoint
from gazerig_protocol.quaternion import IDENTITY
from gazerig_protocol.rig import MAX_RATE_HZ, MIN_RATE_HZ, Rig, Vector

MODEL = "mouse"
_HALF_SPAN_MM = np.array([31.5, 0, 0])
_PUPIL_MM = 4.0
_HEALTH_EVERY_NS = 500_000_000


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
            case gaze.Calibrate(looks):
                told = self._flawless("calibration", now_ns, *looks)
            case gaze.LoadCalibration() | stimulus.RunCalibration():
                told = self._flawless("calibration", now_ns)
            case gaze.Validate(looks):
                told = self._flawless("validation", now_ns, *looks)
            case stimulus.RunValidation():
                told = self._flawless("validation", now_ns)
            case gaze.DriftCheck(look):
                told = self._flawless("drift_check", now_ns, look)
            case stimulus.RunDriftCheck():
                told = self._flawless("drift_check", now_ns)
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

    def _flawless(self, kind: Kind, now_ns: int, *looks: Look) -> Calibration:
        if kind == "calibration":
            self._calibrations = {}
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
