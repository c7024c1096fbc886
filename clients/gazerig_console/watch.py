"""Listen to a rig, and sum up its health. The page and `gazerig status` show the same `Overview`."""

import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import get_args

from gazerig_console.alarms import Alarm, alarms
from gazerig_console.monitor import PATIENCE_NS, SERVICES, Monitor, ServiceState, rate_hz
from gazerig_dataset import room
from gazerig_protocol.bus import Closeable, Subscriber
from gazerig_protocol.commands import Commander, how_to_start
from gazerig_protocol.errors import NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Bundle, Describe, Health, Subject
from gazerig_protocol.messages.acuity import Acuity
from gazerig_protocol.messages.base import Message, Record
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations, Gaze
from gazerig_protocol.messages.recording import FrameMode, RecorderStatus
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.runtime import Runtime

POLL_S = 0.05  # Messages are taken in batches: waking for each would compete with inference.
_ROUND_NS = 500_000_000
_ASK_S = 0.3
_LISTEN_S = 0.5


class Overview(Record, frozen=True):
    """Nothing here is stale: what a silent process last said is left out."""

    alarms: list[Alarm]
    services: dict[str, ServiceState]
    health: Health | None
    bundle_rate_hz: float
    camera_rates_hz: dict[str, float]
    model: str | None
    gaze_rate_hz: float
    gaze_valid_share: float | None  #: Of the last five seconds' samples, blinks included.
    gaze_latency_ms: float | None
    calibrations: tuple[Calibration, ...]  #: The one in force, then its latest validation and drift check.
    recorder: RecorderStatus | None
    room_minutes: dict[str, float]  #: What the recorder's disk would hold in each mode, uncompressed.


class Watch(Closeable):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.monitor = Monitor(how_to_start(runtime))
        self.rig: Rig | None = None
        self.run = ""  #: Of the daemon that described `rig`.
        self._runtime = runtime
        kinds = Bundle, Health, Subject, Gaze, Calibration, RecorderStatus, Stimulus, Acuity
        self._subscriber = self._resources.enter_context(Subscriber[Message](runtime, *kinds))
        self._commander = self._resources.enter_context(Commander(runtime))
        self._calibrations: tuple[Calibration, ...] | None = None  # None once they may have changed.
        self._tracking: object = None
        self._room_minutes: dict[str, float] = {}
        self._next_round_ns = 0

    def describe(self, timeout_s: float | None = None) -> None:
        description = self._commander.call(Describe(), timeout_s)
        self.rig, self.run = parse_rig(description.rig), description.run

    def poll(self) -> None:
        """Take what has come. Call it every `POLL_S` or so."""
        for message in self._subscriber.drain():
            self.monitor.take(message)
            if isinstance(message, Calibration | Subject):
                self._calibrations = None
        now_ns = time.monotonic_ns()
        self.monitor.forget_old(now_ns)
        if now_ns >= self._next_round_ns:
            self._make_round(now_ns)
            self._next_round_ns = time.monotonic_ns() + _ROUND_NS

    def listen(self) -> Overview:
        """Once every service has spoken, or has had its time."""
        monitor, enough_s = self.monitor, time.monotonic() + _LISTEN_S
        while True:
            self.poll()
            now_ns = time.monotonic_ns()
            speakers = [name for name in PATIENCE_NS if name != "inference" or monitor.flowing(now_ns)]
            awaited = any(
                monitor.state(name, now_ns) == "running" and not monitor.heard(name) for name in speakers
            )
            if not awaited and time.monotonic() > enough_s:
                self._make_round(now_ns)
                return self.overview(now_ns)
            time.sleep(POLL_S)

    def overview(self, now_ns: int) -> Overview:
        monitor = self.monitor
        services = {name: monitor.state(name, now_ns) for name in SERVICES}
        gaze, recording = monitor.fresh_gaze(now_ns), services["recorder"] == "running"
        return Overview(
            alarms(monitor, now_ns),
            services,
            monitor.health if services["daemon"] == "running" else None,
            rate_hz(monitor.bundles, now_ns),
            monitor.camera_rates_hz(now_ns),
            gaze.model if gaze else None,
            rate_hz(monitor.gazes, now_ns),
            fmean(one.valid for one in monitor.gazes) if gaze else None,
            monitor.gaze_latency_ms(now_ns) if gaze else None,
            (self._calibrations or ()) if services["inference"] == "running" else (),
            monitor.recorder if recording else None,
            self._room_minutes if recording else {},
        )

    def _make_round(self, now_ns: int) -> None:
        monitor, health = self.monitor, self.monitor.health
        for service in SERVICES:
            monitor.found(service, self._probe(service), now_ns)
        if gaze := monitor.fresh_gaze(now_ns):
            tracking, self._tracking = self._tracking, (gaze.run, gaze.model, gaze.calibrated)
            if tracking != self._tracking:
                self._calibrations = None
        with suppress(NoAnswer, Refused):
            if health and health.run != self.run and monitor.state("daemon", now_ns) == "running":
                self.describe(_ASK_S)
            if self._calibrations is None and monitor.state("inference", now_ns) == "running":
                self._calibrations = self._commander.call(CurrentCalibrations(), _ASK_S)
        self._room_minutes = {}
        if self.rig and health and monitor.recorder and (data := monitor.recorder.data):
            with suppress(OSError):  # The folder is closed to this user. A recording reports for itself.
                self._room_minutes = {
                    mode: room.minutes_left(
                        Path(data), room.bytes_per_second(self.rig, health.settings.rate_hz, mode)
                    )
                    for mode in get_args(FrameMode)
                }

    def _probe(self, service: str) -> ServiceState:
        """A process that ends in good order removes its socket first."""
        if self._runtime.is_running(service):
            return "running"
        left_behind = (self._runtime.folder / f"{service}.pub").exists()
        return "running" if self._runtime.is_running(service) else "died" if left_behind else "off"
