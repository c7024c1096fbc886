"""What each command does."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import asdict, replace

from gazerig_daemon import settings as rules
from gazerig_daemon.box.station import BoxStation
from gazerig_daemon.camera import rings
from gazerig_daemon.camera.station import CameraStation
from gazerig_daemon.sequencer import Sequencer
from gazerig_daemon.station import Hub
from gazerig_daemon.timing.pose import HeadPose
from gazerig_protocol.commands import Request
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.messages.acquisition import (
    Describe,
    Description,
    Fire,
    Mark,
    Marker,
    NameSubject,
    Pose,
    RecallSubject,
    SettingCommand,
    Settings,
    Start,
    Stop,
    Subject,
    ZeroPose,
)

_SETTLE_NS = 12_000_000_000  # Less than the caller's own timeout.
_MAX_WAITING = 256
_FRESH_NS = 500_000_000


class Control:
    def __init__(
        self,
        hub: Hub,
        sequencer: Sequencer,
        trigger_box: BoxStation,
        cameras: Sequence[CameraStation],
        pose: HeadPose | None,
        describe: Callable[[], Description],
    ) -> None:
        self.subject = ""
        self._hub = hub
        self._sequencer = sequencer
        self._box = trigger_box
        self._cameras = cameras
        self._pose = pose
        self._describe = describe
        self._ring_slots = rings.slots_for(hub.rig, sequencer.settings.rate_hz)
        self._waiting: list[tuple[Request, int]] = []

    def handle(self, request: Request) -> None:
        try:
            self._act(request, time.monotonic_ns())
        except GazerigError as error:
            request.refuse(str(error))

    def tick(self, now_ns: int) -> None:
        """Answer the setting commands that have taken effect, or that never will."""
        while self._waiting and (self._sequencer.reached or now_ns > self._waiting[0][1]):
            request, _ = self._waiting.pop(0)
            if self._sequencer.reached:
                request.answer(self._sequencer.in_force)
            else:
                request.refuse("The rig has not got there yet, and keeps trying. Run `gazerig status`.")

    def _act(self, request: Request, now_ns: int) -> None:
        match request.command:
            case Describe():
                request.answer(self._describe())
            case Mark(text=text, t_ns=t_ns, capture=capture):
                marker = Marker(t_ns=now_ns if t_ns is None else t_ns, text=text, capture=capture)
                self._hub.publish(marker)
                request.answer(marker)
            case NameSubject(subject=name):
                self.subject, subject = name, Subject(t_ns=now_ns, subject=name)
                if self._pose:
                    self._pose.forget_zero()
                self._hub.publish(subject)
                request.answer(subject)
            case RecallSubject(subject=name):
                self.subject = self.subject or name
                request.answer()
            case ZeroPose():
                request.answer(self._zero(now_ns))
            case Fire() as fire:
                self._require_box()
                self._box.stimulus_line.enqueue(fire, request)
                self._box.tick(now_ns)
            case SettingCommand() as command:
                if len(self._waiting) >= _MAX_WAITING:
                    raise Refused("Too many settings are waiting to take effect. Await each answer.")
                self._change(command)
                self._waiting.append((request, now_ns + _SETTLE_NS))

    def _change(self, command: SettingCommand) -> None:
        if isinstance(command, Start) and self._box.tried:
            self._require_box()
        if isinstance(command, Start | Stop):
            self._sequencer.wanted = isinstance(command, Start)
            return
        settings: Settings = replace(self._sequencer.settings, **asdict(command))
        patterns = tuple(tuple(sorted(set(pattern))) for pattern in settings.led_patterns)
        settings = replace(settings, led_patterns=patterns)
        objections = (
            rules.objection(self._hub.rig, settings),
            *(c.objection(settings) for c in self._cameras),
        )
        if objection := next(filter(None, objections), None):
            raise Refused(objection)
        if (slots := rings.slots_for(self._hub.rig, settings.rate_hz)) > self._ring_slots:
            rings.require_room(self._hub.rig, settings.rate_hz)
            self._ring_slots = slots
        self._sequencer.settings = settings

    def _zero(self, now_ns: int) -> Pose:
        if self._pose is None:
            raise Refused("This rig has no IMU, so it has no head pose to zero.")
        newest_ns = self._pose.newest_ns
        if now_ns - newest_ns < _FRESH_NS and (pose := self._pose.zero(newest_ns)):
            return pose
        raise Refused("The IMU is not sending orientations. Run `gazerig status`.")

    def _require_box(self) -> None:
        if self._box.session is None:
            raise Refused(
                f"The trigger box is offline: {self._box.health.detail}. Try again once it is back."
            )
