"""Wu and Wang's collection: the subject looks at a red circle and presses, and that instant is captured."""

import logging
import random
from collections.abc import Iterator

from gazerig_protocol.errors import NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Mark, ZeroPose
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.recording import StartRecording
from gazerig_protocol.messages.stimulus import RunTargets, TargetsShown
from gazerig_protocol.rig import Rig
from gazerig_stimulus import targets
from gazerig_stimulus.experiments import recorded
from gazerig_stimulus.script import Script, StimulusError, View, ask, show

log = logging.getLogger(__name__)

RADIUS_PX = 30
TARGET_PATIENCE_S = 10.0
ZERO_PATIENCE_S = 300.0
_ZERO_PROMPT = "Turn your head to face the circle, then press.\nAfter that, look at each circle and press."


def run_targets(rig: Rig, order: RunTargets) -> Script[TargetsShown]:
    script = collect(rig, order.seconds, order.seed, cursor=order.cursor)
    if not order.record:
        return TargetsShown((yield from script), ())
    recording = StartRecording(task="targets", frames="captures", expected_s=order.seconds)
    return TargetsShown(*(yield from recorded(script, recording)))


def collect(rig: Rig, seconds: float, seed: int | None, *, cursor: bool = False) -> Script[int]:
    """Show targets for so long, pauses apart. Returns how many presses were captured."""
    captures, zeroed = 0, False
    for target in _anywhere(rig, random.Random(seed)):
        if rig.imu and not zeroed:
            yield from _zero(rig)
        view = View("targets", target, RADIUS_PX, cursor=cursor, press=True)
        shown, zeroed = (yield from show(view, min(TARGET_PATIENCE_S, seconds))), True
        if shown.press_ns:
            text = f"target {captures + 1}: {target.screen} {target.x_px:.0f} {target.y_px:.0f}"
            try:
                yield from ask(Mark(text, shown.press_ns, capture=True))
                captures += 1
            except NoAnswer:
                log.warning("The daemon is away, so a press was not captured. Its zero goes with it.")
                zeroed = False
        if (seconds := seconds - (shown.end_ns - shown.onset_ns) / 1e9) <= 0:
            break
    return captures


def _zero(rig: Rig) -> Script[None]:
    view = View("zero", targets.straight_ahead(rig), RADIUS_PX, prompt=_ZERO_PROMPT, press=True)
    for attempts_left in reversed(range(10)):
        if not (yield from show(view, ZERO_PATIENCE_S)).press_ns:
            raise StimulusError(
                "Nobody pressed. Give a stimulus window the keyboard, or wire the box's button."
            )
        try:
            yield from ask(ZeroPose())
            return
        except (NoAnswer, Refused) as error:
            if not attempts_left:
                raise
            log.warning("The head was not zeroed, so the subject is asked again. %s", error)


def _anywhere(rig: Rig, chance: random.Random) -> Iterator[ScreenPoint]:
    """Any place where the whole circle shows."""
    while True:
        screen = chance.choice(rig.screens)
        x, y = (
            chance.randint(min(RADIUS_PX, px // 2), max(px - 1 - RADIUS_PX, px // 2)) for px in screen.size_px
        )
        yield ScreenPoint(screen.name, x, y)
