"""The stimulus process: it owns the windows, plays scripts on them, and takes commands."""

import logging
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any

from gazerig_protocol.bus import Closeable, Publisher, Subscriber
from gazerig_protocol.commands import Commander, CommandServer, Request
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.messages.acquisition import Describe, Trigger
from gazerig_protocol.messages.acuity import ACUITY_COMMANDS
from gazerig_protocol.messages.base import Command
from gazerig_protocol.messages.gaze import Gaze, ScreenPoint
from gazerig_protocol.messages.recording import RecorderStatus
from gazerig_protocol.messages.stimulus import (
    STIMULUS_COMMANDS,
    Abort,
    Announce,
    Onset,
    Pause,
    ShowCursor,
    Stimulus,
)
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.runtime import Runtime
from gazerig_stimulus.artwork import Artwork
from gazerig_stimulus.attend import attending
from gazerig_stimulus.display import Mode, Patch, open_display
from gazerig_stimulus.gazing import Sampler
from gazerig_stimulus.photodiode import OnsetMatcher
from gazerig_stimulus.repertoire import script_for
from gazerig_stimulus.script import (
    Aborted,
    Ask,
    AwaitOnsets,
    Outcome,
    Publish,
    Script,
    Show,
    Shown,
    Step,
    View,
    Watch,
    play,
)
from gazerig_stimulus.sound import Speaker

log = logging.getLogger(__name__)

CURSOR_LIFE_NS = 250_000_000
RECORDER_SILENCE_NS = 3_000_000_000
_TICK_S = {"screens": 0.004, "window": 0.03, "offscreen": 0.1}
_WATCH_TICK_S = 0.015
_ONSETS_KEPT = 2000


def await_rig(runtime: Runtime, stop: threading.Event, *also: str) -> Rig:
    """The running rig, once the daemon and the other named services are there."""
    said, notifier = False, Notifier()
    with Commander(runtime) as commander:
        while not stop.wait(0.2 * said):
            notifier.progress()
            if not (absent := [service for service in ("daemon", *also) if not runtime.is_running(service)]):
                with suppress(NoAnswer):
                    return parse_rig(commander.call(Describe()).rig)
            elif not said:
                log.info("Waiting for the %s process in %s.", " and the ".join(absent), runtime.folder)
            said = True
    raise Aborted("Stopped while waiting for the rig.")


