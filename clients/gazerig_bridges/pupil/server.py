"""Pupil Remote's requests and topics. Every request gets a reply, for clients wait without end."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import zmq
from msgspec.structs import replace

from gazerig_bridges.described import DescribedRig
from gazerig_bridges.pupil.datums import Datum, Translator
from gazerig_bridges.pupil.errands import Errands, marker_for
from gazerig_bridges.pupil.ports import BURST, Ports, waiting_on
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.loopback import LOOPBACK
from gazerig_protocol.messages.acquisition import Health
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Calibration, EyeEvent, Gaze
from gazerig_protocol.messages.recording import (
    RecorderStatus,
    RecordingStarted,
    StartRecording,
    StopRecording,
)
from gazerig_protocol.messages.stimulus import RunCalibration
from gazerig_protocol.rig import Rig, Screen
from gazerig_protocol.runtime import Runtime

log = logging.getLogger(__name__)

VERSION = "3.5.1"  #: Of Pupil Capture. Scripts parse it to choose a dialect.
_SURFACES = "surfaces."
_MAX_SURFACES = 32
_MAX_TASK = 256
_REPEAT_AFTER_S = [0.3 * 1.4**number for number in range(10)]
_COMMANDS_BY_TOPIC = {
    "notify.recording.should_start": "R",
    "notify.recording.should_stop": "r",
    "notify.calibration.should_start": "C",
    "notify.calibration.should_stop": "c",
}

Reply = Callable[[str], None]


@dataclass(frozen=True)
class Options:
    port: int  #: Pupil Remote's. Clients subscribe on the next, and publish on the one after.
    surface: str
    choose_screen: Callable[[Rig], Screen]
    recording: StartRecording
    calibration: RunCalibration
    screens: Callable[[], AbstractContextManager[object]]  #: Inside it, a stimulus process runs.


def serve(runtime: Runtime, options: Options, stop: threading.Event) -> None:
    notifier = Notifier()
    with ExitStack() as resources:
        bridge = _Bridge(resources, runtime, options)
        notifier.ready()
        log.info("Listening for Pupil's clients on %s:%d.", LOOPBACK, options.port)
        while not stop.is_set():
            bridge.step()
            notifier.progress()
        bridge.finish()


class _Bridge:
    def __init__(self, resources: ExitStack, runtime: Runtime, options: Options) -> None:
        self._runtime, self._options = runtime, options
        self._ports = ports = resources.enter_context(Ports(runtime, options.port))
        self._news = resources.enter_context(
            Subscriber[Gaze | EyeEvent | Health | RecorderStatus](
                runtime, Gaze, EyeEvent, Health, RecorderStatus
            )
        )
        self._described = DescribedRig(resources.enter_context(Commander(runtime)))
        self._errands = resources.enter_context(Errands(runtime, options.screens))
        self._poller = zmq.Poller()
        for socket in (ports.handshakes, ports.remote, ports.outbound, ports.inbound, self._news.socket):
            self._poller.register(socket, zmq.POLLIN)
        self._translator: Translator | None = None
        self._subscriptions: set[str] = set()
        self._waiting: list[tuple[Future[Any], Callable[[Any], object], Callable[[str], object]]] = []
        self._repeats: list[tuple[float, Callable[[], None]]] = []
        self._shift_s = 0.0  # Pupil time less rig time. `T` moves this, and never the rig's clock.
        self._folder: str | None = None  # Of the running recording.
        self._own_folder, self._joined = "", False
        if runtime.is_running("daemon"):
            self._follow(None)

    def step(self) -> None:
        if self._ports.handshakes in dict(self._poller.poll(5 if self._waiting else 200)):
            self._ports.answer_handshakes()
        self._note_subscriptions()
        # Before requests: an annotation may be followed by `r`.
        for parts in waiting_on(self._ports.inbound):
            self._relay(parts, lambda _: None)
        for parts in waiting_on(self._ports.remote):
            self._request(parts)
        for message in itertools.islice(self._news.drain(), BURST):
            self._take(message)
        if self._repeats and time.monotonic() > self._repeats[0][0]:
            self._repeats.pop(0)[1]()
        self._settle()

    def finish(self) -> None:
        """Tell whoever is still waiting."""
        self._errands.close()
        self._settle()
        if self._folder == self._own_folder:
            log.warning("The recording goes on. End it with `gazerig record --stop`.")

    # From the rig

    def _take(self, message: Gaze | EyeEvent | Health | RecorderStatus) -> None:
        if isinstance(message, Health):
            self._follow(message.run)
        elif isinstance(message, RecorderStatus):
            self._note_recording(message)
        elif self._translator and self._subscriptions:
            if isinstance(message, Gaze):
                self._publish_sample(self._translator, message)
            elif datum := self._translator.event(message, self._shift_s):
                self._publish(datum)

    def _follow(self, run: str | None) -> None:
        if rig := self._described.follow(run):
            self._translator = Translator(rig, self._options.choose_screen(rig))
            log.info("Gaze is given on the screen %r.", self._translator.screen.name)

    def _publish_sample(self, translator: Translator, gaze: Gaze) -> None:
        asked = sorted(
            topic.removeprefix(_SURFACES) for topic in self._subscriptions if topic.startswith(_SURFACES)
        )
        screens = {screen.name: screen for screen in translator.rig.screens}
        names = [self._options.surface, *filter(None, asked)][:_MAX_SURFACES]
        for datum in translator.sample(
            gaze, self._shift_s, {n: screens.get(n, translator.screen) for n in names}
        ):
            self._publish(datum)
            flat = datum["topic"].replace(".3d", ".2d")
            if flat.startswith("pupil.") and flat in self._subscriptions:  # Or PsychoPy would log each twice.
                self._publish(datum | {"topic": flat, "method": "2d gazerig"})

    def _note_recording(self, status: RecorderStatus) -> None:
        if status.folder == self._folder:
            return
        if self._folder:
            self._notify("recording.stopped", rec_path=self._folder)
            if status.failure:
                self._complain(status.failure)
        if status.folder:
            self._notify("recording.started", rec_path=status.folder, session_name=Path(status.folder).name)
        self._folder = status.folder

    # From clients

    def _note_subscriptions(self) -> None:
        for notice, *_ in waiting_on(self._ports.outbound):
            topic = notice[1:].decode(errors="replace")
            (self._subscriptions.add if notice[:1] == b"\1" else self._subscriptions.discard)(topic)

    def _request(self, parts: list[bytes]) -> None:
        start = parts.index(b"") + 1 if b"" in parts[:-1] else 1
        route, body = parts[:start], parts[start:]

        def reply(text: str) -> None:
            self._ports.remote.send_multipart([*route, text.encode()])

        if len(body) > 1:
            self._relay(body, lambda text: reply("Message forwarded." if text == "OK" else text))
        else:
            self._obey(body[0].decode(errors="replace"), reply)

    def _relay(self, parts: list[bytes], reply: Reply) -> None:
        """Everything reaches the other clients. Annotations and a few notifications also act on the rig."""
        self._ports.outbound.send_multipart(parts)
        topic = parts[0].decode(errors="replace")
        command = _COMMANDS_BY_TOPIC.get(topic)
        if not (command or topic.startswith(("annotation", "notify.annotation"))):
            return reply("OK")
        try:
            fields = msgpack.unpackb(parts[1], strict_map_key=False)
            name = fields.get("session_name") or ""
            mark = None if command else marker_for(fields, self._shift_s, time.monotonic_ns())
        except (IndexError, ValueError, TypeError, AttributeError, RecursionError):
            return reply(
                self._complain(f"The {topic[:60]!r} message is ignored. Send a msgpack map after it.")
            )
        if mark is None:
            return self._obey(f"R {name}" if command == "R" else str(command), reply)
        lost = f"The annotation {mark.text[:200]!r} at {mark.t_ns} ns was not marked. "
        self._errand(mark, lambda _: None, lambda error: self._complain(lost + error))
        return reply("OK")

    def _obey(self, text: str, reply: Reply) -> None:
        letter, _, argument = text.strip().partition(" ")
        match letter:
            case "SUB_PORT" | "PUB_PORT":
                reply(str(self._options.port + (1 if letter == "SUB_PORT" else 2)))
            case "t":
                reply(repr(self._now_s()))
            case "v":
                reply(VERSION)
            case "T":
                reply(self._set_time(argument))
            case "R":
                self._start_recording(argument, reply)
            case "r":
                self._stop_recording(reply)
            case "C":
                self._repeats = []
                reply("OK")
                self._start_calibration()
            case "c":
                self._errands.abort_calibration()
                reply("OK")
            case _:
                reply("Unknown command.")

    def _set_time(self, text: str) -> str:
        with suppress(ValueError):
            if math.isfinite(wanted_s := float(text)):
                self._shift_s = wanted_s - time.monotonic()
                return "Timesync successful."
        return f"'{text[:60]}' cannot be converted to float."

    def _start_recording(self, name: str, reply: Reply) -> None:
        """Unlike Pupil, reply once data is on the disk, so that a trial's start is never lost."""

        def started(result: RecordingStarted) -> None:
            self._own_folder = result.folder
            reply("OK")

        def refused(error: str) -> None:
            # The operator's recording holds the trial, and must outlast it.
            self._joined = self._folder not in (None, self._own_folder) and self._runtime.is_running(
                "recorder"
            )
            reply("OK" if self._joined else self._complain(f"The recording did not start. {error}"))

        self._joined = False
        task = name.rstrip("/\\").replace("\\", "/").rpartition("/")[2][:_MAX_TASK]  # It may be a path.
        self._errand(replace(self._options.recording, task=task), started, refused)

    def _stop_recording(self, reply: Reply) -> None:
        joined, self._joined = self._joined, False
        if joined:
            return reply("OK")
        return self._errand(
            StopRecording(), lambda _: reply("OK"), lambda error: reply(self._complain(error))
        )

    def _start_calibration(self) -> None:
        def ended(result: Calibration) -> None:
            if result.accepted:
                self._end_calibration("successful", error_deg=result.error_deg)
            else:
                failed(result.detail)

        def failed(reason: str) -> None:
            if self._errands.aborted:
                self._end_calibration("stopped")
            else:
                self._complain(f"The calibration failed. {reason}")
                self._end_calibration("failed", reason=reason)

        if future := self._errands.calibrate(self._options.calibration):
            self._notify("calibration.started")
            self._waiting.append((future, ended, failed))

    def _end_calibration(self, outcome: str, **fields: object) -> None:
        """PsychoPy's own gaze poller now and then swallows the outcome, for which it then waits for ever.

        So it gets repeats, under a name that it accepts and that other clients do not look for.
        """
        self._notify(f"calibration.{outcome}", **fields)
        if "notify.calibration" in self._subscriptions and self._subscriptions & {"gaze.3d.", "pupil"}:
            repeat = partial(self._notify, f"calibration.repeat.{outcome}", **fields)
            self._repeats = [(time.monotonic() + delay_s, repeat) for delay_s in _REPEAT_AFTER_S]

    # Plumbing

    def _errand(
        self, command: Command[Any], done: Callable[[Any], object], failed: Callable[[str], object]
    ) -> None:
        try:
            self._waiting.append((self._errands.send(command), done, failed))
        except GazerigError as error:
            failed(str(error))

    def _settle(self) -> None:
        waiting, self._waiting = self._waiting, []
        for future, done, failed in waiting:
            if not future.done():
                self._waiting.append((future, done, failed))
            elif error := future.exception():
                failed(str(error))
            else:
                done(future.result())

    def _complain(self, text: str) -> str:
        log.error("%s", text)
        self._publish(
            {"topic": "logging.error", "levelname": "ERROR", "levelno": 40, "name": "gazerig", "msg": text}
        )
        return text

    def _notify(self, subject: str, **fields: object) -> None:
        self._publish(
            {"topic": f"notify.{subject}", "subject": subject, "timestamp": self._now_s(), **fields}
        )

    def _publish(self, datum: Datum) -> None:
        self._ports.outbound.send_multipart([datum["topic"].encode(), msgpack.packb(datum)])

    def _now_s(self) -> float:
        return time.monotonic() + self._shift_s
