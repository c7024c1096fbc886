"""Where the person looks, and how the head, lids and pupils move, as functions of time.

Gaze and head each follow a short list of planned movements. A stimulus replaces what has yet to begin;
the past never changes, so times may be asked for out of order. Times are seconds from the first one seen.
Angles are azimuth (positive to the left) and elevation, as seen from the seat.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Rig, Vector
from gazerig_sim.scene.person import Person

MEMORY_S = 10.0
BLINK_EVERY_S = 3.5
_EYE_ONLY_RAD = math.radians(15)
_EYE_RESTS_WITHIN_RAD = math.radians(33)
_FIXATION_ERROR_RAD = math.radians(0.115)
_DRIFT_RAD = math.radians(0.07)
_VOR_DELAY_S = 0.01
_PRESS_S = 0.25
_HASTY_SHARE, _DISTRACTED_SHARE = 0.02, 0.01  # Of presses: before the eyes arrive, and after they leave.
_PUPIL_SWING_MM = 2.4  # From a white screen to a black one.


class _Move(NamedTuple):
    start_s: float
    duration_s: float
    change: Vec3


def _minimum_jerk(phase: float) -> float:
    return 1.0 if phase >= 1 else phase**3 * (10 + phase * (6 * phase - 15))


def _relaxation(phase: float) -> float:
    return 1 - math.exp(-8 * phase)


class _Track:
    """Three numbers that change by overlapping movements."""

    def __init__(self, rest: Vec3, profile: Callable[[float], float] = _minimum_jerk) -> None:
        self._rest = rest
        self._profile = profile
        self._moves: list[_Move] = []

    def at(self, t_s: float) -> Vec3:
        a, b, c = self._rest
        for start_s, duration_s, (da, db, dc) in self._moves:
            if t_s > start_s:
                done = self._profile((t_s - start_s) / duration_s)
                a, b, c = a + done * da, b + done * db, c + done * dc
        return a, b, c

    @property
    def end_s(self) -> float:
        return max((move.start_s + move.duration_s for move in self._moves), default=-math.inf)

    def moving(self, t_s: float) -> bool:
        return any(0 < t_s - move.start_s < move.duration_s for move in self._moves)

    def head_for(self, goal: Vec3, start_s: float, duration_s: float) -> None:
        a, b, c = self.at(math.inf)
        self._moves.append(_Move(start_s, duration_s, (goal[0] - a, goal[1] - b, goal[2] - c)))

    def cancel_from(self, t_s: float) -> None:
        self._moves = [move for move in self._moves if move.start_s < t_s]

    def forget_before(self, t_s: float) -> None:
        while self._moves and self._moves[0].start_s + self._moves[0].duration_s < t_s:
            (a, b, c), (da, db, dc) = self._rest, self._moves.pop(0).change
            self._rest = (a + da, b + db, c + dc)


class _Sway:
    """Smooth, aimless motion along three axes, within the given bounds."""

    def __init__(self, rng: np.random.Generator, bounds: Vec3, period_s: float) -> None:
        self._waves = [
            (
                bound,
                *(math.tau / (period_s * rng.uniform((0.8, 0.3), (1.4, 0.45)))).tolist(),
                *rng.uniform(0, math.tau, 2).tolist(),
            )
            for bound in bounds
        ]

    def at(self, t_s: float) -> list[float]:
        return [
            bound * (0.75 * math.sin(slow * t_s + first) + 0.25 * math.sin(fast * t_s + second))
            for bound, slow, fast, first, second in self._waves
        ]


class Behaviour:
    def __init__(self, rig: Rig, person: Person, head_range_mm: float) -> None:
        self._rig, self._person = rig, person
        self._rng = rng = np.random.default_rng([person.seed, 2])
        self._lapses = np.random.default_rng([person.seed, 7])
        self._seat_mm = np.array(rig.subject_mm)
        self._gaze = _Track(self._polar(np.array(rig.screens[len(rig.screens) // 2].centre_mm)))
        self._head = _Track((0.0, 0.0, 0.0))
        self._pupil = _Track((person.pupil_mm, 0.0, 0.0), _relaxation)
        self._posture = _Sway(rng, (head_range_mm,) * 3, 16.0)
        self._nodding = _Sway(rng, (math.radians(2), math.radians(2), math.radians(5)), 9.0)
        self._drift = _Sway(rng, (2 * _DRIFT_RAD, 2 * _DRIFT_RAD, 0.0), 2.5)
        self._hippus = _Sway(rng, (0.12, 0.0, 0.0), 5.0)
        self._blinks: list[list[float]] = rng.uniform(
            (0, 0.15), (BLINK_EVERY_S - 0.4, 0.4), (251, 2)
        ).tolist()
        self._target_mm: Vector | None = None
        self._next_glance_s = 0.6  # Infinite while a target holds the person's attention.
        self._latest_s = 0.0

    def see(self, t_s: float, target_mm: Vector | None, brightness: float, *, face: bool = False) -> None:
        """With `face`, the person was told to turn their head to the target as well."""
        self._advance(t_s)
        start_s = max(t_s + self._person.latency_s * self._rng.lognormal(0, 0.12), self._latest_s)
        size_mm = self._person.pupil_mm + _PUPIL_SWING_MM * (0.5 - min(max(brightness, 0), 1))
        if abs(change_mm := size_mm - self._pupil.at(math.inf)[0]) > 1e-6:
            self._pupil.head_for((size_mm, 0.0, 0.0), start_s + 0.05, 2.5 if change_mm < 0 else 6.0)
        if target_mm is None:
            self._next_glance_s = min(self._next_glance_s, start_s + 0.5)
        elif self._target_mm is None or not np.array_equal(target_mm, self._target_mm) or face:
            self._look(target_mm, start_s, face=face)
            self._next_glance_s = math.inf
        self._target_mm = target_mm

    def press_s(self, t_s: float) -> float:
        """When the person presses for the target seen at `t_s`: as a rule once eyes and head are at rest."""
        rng, arrived_s = self._lapses, max(self._gaze.end_s, t_s + self._person.latency_s)
        if (luck := rng.random()) < _HASTY_SHARE:
            return rng.uniform(t_s + 0.1, arrived_s)
        rested_s = max(arrived_s, self._head.end_s) + _PRESS_S * rng.lognormal(0, 0.3)
        if luck > 1 - _DISTRACTED_SHARE:
            self._glance(rested_s)
            return rested_s + rng.uniform(0.3, 0.8)
        return rested_s

    def head_angles(self, t_s: float) -> Vec3:
        """Yaw, pitch and roll."""
        self._advance(t_s)
        (yaw, pitch, _), sway = self._head.at(t_s), self._nodding.at(t_s)
        return yaw + sway[0], pitch + sway[1], sway[2]

    def seat_mm(self, t_s: float) -> Vector:
        """Where the eyes would be if the head faced forward."""
        return np.asarray(self._seat_mm + self._posture.at(t_s))

    def regard_mm(self, t_s: float) -> Vector:
        """The point that both eyes aim at."""
        now, before = self.head_angles(t_s), self.head_angles(t_s - _VOR_DELAY_S)
        # The reflex is late and a little weak; vision makes up the rest within about 50 ms.
        lag = 1 + 5 * (1 - self._person.vor_gain)
        (azimuth, elevation, distance_mm), drift = self._gaze.at(t_s), self._drift.at(t_s)
        azimuth += drift[0] + lag * (now[0] - before[0])
        elevation += drift[1] + lag * (now[1] - before[1])
        reach = math.radians(50)  # The eye waits at the end of its range for the head.
        azimuth = min(max(azimuth, now[0] - reach), now[0] + reach)
        level = math.cos(elevation)
        direction = (-math.sin(azimuth) * level, math.sin(elevation), -math.cos(azimuth) * level)
        return np.asarray(self._seat_mm + distance_mm * np.array(direction))

    def shifting(self, t_s: float) -> bool:
        return self._gaze.moving(t_s) or self._head.moving(t_s)

    def pupil_mm(self, t_s: float) -> float:
        return self._pupil.at(t_s)[0] + self._hippus.at(t_s)[0]

    def closure(self, t_s: float) -> float:
        """0 with the eyes open, 1 with them shut. Lids close faster than they open."""
        slot, into_s = divmod(t_s, BLINK_EVERY_S)
        start_s, duration_s = self._blinks[int(slot) % len(self._blinks)]
        phase = (into_s - start_s) / duration_s
        return _minimum_jerk(min(phase / 0.3, (1 - phase) / 0.6)) if 0 < phase < 1 else 0.0

    def _advance(self, t_s: float) -> None:
        if t_s <= self._latest_s:
            return
        if int(t_s) > int(self._latest_s):
            for track in (self._gaze, self._head, self._pupil):
                track.forget_before(t_s - MEMORY_S)
        self._latest_s = t_s
        self._next_glance_s = max(self._next_glance_s, t_s - MEMORY_S)
        while self._next_glance_s <= t_s:
            self._glance(self._next_glance_s)
            self._next_glance_s += self._rng.uniform(0.9, 2.0)

    def _glance(self, start_s: float) -> None:
        screen = self._rig.screens[self._rng.integers(len(self._rig.screens))]
        self._look(screen.point_mm(*self._rng.uniform(0.1, 0.9, 2) * screen.size_px), start_s)

    def _look(self, target_mm: Vector, start_s: float, *, face: bool = False) -> None:
        """Plan a saccade that falls short, its correction, and the head's share."""
        self._gaze.cancel_from(start_s)
        self._head.cancel_from(start_s)
        origin = np.array(self._gaze.at(math.inf))
        goal = np.add(self._polar(target_mm), (*self._rng.normal(0, _FIXATION_ERROR_RAD, 2), 0))
        amplitude_deg = math.degrees(math.hypot(*(goal - origin)[:2]))
        landed_s = start_s
        for share in (self._rng.normal(0.92, 0.03), 1.0) if amplitude_deg > 4 else (1.0,):
            landing = origin + share * (goal - origin)
            step_deg = math.degrees(math.hypot(*(landing - self._gaze.at(math.inf))[:2]))
            duration_s = 0.021 + 0.0022 * step_deg
            self._gaze.head_for(tuple(landing.tolist()), landed_s, duration_s)
            landed_s += duration_s + self._rng.uniform(0.1, 0.15)

        facing = np.array(self._head.at(math.inf)[:2])
        away = goal[:2] - facing
        angle = math.hypot(*away)
        turn = max(self._person.head_share * (angle - _EYE_ONLY_RAD), angle - _EYE_RESTS_WITHIN_RAD)
        if (turn := angle if face else turn) > 0:
            yaw, pitch = (facing + away * turn / angle).tolist()
            duration_s = min(0.3 + 0.3 * turn, 0.6)
            self._head.head_for((yaw, pitch, 0.0), start_s + self._rng.uniform(0.02, 0.05), duration_s)

    def _polar(self, point_mm: Vector) -> Vec3:
        x, y, z = (point_mm - self._seat_mm).tolist()
        return math.atan2(-x, -z), math.atan2(y, math.hypot(x, z)), math.hypot(x, y, z)