class Stage(Closeable):
    def __init__(self, runtime: Runtime, rig: Rig, mode: Mode, stop: threading.Event) -> None:
        super().__init__()
        self.rig, self.mode = rig, mode
        self.idle_cursor = False
        self._runtime, self._stop, self._tick_s = runtime, stop, _TICK_S[mode]
        with ExitStack() as opening:
            self.display = opening.enter_context(open_display(rig.screens, mode))
            self._publisher = opening.enter_context(Publisher(runtime, "stimulus"))
            self._server = opening.enter_context(
                CommandServer(runtime, "stimulus", STIMULUS_COMMANDS + ACUITY_COMMANDS)
            )
            self._gazes = opening.enter_context(Subscriber(runtime, Gaze))
            self._statuses = opening.enter_context(Subscriber(runtime, RecorderStatus))
            self._edges = opening.enter_context(Subscriber(runtime, Trigger))
            self._commander = opening.enter_context(Commander(runtime))
            self._resources.push(opening.pop_all())
        self._notifier = Notifier()
        self._view, self._onset_ns = View(""), 0
        self._sampler, self._speaker = Sampler(rig), Speaker()
        self._gaze: Gaze | None = None
        self._status: RecorderStatus | None = None
        self._busy = self._abort = self._paused = self._dark = False
        self._press_ns = 0
        diode = rig.photodiode
        self._patch = Patch(diode.screen, diode.corner, diode.size_px, white=True) if diode else None
        self._matcher = OnsetMatcher(rig.screen(diode.screen)) if diode else None
        self._onsets: deque[Onset] = deque(maxlen=_ONSETS_KEPT)
        self._next: Request | None = None
        self._rest()
        self._notifier.ready()

    def serve(self) -> None:
        while not self._stop.is_set():
            self._tick(self._tick_s if self.idle_cursor else 0.1)
            request, self._next, self._abort = self._next, None, False
            if request:
                try:
                    request.answer(self.play(script_for(request.command, self.rig, self.mode)))
                except GazerigError as error:
                    request.refuse(str(error))

    def play(self, script: Script[Outcome]) -> Outcome:
        self._busy, self._abort, aborted = True, False, False

        def perform(step: Step) -> Any:
            nonlocal aborted
            answer = self._perform(step)
            if self._ending and not aborted:
                aborted = True
                raise Aborted("It was stopped before its end.")
            return answer

        try:
            return play(script, perform)
        finally:
            self._busy = self._paused = False
            self._rest()

    @property
    def _ending(self) -> bool:
        return self._abort or self._stop.is_set()

    def _perform(self, step: Step) -> Any:
        if isinstance(step, Show):
            return self._show(step)
        if isinstance(step, Watch):
            return self._watch(step)
        if isinstance(step, Publish):
            return self._publisher.publish(step.message)
        if isinstance(step, AwaitOnsets):
            while self._matcher and self._matcher.waiting:
                self._tick(self._tick_s)
            return list(self._onsets)
        return self._call(step.command) if isinstance(step, Ask) else self._recorder_status()

    def _show(self, step: Show) -> Shown:
        while True:
            self._sit_out_pause(step.view)
            onset_ns = self._change(step.view)
            end_ns = onset_ns + round(1e9 * step.seconds)
            while not self._paused or self._ending:
                now_ns = time.monotonic_ns()
                if step.view.press and self._press_ns > onset_ns:
                    return Shown(onset_ns, now_ns, self._press_ns)
                if now_ns >= end_ns or self._ending:
                    return Shown(onset_ns, now_ns)
                self._tick(min(self._tick_s, (end_ns - now_ns) / 1e9))

    def _watch(self, step: Watch) -> Shown:
        self._sit_out_pause(step.view)
        self._gazes.newest(0)
        onset_ns, watched_ns = self._change(step.view), None
        end_ns = onset_ns + round(1e9 * step.seconds)
        while time.monotonic_ns() < end_ns and not (self._paused or self._ending):
            for gaze in self._gazes.drain():
                if gaze.t_ns > onset_ns:
                    watched_ns = gaze.t_ns
                    if step.watcher(self._sampler.sample(gaze, onset_ns)):
                        return Shown(onset_ns, time.monotonic_ns(), watched_ns=watched_ns)
            self._tick(min(self._tick_s, _WATCH_TICK_S))
        return Shown(onset_ns, time.monotonic_ns(), watched_ns=watched_ns)

    def _sit_out_pause(self, view: View) -> None:
        plain = View(
            "paused", background=view.background, artwork=view.artwork and Artwork(view.artwork.backgrounds)
        )
        while self._paused and not self._ending:
            if (blank := View("blanked", background=0.0) if self._dark else plain) != self._view:
                self._change(blank)
            self._tick(self._tick_s)

    def _call(self, command: Command[Any]) -> Any:
        return attending(lambda: self._tick(0), self._tick_s, lambda: self._commander.call(command))

    def _recorder_status(self) -> RecorderStatus | None:
        deadline_ns = time.monotonic_ns() + RECORDER_SILENCE_NS // 2
        while self._runtime.is_running("recorder"):
            self._tick(0)
            if self._status and time.monotonic_ns() - self._status.sent_ns < RECORDER_SILENCE_NS:
                return self._status
            if time.monotonic_ns() > deadline_ns:
                break
            self._tick(self._tick_s)
        return None

    def _rest(self) -> None:
        self._change(View("idle", cursor=self.idle_cursor))

    def _change(self, view: View) -> int:
        self._view, self._patch = view, self._patch and self._patch._replace(white=not self._patch.white)
        flips = self.display.present(view, self._cursor(), self._patch)
        stimulus = Stimulus(
            t_ns=flips.first_ns,
            phase=view.phase,
            target=view.target,
            radius_px=view.radius_px,
            background=view.background,
            vsync=self.display.vsync,
            press=view.press,
            patch=self._patch.white if self._patch else None,
        )
        self._publisher.publish(stimulus)
        self._onset_ns = flips.first_ns
        if view.artwork:
            self._publisher.publish(view.artwork.drawn(flips.first_ns))
            if view.artwork.tune is not None:
                self._speaker.play(view.artwork.tune)
        if self._matcher and flips.patch_ns and self._busy:
            self._matcher.flipped(stimulus, flips.patch_ns)
        return flips.first_ns

    def _cursor(self) -> ScreenPoint | None:
        if self._view.artwork:  # A watcher needs every sample.
            return None
        self._gaze = gaze = self._gazes.newest(0) or self._gaze
        fresh = gaze is not None and time.monotonic_ns() - gaze.sent_ns < CURSOR_LIFE_NS
        return gaze.point if gaze and fresh and self._view.cursor else None

    def _tick(self, wait_s: float) -> None:
        self._notifier.progress()
        keys = self.display.read_keys()
        self._abort |= "abort" in keys
        if self._busy and keys & {"pause", "blank"}:
            self._dark = "blank" in keys
            self._paused = self._dark or not self._paused
        if "press" in keys:
            self._press_ns = time.monotonic_ns()
        elapsed_s = (time.monotonic_ns() - self._onset_ns) / 1e9
        self.display.present(self._view, self._cursor(), self._patch, elapsed_s)
        self._watch_the_box()
        for status in self._statuses.drain():
            self._status = status
        if self._server.socket.poll(round(1000 * wait_s)):
            for request in self._server.requests():
                self._handle(request)

    def _watch_the_box(self) -> None:
        onsets = []
        for edge in self._edges.drain():
            if edge.line == "button" and edge.level:
                self._press_ns = edge.t_ns
            elif edge.line == "photodiode" and self._matcher:
                onsets += self._matcher.seen(edge)
        for onset in onsets + (self._matcher.overdue(time.monotonic_ns()) if self._matcher else []):
            self._onsets.append(onset)
            self._publisher.publish(onset)
            if onset.lag_ns is None:
                log.warning("The photodiode saw no change. Check it with `gazerig stimulus lag`.")
            elif onset.missed_flips:
                log.warning("A change came %d refreshes late.", onset.missed_flips)

    def _handle(self, request: Request) -> None:
        if isinstance(request.command, Abort):
            self._abort = True
            request.answer()
        elif isinstance(request.command, Pause):
            if self._busy:
                self._paused, self._dark = request.command.on, request.command.dark
                request.answer()
            else:
                request.refuse("The screens are idle, so there is nothing to pause or resume.")
        elif isinstance(request.command, ShowCursor):
            self.set_idle_cursor(request.command.on)
            request.answer()
        elif self._busy or self._next:
            request.refuse(f"The screens are busy ({self._view.phase}). Wait, or abort what they show.")
        elif isinstance(request.command, Announce):
            self._publisher.publish(request.command.shown)
            request.answer()
        else:
            self._next = request

    def set_idle_cursor(self, on: bool) -> None:
        self.idle_cursor = on
        if not self._busy:
            self._rest()
