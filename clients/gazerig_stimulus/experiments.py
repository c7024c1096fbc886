"""The demo, and the recording that an experiment runs inside."""

import itertools
import logging
import math
from contextlib import suppress
from typing import Any

from gazerig_protocol.errors import GazerigError, NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Mark
from gazerig_protocol.messages.recording import StartRecording, StopRecording
from gazerig_protocol.rig import Rig
from gazerig_stimulus import calibration, targets
from gazerig_stimulus.script import (
    GREY,
    CheckRecorder,
    Outcome,
    Script,
    Show,
    Step,
    StimulusError,
    View,
    Watch,
    ask,
    relay,
    show,
)

log = logging.getLogger(__name__)

TARGET_S = targets.LOOK_S + targets.SCREEN_CHANGE_S
CAPTURE_BEFORE_END_NS = 100_000_000
DEMO_CAPTURES = 40
DEMO_CALIBRATION_SHARE = 0.4
DEMO_POINTS = 4
PAUSE_S = 1.0
STALLED_S = 2.0


def _timed_targets(rig: Rig, seconds: float, seed: int) -> Script[None]:
    """Fill the time with targets, and mark each late in its fixation."""
    count = max(1, round(seconds / TARGET_S))
    every = max(1, math.ceil(count / DEMO_CAPTURES))
    for number, target in enumerate(itertools.islice(targets.scattered(rig, seed), count)):
        view = targets.target_view(rig, "targets", target, cursor=True)
        text = f"target {number + 1}: {target.screen} {target.x_px:.0f} {target.y_px:.0f}"
        while True:
            shown = yield from show(view, max(seconds / count, targets.LOOK_S))
            try:
                yield from ask(Mark(text, shown.end_ns - CAPTURE_BEFORE_END_NS, capture=number % every == 0))
                break
            except NoAnswer:
                log.warning("The daemon is away, so target %d is shown again.", number + 1)


def demo(rig: Rig, seconds: float, seed: int) -> Script[None]:
    """A short calibration, then targets with the gaze cursor, in about `seconds` altogether."""
    screen_s = DEMO_CALIBRATION_SHARE * seconds / len(rig.screens)
    points = min(DEMO_POINTS, int((screen_s - targets.SCREEN_CHANGE_S) / targets.LOOK_S))
    plan = calibration.calibration_plan(rig, points) if points > 0 else [(targets.straight_ahead(rig), GREY)]
    began = yield from show(View("waiting"), 0)
    result = yield from calibration.calibrate(rig, plan, redo_rounds=int(points > 1))
    if not result.accepted:
        log.warning("The calibration was refused, so gaze stays uncalibrated. %s", result.detail)
    fitted = yield from show(View("waiting"), 0)
    left_s = seconds - (fitted.end_ns - began.onset_ns) / 1e9
    yield from _timed_targets(rig, left_s, seed)


def recorded(script: Script[Outcome], order: StartRecording) -> Script[tuple[Outcome, tuple[str, ...]]]:
    """Run a script inside a recording: one that is running, or else its own. Also returns the folders.

    If the recording fails, the screens go blank until another has started, and the last view is repeated.
    """
    guard = _Guard(order)
    try:
        yield from guard.secure()
    except (NoAnswer, Refused) as error:
        raise StimulusError(
            f"The experiment did not begin, because it could not be recorded. {error}"
        ) from None
    try:
        outcome = yield from relay(script, guard.guarded)
    except GazerigError:
        with suppress(NoAnswer, Refused):
            yield from guard.release()
        raise
    yield from guard.release()
    return outcome, tuple(guard.folders)


class _Guard:
    def __init__(self, order: StartRecording) -> None:
        self.folders: list[str] = []
        self._order, self._own = order, ""

    def secure(self) -> Script[None]:
        if not (yield from self._healthy()):
            self._own = (yield from ask(self._order)).folder
            self.folders.append(self._own)

    def release(self) -> Script[None]:
        if self._own == self.folders[-1]:
            yield from ask(StopRecording())

    def guarded(self, step: Step) -> Script[Any]:
        if isinstance(step, Watch) and not (yield from self._healthy()):
            yield from self._pause()
        while True:
            folders = len(self.folders)
            answer = yield step
            if not isinstance(step, Show):
                return answer
            if (yield from self._healthy()):
                if folders == len(self.folders):
                    return answer
            else:
                yield from self._pause()

    def _pause(self) -> Script[None]:
        said = ""
        while True:
            yield from show(View("paused"), PAUSE_S)
            try:
                yield from self.secure()
                return
            except (NoAnswer, Refused) as error:
                if said != (said := str(error)):
                    log.warning("Paused, because the recording failed. %s", error)

    def _healthy(self) -> Script[bool]:
        status = yield CheckRecorder()
        if not status or not status.folder or status.failure or status.behind_s > STALLED_S:
            return False
        if status.folder not in self.folders:
            self.folders.append(status.folder)
        return True
