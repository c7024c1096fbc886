"""What Pupil's clients ask of the rig. It runs in threads, so that gaze and the clock never wait for it."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from typing import Any

from gazerig_protocol.bus import Closeable
from gazerig_protocol.commands import Commander, how_to_start
from gazerig_protocol.errors import GazerigError, NoAnswer, Refused
from gazerig_protocol.messages.acquisition import MAX_TEXT, Mark
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations
from gazerig_protocol.messages.stimulus import Abort, RunCalibration
from gazerig_protocol.runtime import Runtime

MAX_WAITING = 10_000
_BELIEVABLE_S = 3600  # From now. Any further, and the client never asked for our clock.
_ABORT_EVERY_S = 0.2


def marker_for(annotation: dict[Any, Any], shift_s: float, now_ns: int) -> Mark:
    """The label, then any other fields as JSON. A time on some other clock is kept among those."""
    fields = {str(key): value for key, value in annotation.items() if key != "topic"}
    label, timestamp, t_ns = str(fields.pop("label", "")), fields.get("timestamp"), now_ns
    if isinstance(timestamp, int | float) and abs(timestamp - shift_s - now_ns / 1e9) < min(
        _BELIEVABLE_S, now_ns / 1e9
    ):
        t_ns = round((fields.pop("timestamp") - shift_s) * 1e9)
    if not fields.get("duration", True):
        del fields["duration"]
    details = json.dumps(fields, default=repr, skipkeys=True, ensure_ascii=False) if fields else ""
    return Mark(f"{label} {details}".strip()[:MAX_TEXT] if fields else label[:MAX_TEXT], t_ns)


class Errands(Closeable):
    def __init__(self, runtime: Runtime, screens: Callable[[], AbstractContextManager[object]]) -> None:
        super().__init__()
        self._runtime, self._screens = runtime, screens
        self._commander = self._resources.enter_context(Commander(runtime))
        self._in_order = self._resources.enter_context(ThreadPoolExecutor(1, "errands"))
        self._beside = self._resources.enter_context(ThreadPoolExecutor(2, "calibration"))
        self._resources.callback(self.abort_calibration)
        self._room = threading.BoundedSemaphore(MAX_WAITING)
        self._calibration: Future[Calibration] | None = None
        self.aborted = False  #: Whether the last calibration was asked to stop.

    def send(self, command: Command[Any]) -> "Future[Any]":
        """Commands act in order, so a marker falls inside the recording that its client meant."""
        if not self._room.acquire(blocking=False):
            raise Refused(f"{MAX_WAITING} annotations are waiting for the rig. Send fewer.")
        future = self._in_order.submit(self._call, self._commander, command)
        future.add_done_callback(lambda _: self._room.release())
        return future

    def calibrate(self, order: RunCalibration) -> "Future[Calibration] | None":
        """None if one is already under way."""
        if self._calibration and not self._calibration.done():
            return None
        self.aborted = False
        self._calibration = self._beside.submit(self._calibrate, order)
        return self._calibration

    def abort_calibration(self) -> None:
        if self._calibration and not self._calibration.done() and not self.aborted:
            self.aborted = True
            self._beside.submit(self._abort, self._calibration)

    def _calibrate(self, order: RunCalibration) -> Calibration:
        with Commander(self._runtime) as commander:
            self._call(commander, CurrentCalibrations())
            with self._screens():
                return commander.call(order)

    def _abort(self, calibration: "Future[Calibration]") -> None:
        """Again and again, since the windows may still be opening."""
        with Commander(self._runtime) as commander:
            while wait([calibration], _ABORT_EVERY_S).not_done:
                with suppress(GazerigError):
                    self._call(commander, Abort())

    def _call(self, commander: Commander, command: Command[Any]) -> Any:
        if not self._runtime.is_running(service := command.service):  # At once: the client is waiting.
            start = how_to_start(self._runtime)[service]
            raise NoAnswer(f"The {service} process is not running. Start it with {start}.")
        return commander.call(command)
