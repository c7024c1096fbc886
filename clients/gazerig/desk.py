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

import zmq
from msgspec.structs import replace

from gazerig.cli.options import load_config
from gazerig.client import Connection
from gazerig.pointer import Pointer
from gazerig.processes import launched, wait_until
from gazerig.stand_in import StandIn
from gazerig_protocol.bus import Closeable, Publisher
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages import acquisition, gaze, stimulus
from gazerig_protocol.messages.base import Command, Result
from gazerig_protocol.messages.recording import StartRecording
from gazerig_protocol.rig import Rig
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from gazerig_protocol.topics import TOPIC_OF
from gazerig_stimulus.outputs import find_outputs
from gazerig_stimulus.script import StimulusError

log = logging.getLogger(__name__)

Locate = Callable[[], Sequence[float] | None]

_COMMANDS: dict[str, Sequence[type[Command[Any]]]] = {
    "daemon": acquisition.DAEMON_COMMANDS,
    "inference": gaze.INFERENCE_COMMANDS,
    "stimulus": stimulus.STIMULUS_COMMANDS,
}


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
