"""Where targets go, how large they are, and how long a subject needs for each."""

import math
import random
from collections.abc import Iterator

from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig, Screen
from gazerig_stimulus.script import GREY, View

RADIUS_DEG = 0.3
CALIBRATION_REACH = 0.8  # Of the way from a screen's centre to its edges.
VALIDATION_REACH = 0.55  # Not where the model was fitted, which would flatter it.
LOOK_S = 1.1
SCREEN_CHANGE_S = 0.4  # The head follows the eyes.

_CENTRE = [(0, 0)]
_CORNERS = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
_SIDES = [(-1, 0), (1, 0)]
_ENDS = [(0, -1), (0, 1)]
_PATTERNS = {
    1: _CENTRE,
    2: [(-1, -1), (1, 1)],
    3: [(0, -1), (1, 1), (-1, 1)],
    4: _CORNERS,
    5: _CENTRE + _CORNERS,
    6: _CORNERS + _ENDS,
    7: _CENTRE + _CORNERS + _ENDS,
    8: _CORNERS + _ENDS + _SIDES,
    9: _CENTRE + _CORNERS + _ENDS + _SIDES,
}


def _point(screen: Screen, across: float, down: float) -> ScreenPoint:
    """From -1 to 1 over the screen, on a whole pixel so that it is drawn where it is said to be."""
    width, height = screen.size_px
    return ScreenPoint(screen.name, (1 + across) * (width - 1) // 2, (1 + down) * (height - 1) // 2)


def grid(rig: Rig, points: int, reach: float) -> list[ScreenPoint]:
    """So many points on each screen, screen after screen."""
    return [_point(screen, reach * x, reach * y) for screen in rig.screens for x, y in _PATTERNS[points]]


def straight_ahead(rig: Rig) -> ScreenPoint:
    """The centre of the screen that the subject faces most nearly."""
    return _point(min(rig.screens, key=lambda screen: abs(screen.centre_mm[0] - rig.subject_mm[0])), 0, 0)


def scattered(rig: Rig, seed: int) -> Iterator[ScreenPoint]:
    """Random points without end. Each round visits every screen once."""
    chance = random.Random(seed)
    while True:
        for screen in chance.sample(rig.screens, len(rig.screens)):
            yield _point(screen, *(chance.uniform(-CALIBRATION_REACH, CALIBRATION_REACH) for _ in "xy"))


def target_view(
    rig: Rig, phase: str, target: ScreenPoint, background: float = GREY, cursor: bool = False
) -> View:
    screen = rig.screen(target.screen)
    radius_mm = math.dist(screen.centre_mm, rig.subject_mm) * math.tan(math.radians(RADIUS_DEG))
    radius_px = max(4, round(radius_mm * screen.size_px[0] / screen.size_mm[0]))
    return View(phase, target, radius_px, background, cursor)


def look_seconds(previous: ScreenPoint | None, target: ScreenPoint) -> float:
    return LOOK_S if previous and previous.screen == target.screen else LOOK_S + SCREEN_CHANGE_S
