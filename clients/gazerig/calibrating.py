"""Get targets in front of the subject: on the rig's screens, or in the caller's own window."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from gazerig.processes import launched, wait_until
from gazerig_protocol.bus import Link, Publisher
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError, NoAnswer, Refused
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations
from gazerig_protocol.messages.stimulus import (
    MAX_POINTS,
    Abort,
    Announce,
    RunDriftCheck,
    Stimulus,
)
from gazerig_protocol.rig import Rig, Screen
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from gazerig_stimulus import targets
from gazerig_stimulus.calibration import Order, carry_out
from gazerig_stimulus.script import Show, Shown, View, play

Draw = Callable[[View], object]
Screens = str | Sequence[str] | None
Call = Callable[[Command[Any]], Any]

_SHORTEST_FRAME_S = 0.002  # For a window whose flips do not wait.
_ASK_S = 1.0
_IDLE = View("idle")


def choose_screen(rig: Rig, name: str | None) -> Screen:
    names = [screen.name for screen in rig.screens]
    if name is not None and name not in names:
        raise Refused(f"This rig has no screen {name!r}. Use one of {', '.join(names)}.")
    return rig.screen(name or targets.straight_ahead(rig).screen)


def on_rig_screens(link: Link, call: Call, order: Order) -> Calibration:
    _check_points(order)
    call(CurrentCalibrations())  # If inference is absent, say so before any window opens.
    with stimulus_process(link):
        try:
            result: Calibration = call(order)
        except KeyboardInterrupt:
            with suppress(NoAnswer):
                call(Abort())
            raise
    return result


@contextmanager
def stimulus_process(link: Link) -> Iterator[None]:
    """The running one, or else one whose windows cover an experiment's only for as long as the block."""
    if not isinstance(link, Runtime) or link.is_running("stimulus"):
        yield
        return
    environment = {**os.environ, ENVIRONMENT_VARIABLE: str(link.folder)}
    with (
        tempfile.TemporaryFile("w+") as log,
        launched("gazerig", "stimulus", "serve", env=environment, stderr=log) as process,
    ):
        try:
            wait_until(lambda: link.is_running("stimulus"), "stimulus process", process, threading.Event())
        except GazerigError as error:
            log.seek(0)
            raise Refused(
                "The targets cannot be shown. Start `gazerig stimulus serve` (with the "
                "simulator, add --window or --offscreen). It could not be started for you: "
                f"{log.read().rpartition('gazerig: ')[2].strip() or error}"
            ) from None
        yield


def in_own_window(
    link: Link, call: Call, order: Order, draw: Draw, rig: Rig, screens: Screens
) -> Calibration:
    """Play the stimulus process's own script, with `draw` for its display."""
    _check_points(order)
    names: Sequence[str | None] = [screens] if screens is None or isinstance(screens, str) else screens
    covered = rig.model_copy(update={"screens": tuple(choose_screen(rig, name) for name in names or [None])})
    with _announcer(link) as announce:
        try:
            result = play(
                carry_out(order, rig, covered),
                lambda step: (
                    _hold(link, draw, announce, step) if isinstance(step, Show) else call(step.command)
                ),
            )
        finally:
            with suppress(GazerigError):
                announce(_stimulus(_IDLE, link.now_ns()))
    draw(_IDLE)
    return result


def _check_points(order: Order) -> None:
    if not isinstance(order, RunDriftCheck) and order.points not in range(1, MAX_POINTS + 1):
        raise Refused(f"Give from 1 to {MAX_POINTS} points for each screen, not {order.points!r}.")


def _hold(link: Link, draw: Draw, announce: Callable[[Stimulus], object], step: Show) -> Shown:
    draw(step.view)
    onset_ns = now_ns = link.now_ns()
    announce(_stimulus(step.view, onset_ns))
    while now_ns < onset_ns + 1e9 * step.seconds:
        draw(step.view)
        time.sleep(max(0, _SHORTEST_FRAME_S - (link.now_ns() - now_ns) / 1e9))
        now_ns = link.now_ns()
    return Shown(onset_ns, now_ns)


@contextmanager
def _announcer(link: Link) -> Iterator[Callable[[Stimulus], object]]:
    """A way onto the `stimulus` topic, for the recorder and the simulated subject."""
    if isinstance(link, Runtime) and not link.is_running("stimulus"):
        with Publisher(link, "stimulus") as publisher:
            yield publisher.publish
        return
    with Commander(link) as commander:
        try:
            commander.call(Announce(_stimulus(_IDLE, link.now_ns())), _ASK_S)
            running = True
        except NoAnswer:  # Another host can do without, as the result holds its targets too.
            running = False
        yield lambda shown: running and commander.call(Announce(shown))


def _stimulus(view: View, t_ns: int) -> Stimulus:
    return Stimulus(
        t_ns=t_ns, phase=view.phase, target=view.target, radius_px=view.radius_px, background=view.background
    )
