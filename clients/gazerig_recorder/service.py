"""The recorder process: one recording from the command line, or many on request."""

import itertools
import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from gazerig_dataset.access import refuse_taken
from gazerig_dataset.errors import RecordingError
from gazerig_protocol.bus import Closeable, Publisher
from gazerig_protocol.commands import Commander, CommandServer, Request, how_to_start
from gazerig_protocol.errors import AlreadyRunning, GazerigError, NoAnswer
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.messages.acquisition import Describe, Description
from gazerig_protocol.messages.recording import (
    RECORDER_COMMANDS,
    RecorderStatus,
    RecordingSaved,
    RecordingStarted,
    StartRecording,
)
from gazerig_protocol.runtime import Runtime
from gazerig_recorder.supervisor import Supervisor, plan, subscribe_to_all

log = logging.getLogger(__name__)

STEP_S = 0.02  # Messages are taken in batches: waking for each one would cost more than storing it.
FIRST_BUNDLE_S = 15.0
_STATUS_S = 1.0


class Recorder(Closeable):
    """Takes commands, reports its status, and runs one recording at a time."""

    def __init__(
        self,
        runtime: Runtime,
        on_status: Callable[[RecorderStatus], object],
        *,
        compress: bool,
        speed_check: bool,
    ) -> None:
        super().__init__()
        self._runtime, self._on_status = runtime, on_status
        self._compress, self._speed_check = compress, speed_check
        self._notifier = Notifier()
        self._commander = self._resources.enter_context(Commander(runtime))
        self._subscription = self._resources.enter_context(ExitStack())
        self._bus: tuple[Publisher, CommandServer] | None = None
        self._data: Path | None = None
        self._current: Supervisor | None = None
        self._result: RecordingSaved | RecordingError | None = None
        self._starting: tuple[Request, float] | None = None
        self._stopping: list[Request] = []
        self._next_status_s = 0.0

    def serve(self, data: Path, stop: threading.Event) -> None:
        self._data = data.absolute()
        self._join_bus()
        log.info("Ready to record into %s.", self._data)
        while not stop.is_set() or self._current:
            self._step(stop)

    def record(self, folder: Path, order: StartRecording, stop: threading.Event) -> RecordingSaved:
        """Record for `order.expected_s` from the first bundle, or until stopped. Waits for the daemon."""
        refuse_taken(folder)
        subscriber = self._subscription.enter_context(subscribe_to_all(self._runtime))
        if running := self._runtime.is_running("daemon"):
            subscriber.close()  # What comes while the disk is checked would only grow old.
        else:
            self._join_bus_if_free()
            start = how_to_start(self._runtime)["daemon"]
            log.info("Waiting for the daemon in %s. Start it with %s.", self._runtime, start)
        checked = plan(self._runtime, self._await_daemon(stop), folder, order, check_speed=self._speed_check)
        if running:
            subscriber = self._subscription.enter_context(subscribe_to_all(self._runtime))
            self._join_bus_if_free()
        self._current = Supervisor(
            self._commander, subscriber, folder, checked, order.expected_s, compress=self._compress
        )
        while self._current:
            self._step(stop)
        return self._saved()

    def _join_bus(self) -> None:
        publisher = self._resources.enter_context(Publisher(self._runtime, "recorder"))
        server = self._resources.enter_context(CommandServer(self._runtime, "recorder", RECORDER_COMMANDS))
        self._bus = publisher, server
        self._notifier.ready()

    def _join_bus_if_free(self) -> None:
        with suppress(AlreadyRunning):  # Beside the service, this one records all the same, unannounced.
            self._join_bus()

    def _await_daemon(self, stop: threading.Event) -> Description:
        while not stop.is_set():
            self._notifier.progress()
            with suppress(NoAnswer):
                return self._commander.call(Describe(), 0.5)
        raise RecordingError("Stopped before the daemon answered, so nothing was recorded.")

    def _step(self, stop: threading.Event) -> None:
        self._notifier.progress()
        if self._bus is None:
            time.sleep(STEP_S)
        elif self._bus[1].socket.poll(round(1000 * STEP_S) if self._current else 200):
            for request in self._bus[1].requests():
                try:
                    self._handle(request)
                except GazerigError as error:
                    request.refuse(str(error))
        if self._current:
            if stop.is_set():
                self._current.take.stop()
            self._current.take.step()
            self._settle(self._current)
        if time.monotonic() >= self._next_status_s:
            self._report()

    def _handle(self, request: Request) -> None:
        if isinstance(request.command, StartRecording):
            self._start(request.command)
            self._starting = request, time.monotonic() + FIRST_BUNDLE_S
        elif self._current:
            self._current.take.stop()
            self._stopping.append(request)
        elif isinstance(self._result, RecordingError):
            raise self._result
        else:
            raise RecordingError("No recording is running. Start one first.")

    def _start(self, order: StartRecording) -> None:
        if self._current or self._data is None:
            where = f" into {self._current.folder}" if self._current else ""
            raise RecordingError(f"A recording is already running{where}. Stop it first.")
        description = self._commander.call(Describe())
        if description.health.state == "stopped":
            raise RecordingError("The cameras are stopped. Start them with `gazerig control start`.")
        folder = new_folder(self._data, order.subject or description.health.subject, order.task)
        self._notifier.progress()
        checked = plan(self._runtime, description, folder, order, check_speed=self._speed_check)
        with ExitStack() as unless_started:
            subscriber = unless_started.enter_context(subscribe_to_all(self._runtime))
            self._current = Supervisor(self._commander, subscriber, folder, checked, compress=self._compress)
            self._result = None
            self._subscription.push(unless_started.pop_all())

    def _settle(self, current: Supervisor) -> None:
        """Answer whoever has been waiting for the recording to begin or to end."""
        if self._starting and current.take.started and not current.take.outcome:
            self._report()
            self._starting[0].answer(RecordingStarted(str(current.folder), current.plan.minutes))
            self._starting = None
        elif self._starting and time.monotonic() > self._starting[1]:
            current.take.stop(f"No bundle reached the disk in {FIRST_BUNDLE_S:.0f} s. See `gazerig status`.")
        if not current.take.finished:
            return
        self._current = None
        self._subscription.close()
        try:
            self._result = current.result()
        except RecordingError as error:
            self._result = error
        if self._data and current.take.outcome:
            log.error("%s", self._result)
        elif self._data:
            log.info("Saved %d bundles; %d lost.", current.take.bundles, current.take.lost)
        self._report()
        if self._starting:
            self._starting[0].refuse(current.take.outcome or "It was stopped before it began.")
        for request in self._stopping:
            if isinstance(self._result, RecordingError):
                request.refuse(str(self._result))
            else:
                request.answer(self._result)
        self._starting, self._stopping = None, []

    def _saved(self) -> RecordingSaved:
        if isinstance(self._result, RecordingSaved):
            return self._result
        raise self._result or RecordingError("Nothing was recorded.")

    def _report(self) -> None:
        self._next_status_s = time.monotonic() + _STATUS_S
        failure = str(self._result) if isinstance(self._result, RecordingError) else None
        idle = RecorderStatus(t_ns=time.monotonic_ns(), folder=None, bundles=0, lost=0, failure=failure)
        status = self._current.status() if self._current else idle
        status = replace(status, data=str(self._data) if self._data else None)
        self._on_status(status)
        self._notifier.status(f"{status.bundles} bundles in {status.folder}" if status.folder else "Idle")
        if self._bus:
            self._bus[0].publish(status)


def new_folder(data: Path, subject: str, task: str) -> Path:
    """A name that is not taken. Subject and task are users' text, so only their letters and digits go in."""
    labels = [re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:40] for text in (subject, task)]
    name = "_".join(filter(None, [time.strftime("%Y-%m-%d_%H%M%S"), *labels]))
    candidates = (data / (f"{name}_{number}" if number > 1 else name) for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())
