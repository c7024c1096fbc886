"""Labelled looks of a cooperative person, from which the left/right classifier is trained."""

import random

from gazerig_protocol.fields import SIDES, fields
from gazerig_protocol.messages.acquisition import Mark
from gazerig_protocol.messages.acuity import LOOKS_PHASE, CollectLooks, LooksCollected
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.messages.recording import StartRecording
from gazerig_protocol.rig import Rig
from gazerig_stimulus import targets
from gazerig_stimulus.experiments import CAPTURE_BEFORE_END_NS, TARGET_S, recorded
from gazerig_stimulus.script import Script, ask, show


def collect_looks(rig: Rig, order: CollectLooks) -> Script[LooksCollected]:
    recording = StartRecording(task="looks", frames="captures", expected_s=2 * order.per_side * TARGET_S)
    _, folders = yield from recorded(_looks(rig, order), recording)
    return LooksCollected(2 * order.per_side, folders)


def _looks(rig: Rig, order: CollectLooks) -> Script[None]:
    chance, both = random.Random(order.seed), fields(rig)
    for number in range(2 * order.per_side):
        centre, half_px = both[number % 2]
        x, y = (round(half_px * targets.CALIBRATION_REACH * chance.uniform(-1, 1)) for _ in "xy")
        target = ScreenPoint(centre.screen, centre.x_px + x, centre.y_px + y)
        shown = yield from show(targets.target_view(rig, LOOKS_PHASE, target), TARGET_S)
        yield from ask(Mark(f"look {SIDES[number % 2]}", shown.end_ns - CAPTURE_BEFORE_END_NS, capture=True))
