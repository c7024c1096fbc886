"""Bring the pulse train to the state that is wanted, from wherever commands and faults have left it.

    stopped -> priming (LEDs dark, until the cameras are identified) -> running -> stopped

Rate, exposure and gain change only while stopped. A jump in a running train makes cameras lag their
triggers, and a bundle must never state a setting that its frames did not have.
"""

import random
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec.structs import replace

from gazerig_daemon.box.session import BoxSession
from gazerig_daemon.box.station import BoxStation
from gazerig_daemon.camera.station import CameraStation
from gazerig_daemon.timing.bundler import Bundler
from gazerig_daemon.timing.matcher import STRETCH_NS
from gazerig_protocol.messages.acquisition import Settings
from gazerig_protocol.wire import box

_PRIMING_PULSES = 90  # Past this, start without the cameras that have not answered.
_MAX_TRIGGER_NS = 500_000
_CAMERA_SKEW = 250e-6  # A camera's clock may be this slow, and its readout that much longer.
_TRIM_TICKS = 2

State = Literal["stopped", "priming", "running"]


class Sequencer:
    def __init__(
        self, bundler: Bundler, trigger_box: BoxStation, cameras: Sequence[CameraStation], settings: Settings
    ) -> None:
        self.wanted = True
        self.settings = settings
        self.state: State = "stopped"
        self._bundler = bundler
        self._box = trigger_box
        self._cameras = cameras
        self._started_with = settings
        self._primed_by = self._stretched_at = 0  # In pulses seen.
        self._period_ticks = self._flash_ticks = 0

    @property
    def in_force(self) -> Settings:
        """The settings as the cameras rounded them."""
        settings = replace(self.settings, rate_hz=min(self.settings.rate_hz, self._max_rate_hz))
        for camera in self._cameras:
            if camera.driver and camera.settled:
                applied = camera.driver.applied
                return replace(settings, exposure_us=applied.exposure_us, gain_db=applied.gain_db)
        return settings

    @property
    def reached(self) -> bool:
        """Whether things are as they were last asked to be."""
        if self.wanted:
            return self.state == "running" and self._started_with == self.settings
        return self.state == "stopped" and self._bundler.idle and self._cameras_take_settings()

    @property
    def _max_rate_hz(self) -> float:
        return min((camera.limits.max_rate_hz for camera in self._cameras if camera.limits), default=1e9)

    def step(self, now_ns: int) -> None:
        session = self._box.session
        if session and session.busy:
            return
        if session is None or not session.running:
            self.state, self._box.counting = "stopped", None
            ready = self._bundler.idle and self._cameras_take_settings()
            if ready and self.wanted and session and session.clock.ready:
                self._run(session, now_ns)
        elif not self.wanted or self._needs_restart():
            session.order(box.Halt(0), now_ns)
            self._box.stimulus_line.cancel_scheduled()
        elif (self.state == "running" and self._started_with != self.settings) or (
            self.state == "priming" and self._primed()
        ):
            self._light(session, now_ns)
        else:
            self._pace(session, now_ns)

    def _cameras_take_settings(self) -> bool:
        for camera in self._cameras:
            camera.request(self.settings)
        return all(camera.settled for camera in self._cameras)

    def _needs_restart(self) -> bool:
        return replace(self._started_with, led_patterns=self.settings.led_patterns) != self.settings

    def _primed(self) -> bool:
        online = any(camera.driver for camera in self._cameras)
        return (online and not self._bundler.unidentified) or self._bundler.seen > self._primed_by

    def _run(self, session: BoxSession, now_ns: int) -> None:
        exposure_ns = 1000 * self.in_force.exposure_us
        self._flash_ticks = 0
        self._period_ticks = self._best_period_ticks(session)
        self._flash_ticks = min(
            session.clock.ticks_of(exposure_ns), box.MAX_FLASH_TICKS, int(box.MAX_DUTY * self._period_ticks)
        )
        # A trigger that outlasts the exposure makes the camera run free.
        trigger_ticks = max(
            box.MIN_WIDTH_TICKS, session.clock.ticks_of(min(_MAX_TRIGGER_NS, exposure_ns / 2))
        )
        self._bundler.new_train()
        self.state, self._started_with = "priming", self.settings
        self._primed_by = self._bundler.seen + _PRIMING_PULSES
        session.order(box.Run(0, self._period_ticks, trigger_ticks, self._flash_ticks), now_ns)

    def _light(self, session: BoxSession, now_ns: int) -> None:
        masks = bytes(box.mask_of(pattern) for pattern in self.settings.led_patterns)
        session.order(box.Light(0, len(masks), masks), now_ns, self._counting_from_now(self.settings))

    def _counting_from_now(self, settings: Settings) -> Callable[[box.Status], None]:
        in_force = self.in_force

        def acknowledged(status: box.Status) -> None:
            if status == box.Status.OK:
                self.state, self._started_with, self._box.counting = "running", settings, in_force

        return acknowledged

    def _pace(self, session: BoxSession, now_ns: int) -> None:
        """Keep the period true as the box's resonator drifts, and give the train a rhythm when needed."""
        period_ticks, extra_ticks = self._best_period_ticks(session), 0
        if self._stretched_at != self._bundler.seen and self._bundler.needs_rhythm:
            self._stretched_at = self._bundler.seen
            extra_ticks = session.clock.ticks_of(random.uniform(*STRETCH_NS))
        if extra_ticks or abs(period_ticks - self._period_ticks) > max(_TRIM_TICKS, period_ticks // 20_000):
            self._period_ticks = period_ticks
            session.order(box.Pace(0, period_ticks, extra_ticks), now_ns)

    def _best_period_ticks(self, session: BoxSession) -> int:
        """A period even microseconds shorter than the readout makes a camera lag more with each frame."""
        readout_ns = 1e9 / self._max_rate_hz * (1 + _CAMERA_SKEW + session.clock.fit.skew_doubt)
        period_ticks = session.clock.ticks_of(max(1e9 / self.settings.rate_hz, readout_ns))
        return max(period_ticks, round(self._flash_ticks / box.MAX_DUTY))
