"""Begin and supervise recordings: the checks before one, and its status while it runs."""

import logging
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gazerig_dataset.errors import RecordingError
from gazerig_dataset.manifest import Manifest
from gazerig_dataset.room import bytes_per_second
from gazerig_dataset.writer import RecordingWriter
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Describe, Description
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations
from gazerig_protocol.messages.recording import RecorderStatus, RecordingSaved, StartRecording
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.topics import TOPICS
from gazerig_recorder import disk
from gazerig_recorder.take import Take

log = logging.getLogger(__name__)

LOW_MINUTES = 2
SLOW_DISK_S = 2
_GEOMETRY = ("cameras", "leds", "screens")
_QUICK_S = 0.1  # All that a question may take from the loop while frames wait in the ring.
_RATE_SAMPLES = 30
_REPEAT_WARNING_S = 10


def subscribe_to_all(runtime: Runtime) -> Subscriber[Message]:
    return Subscriber(runtime, *(topic.type for topic in TOPICS))


@dataclass(frozen=True)
class Plan:
    """A recording that has passed its checks."""

    order: StartRecording
    description: Description
    bytes_s: float
    minutes: float
    calibrations: tuple[Calibration, ...]


def plan(
    runtime: Runtime,
    description: Description,
    folder: Path,
    order: StartRecording,
    *,
    check_speed: bool = True,
) -> Plan:
    seated = description.health.subject
    if seated and order.subject and order.subject != seated:
        raise RecordingError(
            f"The rig is set up for {seated!r}, whose calibration would pass for {order.subject!r}. "
            "Name the new subject first, with `gazerig control subject NAME`, and calibrate."
        )
    bytes_s = bytes_per_second(parse_rig(description.rig), description.health.settings.rate_hz, order.frames)
    minutes = disk.check_disk(folder, bytes_s, order.expected_s, speed=check_speed)
    calibrations: tuple[Calibration, ...] = ()
    if runtime.is_running("inference"):
        with Commander(runtime) as commander:
            try:
                calibrations = commander.call(CurrentCalibrations())
            except (NoAnswer, Refused) as error:
                log.warning("The recording will lack the calibration in force. %s", error)
    elif order.frames == "eyes":
        log.warning("Whole frames are kept until `gazerig infer` runs and finds the eyes.")
    return Plan(order, description, bytes_s, minutes, calibrations)


class Supervisor:
    """Runs a take, and watches the rig and the disk for it."""

    def __init__(
        self,
        commander: Commander,
        subscriber: Subscriber[Message],
        folder: Path,
        plan: Plan,
        seconds: float | None = None,
        *,
        compress: bool = True,
    ) -> None:
        self.folder, self.plan = folder, plan
        rig, health = parse_rig(plan.description.rig), plan.description.health
        manifest = Manifest.new(
            rig,
            plan.order.frames,
            subject=plan.order.subject or health.subject,
            task=plan.order.task,
            simulated=health.simulated,
            rate_hz=health.settings.rate_hz,
            start_ns=health.t_ns,
            wall_ns=health.wall_ns,
        )
        self.take = Take(RecordingWriter(folder, manifest), rig, subscriber, seconds, compress=compress)
        for message in (health, *plan.calibrations):
            self.take.add_earlier(message)
        self._commander, self._run = commander, plan.description.run
        self._written: deque[tuple[float, int]] = deque([(time.monotonic(), 0)], _RATE_SAMPLES)
        self._reported_lost, self._warned_s = 0, 0.0
        log.info("Recording into %s. The disk has room for about %.1f minutes.", folder, plan.minutes)

    def status(self) -> RecorderStatus:
        """Call this about once a second."""
        take, now_s = self.take, time.monotonic()
        self._follow_restart()
        self._written.append((now_s, take.bytes_written))
        then_s, then_bytes = self._written[0]
        settled = now_s - then_s > 2 and take.bytes_written > then_bytes
        bytes_s = (take.bytes_written - then_bytes) / (now_s - then_s) if settled else self.plan.bytes_s
        minutes = (
            max(0, take.writer.messages.spare_bytes) / bytes_s / 60 if take.started else self.plan.minutes
        )
        self._warn(now_s, minutes)
        return RecorderStatus(
            t_ns=time.monotonic_ns(),
            folder=str(self.folder.absolute()),
            bundles=take.bundles,
            lost=take.lost,
            minutes_left=minutes,
            behind_s=take.behind_s,
            failure=take.outcome,
        )

    def result(self) -> RecordingSaved:
        """Once the take has finished. Raises if it failed."""
        if failure := self.take.outcome:
            raise RecordingError(f"The recording ended early; what came before can be read. {failure}")
        return RecordingSaved(
            str(self.folder.absolute()), self.take.bundles, self.take.lost, self.take.incomplete
        )

    def _follow_restart(self) -> None:
        if self.take.newest and self.take.newest.run != self._run:
            with suppress(NoAnswer):
                description = self._commander.call(Describe(), _QUICK_S)
                self._run = description.run
                if any(description.rig[key] != self.plan.description.rig[key] for key in _GEOMETRY):
                    self.take.stop("The daemon came back with another rig. Start a new recording.")

    def _warn(self, now_s: float, minutes: float) -> None:
        if self.take.lost > self._reported_lost:
            self._reported_lost = self.take.lost
            log.warning("%d bundles have been lost: the disk or the CPU is not keeping up.", self.take.lost)
        if now_s < self._warned_s + _REPEAT_WARNING_S:
            return
        if self.take.behind_s > SLOW_DISK_S:
            self._warned_s = now_s
            log.warning(
                "The disk is %.0f s behind. Frames wait in memory while it lasts.", self.take.behind_s
            )
        elif minutes < LOW_MINUTES:
            self._warned_s = now_s
            log.warning("The disk will be full in %.1f minutes.", minutes)
