"""Where an infant chooses to look. It is given pixels, and never told what they are meant to be.

Times are seconds, and places are bearings from the seat.
"""

import functools
import math
import random
from collections import deque
from typing import NamedTuple

from gazerig_protocol.directions import bearing
from gazerig_protocol.fields import bearing_of
from gazerig_protocol.messages.acuity import Drawn
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Rig
from gazerig_sim.infant.child import Infant
from gazerig_sim.infant.vision import Panels

FIRST_LAPSE_RATE, LAST_LAPSE_RATE, TIRED_AFTER_S = 0.1, 0.25, 100.0
_RESTED_AFTER_S = 30.0  # Of blank screens.
_FIELD_OF_VIEW_DEG = 50.0
_AIM_SD_DEG, _NEAR_ENOUGH_DEG = 0.6, 1.5
_HABIT_SHARE = 0.4  # Of idle glances, which go to where something was of late.


class Glance(NamedTuple):
    t_s: float
    towards: complex
    away: bool  #: The head turns from the screens.


class Mind:
    """Call `act` whenever `next_s` has come, and before `see`."""

    def __init__(self, infant: Infant, rig: Rig, panels: Panels, seed: int = 0) -> None:
        self._infant, self._rig, self._panels = infant, rig, panels
        self._chance = random.Random(f"{infant.seed} {seed}")
        self._point_mm = functools.cache(lambda screen, x, y: rig.screen(screen).point_mm(x, y).tolist())
        self._areas = [
            [bearing_of(rig, ScreenPoint(s.name, x, y)) for x, y in ((0, s.size_px[1]), (s.size_px[0], 0))]
            for s in rig.screens
        ]
        self._recent: deque[complex] = deque(maxlen=4)
        self._began_s, self._last_picture_s = 0.0, -math.inf
        self._gaze, self._goal = 0j, self._idle_place()
        self._thing: complex | None = None  # What is on show, if the infant has noticed it.
        self._away = False
        self._glance_s, self._reaction_s = 0.0, math.inf
        self._turn_s = self._chance.expovariate(1 / infant.patience_s)  # Away, or back again.

    @property
    def next_s(self) -> float:
        return self._turn_s if self._away else min(self._glance_s, self._reaction_s, self._turn_s)

    def act(self) -> Glance:
        t_s, chance, infant = self.next_s, self._chance, self._infant
        if t_s == self._turn_s:
            self._away = not self._away
            # Attention fades: turning away comes twice as often after 100 s, and lasts longer.
            fading = 1 + self._tiredness(t_s)
            wait_s = 1 + chance.expovariate(1 / (1 + fading)) if self._away else None
            self._turn_s = t_s + (wait_s or chance.expovariate(fading / infant.patience_s))
            self._goal = self._idle_place()
            self._gaze = self._goal
            if self._away:
                self._gaze = complex(
                    chance.choice((-1, 1)) * chance.uniform(65, 85), chance.uniform(-40, -15)
                )
            self._glance_s, self._reaction_s = t_s + 0.5, math.inf
            return Glance(t_s, self._gaze, self._away)
        if t_s == self._reaction_s and self._thing is not None:
            self._goal, self._reaction_s = self._thing, math.inf
        elif abs(self._goal - self._gaze) < _NEAR_ENOUGH_DEG:
            returns = self._thing is not None and chance.random() < 0.5
            self._goal = self._thing if returns and self._thing is not None else self._idle_place()
        aim = complex(chance.gauss(0, _AIM_SD_DEG), chance.gauss(0, _AIM_SD_DEG))
        left = self._goal - self._gaze
        self._gaze += aim + left * (
            min(chance.gauss(infant.saccade_gain, 0.08), 1.05) if abs(left) > 4 else 1
        )
        if abs(self._goal - self._gaze) >= _NEAR_ENOUGH_DEG:
            self._glance_s = t_s + chance.uniform(0.18, 0.3)
        elif self._goal == self._thing:
            self._glance_s = t_s + 0.7 + chance.expovariate(1 / 1.5)
        else:
            self._glance_s = t_s + self._idle_s()
        return Glance(t_s, self._gaze, False)

    def see(self, t_s: float, drawn: Drawn, eye_mm: tuple[float, float, float]) -> None:
        place = None
        if picture := drawn.picture:
            if t_s - self._last_picture_s > _RESTED_AFTER_S:
                self._began_s = t_s
            self._last_picture_s = t_s
            x, y, width, height = picture.box_px
            screen = self._rig.screen(picture.screen)
            centre_mm = self._point_mm(screen.name, x + width // 2, y + height // 2)
            px_per_deg = math.radians(math.dist(eye_mm, centre_mm)) * screen.size_px[1] / screen.size_mm[1]
            acuity_cpd = self._infant.acuity_cpd * 2 ** self._chance.gauss(0, self._infant.wavering_octaves)
            pattern = self._panels.pattern(picture, drawn.backgrounds[screen.name])
            if pattern.visibility(px_per_deg, acuity_cpd, self._infant.peak_sensitivity) > 1:
                place = bearing([a - b for a, b in zip(centre_mm, self._rig.subject_mm, strict=True)])
        if drawn.sound and self._away and self._chance.random() < 0.5:
            self._turn_s = min(self._turn_s, t_s + self._latency_s())
        self.notice(t_s, place, drawn.ramp_s)

    def notice(self, t_s: float, place: complex | None, ramp_s: float = 0.0) -> None:
        """Something that the infant can see appears at a place; or, with None, all such things go."""
        lapse_rate = FIRST_LAPSE_RATE + (LAST_LAPSE_RATE - FIRST_LAPSE_RATE) * min(self._tiredness(t_s), 1)
        if self._goal == self._thing:
            self._glance_s = t_s + self._idle_s()
        self._thing, self._reaction_s = None, math.inf
        if place is not None and self._chance.random() > lapse_rate:
            self._thing = place
            self._recent.append(place)
            if not self._away and abs(place - self._gaze) < _FIELD_OF_VIEW_DEG:
                self._reaction_s = t_s + ramp_s / 2 + self._latency_s()  # An idle glance may come first.

    def _tiredness(self, t_s: float) -> float:
        rested = t_s - self._last_picture_s > _RESTED_AFTER_S
        return 0.0 if rested else (t_s - self._began_s) / TIRED_AFTER_S

    def _latency_s(self) -> float:
        return self._infant.latency_s * self._chance.lognormvariate(0, 0.25)

    def _idle_s(self) -> float:
        return 0.3 + self._chance.expovariate(1 / self._infant.restlessness_s)

    def _idle_place(self) -> complex:
        chance = self._chance
        side = 1 if chance.random() < self._infant.right_bias else -1
        habits = [place for place in self._recent if side * place.real >= 0]
        if habits and chance.random() < _HABIT_SHARE:
            return chance.choice(habits) + 0.01  # The place, and not the thing that may be there now.
        reaching = [area for area in self._areas if side * area[side > 0].real > 0] or self._areas
        low, high = min(reaching, key=lambda area: abs(area[0] + area[1]))
        ends = (max(low.real, 0), high.real) if side > 0 else (low.real, min(high.real, 0))
        return complex(chance.uniform(*ends), chance.uniform(low.imag, high.imag))
