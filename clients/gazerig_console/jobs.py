"""The operator's commands. Each has a thread, so Stop never waits, and experiments outlive a reload."""

import functools
import itertools
import operator
import threading
import time
from collections import deque
from pathlib import Path
from typing import Any, Literal

import msgspec

from gazerig_console.forms import tag
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.messages.acquisition import DAEMON_COMMANDS, Marker, SetLeds, Settings, Subject
from gazerig_protocol.messages.acuity import ACUITY_COMMANDS, AcuityDone, LooksCollected
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Calibration, LoadCalibration
from gazerig_protocol.messages.recording import RECORDER_COMMANDS, RecordingSaved
from gazerig_protocol.messages.stimulus import STIMULUS_COMMANDS, DisplayLag, Pause, TargetsShown
from gazerig_protocol.runtime import Runtime

MOST_RUNNING = 16
KEPT_JOBS = 40
_COMMANDS = (*DAEMON_COMMANDS, *RECORDER_COMMANDS, *STIMULUS_COMMANDS, *ACUITY_COMMANDS, LoadCalibration)
_ANY_COMMAND: Any = functools.reduce(operator.or_, _COMMANDS)


class Job(msgspec.Struct):
    number: int
    command: str
    wall_s: float
    state: Literal["running", "done", "failed"] = "running"
    text: str = ""


class Jobs:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._numbers = itertools.count(1)
        self._running: dict[int, Job] = {}
        self._ended: deque[Job] = deque(maxlen=KEPT_JOBS)

    def recent(self) -> list[Job]:
        """Those running, then the last to end."""
        return [*self._running.copy().values(), *reversed(self._ended.copy())]

    def start(self, order: bytes) -> Job:
        """Takes a command of docs/protocol.md as JSON."""
        try:
            command: Command[Any] = msgspec.json.decode(order, type=_ANY_COMMAND)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refused(f"The command was not sent. {str(error)[:300]}.") from None
        if len(self._running) >= MOST_RUNNING:
            raise Refused(f"{MOST_RUNNING} commands are still waiting for the rig. Let them finish.")
        job = Job(next(self._numbers), tag(type(command)), time.time())
        self._running[job.number] = job
        threading.Thread(target=self._run, args=(job, command), daemon=True).start()
        return job

    def _run(self, job: Job, command: Command[Any]) -> None:
        state: Literal["done", "failed"] = "failed"
        try:
            with Commander(self._runtime) as commander:
                result = commander.call(command)
            job.text = _tell(command, result)
            state = "failed" if isinstance(result, Calibration) and not result.accepted else "done"
        except GazerigError as error:
            job.text = str(error)
        finally:
            job.state, job.wall_s = state, time.time()
            self._ended.append(self._running.pop(job.number))


def _tell(command: Command[Any], result: object) -> str:
    if isinstance(command, Pause):
        return "Resumed." if not command.on else "Blanked." if command.dark else "Paused."
    match result:
        case Settings(led_patterns=patterns) if isinstance(command, SetLeds):
            return " | ".join(", ".join(map(str, pattern)) or "dark" for pattern in patterns)
        case Settings(rate_hz, exposure_us, gain_db):
            return f"{exposure_us:.0f} µs and {gain_db:.1f} dB at {rate_hz:.4g} Hz."
        case Calibration(error_deg=error_deg, detail=detail):
            return detail if error_deg is None else f"Mean error {error_deg:.2f}°. {detail}"
        case RecordingSaved(folder, bundles, lost):
            return f"Saved {bundles:,} bundles in {Path(folder).name}; {lost:,} lost."
        case Subject(subject=text) | Marker(text=text):
            return text
        case TargetsShown(captures):
            return f"{captures:,} captures."
        case LooksCollected(looks):
            return f"{looks:,} looks."
        case AcuityDone(summary=summary):
            return summary
        case DisplayLag(flips, unseen, missed, median_ms):
            return f"{median_ms:.1f} ms. Of {flips} flips, {missed} were late and {unseen} unseen."
    return ""
