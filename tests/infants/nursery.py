"""Simulated infants doing the acuity test offline: the real script and pixels, on a made-up clock.

A tracker's errors are measured from rendered frames of a few infants, and lent to the many.
"""

import functools
import itertools
import math
import random
from typing import NamedTuple

import numpy as np

from gazerig_inference.tracker import Tracker
from gazerig_protocol.fields import bearing_of
from gazerig_protocol.messages.acuity import Acuity, Child
from gazerig_sim.infant import InfantScene, draw_infant
from gazerig_sim.infant.mind import Mind
from gazerig_sim.infant.scene import FIDGET_MM
from gazerig_sim.infant.vision import Panels
from gazerig_stimulus.acuity import layout
from gazerig_stimulus.acuity.belief import no_result
from gazerig_stimulus.acuity.session import LONGEST_S, Easel, Session
from gazerig_stimulus.gazing import Sample, Sampler
from gazerig_stimulus.script import Shown, Watch, play
from inference.sitting import Sitting

RATE_HZ = 30
LATENCY_S = 0.06  # From a frame to the flip that it causes.
FINDING_S = 0.3  # For the head to come back, and the tracker to find it.


def seated_at(rig, distance_mm):
    """The rig with its seat moved, and its cameras aimed and focused there."""
    seat = (0, 0, distance_mm)
    cameras = tuple(camera.model_copy(update={"aim_mm": seat}) for camera in rig.cameras)
    return rig.model_copy(update={"subject_mm": seat, "cameras": cameras, "geometry": "measured"})


def infant_sitting(rig, infant):
    sitting = Sitting(rig, infant.seed)
    sitting.scene = InfantScene(rig, infant, Panels(rig, infant.seed))
    return sitting


def open_eye(infant):
    return {None: "both", 0: "right", 1: "left"}[infant.patched]


class Errors(NamedTuple):
    """Of one infant's tracking, in degrees."""

    patched: int | None
    offset: complex
    per_deg: tuple[complex, complex]  # Rightwards, and upwards.
    rest: list  # Frame by frame, with None where there was no gaze.
    distance: float  # Tracked over true.


PERFECT = Errors(None, 0j, (0j, 0j), [0j], 1.0)


def measure_errors(rig, infant, seconds=8):
    """Uncalibrated 3D gaze from rendered frames, while the infant looks about the test's places."""
    sitting, tracker, sampler = infant_sitting(rig, infant), Tracker(rig, eyes=open_eye(infant)), Sampler(rig)
    sites, chance, rows = layout.patch(rig).sites, random.Random(infant.seed), []
    reach = max(abs(bearing_of(rig, site.point)) for site in sites) + 8
    while len(rows) < seconds * RATE_HZ:
        if sitting.pulse % RATE_HZ == 0:
            sitting.show(chance.choice(sites).point)
        sitting.wait(1 / RATE_HZ)
        header, truth = sitting.film()
        seen, true = sampler.sample(tracker.process(header, sitting.frames), 0), sampler.sample(truth, 0)
        if true.gaze is not None and abs(true.gaze) < reach:
            rows.append((true, seen))
    valid = [(true, seen) for true, seen in rows if seen.gaze is not None]
    if len(valid) < 10:
        return Errors(infant.patched, 0j, (0j, 0j), [None], 1.0)
    terms = np.array([(1, true.gaze.real, true.gaze.imag) for true, _ in valid])
    fitted = np.linalg.lstsq(terms, [seen.gaze - true.gaze for true, seen in valid], rcond=None)[0]
    offset, across, up = fitted.tolist()
    rest = [
        None
        if seen.gaze is None
        else seen.gaze - true.gaze - offset - across * true.gaze.real - up * true.gaze.imag
        for true, seen in rows
    ]
    distance = float(np.median([seen.eye_mm[2] / true.eye_mm[2] for true, seen in valid]))
    return Errors(infant.patched, offset, (across, up), rest, distance)


class Nursery:
    """A rig whose screens have been measured, unless `claimed` gives another table."""

    def __init__(self, rig, seed=0, claimed=None):
        self.panels = Panels(rig, seed)
        screens = tuple(screen.model_copy(update={"luminance": claimed}) for screen in rig.screens)
        self.rig = self.panels.measured(rig.model_copy(update={"screens": screens}))
        self.easel = functools.cache(lambda procedure: Easel(getattr(layout, procedure)(self.rig)))

    def script(self, infant, procedure, seed, seconds=None):
        child = Child(infant.months, 0, open_eye(infant))
        heading = Acuity(
            t_ns=0,
            began_ns=0,
            wall_ns=0,
            subject="",
            child=child,
            procedure=procedure,
            model="geometric",
            simulated=True,
            score=no_result(""),
            ending=None,
        )
        return Session(self.easel(procedure), heading, seconds or LONGEST_S[procedure], seed).run()

    def test(self, infant, procedure="patch", errors=PERFECT, seed=0, seconds=None):
        return Visit(self, infant, errors, seed).play(
            self.script(infant, procedure, f"{infant.seed} {seed}", seconds)
        )


class Visit:
    """Plays the stage, the infant and the tracker."""

    def __init__(self, nursery, infant, errors=PERFECT, seed=0):
        self.mind, self.errors = Mind(infant, nursery.rig, nursery.panels, seed), errors
        self.t_s, self.views, self.published = 0.0, [], []
        chance = random.Random(f"visit {infant.seed} {seed}")
        self._sway = [
            (seat, chance.uniform(0.3, 0.5), chance.uniform(0, math.tau)) for seat in nursery.rig.subject_mm
        ]
        start = chance.randrange(len(errors.rest))
        self._rest = itertools.cycle(errors.rest[start:] + errors.rest[:start])
        self._tracked, self._lost_until_s = 0j, 0.0

    def play(self, script):
        return play(script, self.perform)

    def perform(self, step):
        return self._watch(step) if isinstance(step, Watch) else self.published.append(step.message)

    def _watch(self, step):
        self.views.append(step.view)
        mind, onset_s, watcher = self.mind, self.t_s, step.watcher
        x, y, z = (seat + FIDGET_MM * math.sin(speed * onset_s + phase) for seat, speed, phase in self._sway)
        self._catch_up(onset_s)
        mind.see(onset_s, step.view.artwork.drawn(0), (x, y, z))
        eye_mm, next_s, since_s = (x, y, z * self.errors.distance), mind.next_s, 0.0
        for frame, error in zip(range(1, round(step.seconds * RATE_HZ) + 1), self._rest, strict=False):
            t_s = onset_s + (since_s := frame / RATE_HZ)
            if t_s >= next_s:
                next_s = self._catch_up(t_s)
            lost = error is None or t_s < self._lost_until_s
            if watcher(
                Sample(since_s, None, None) if lost else Sample(since_s, self._tracked + error, eye_mm)
            ):
                break
        self.t_s = onset_s + since_s + LATENCY_S
        return Shown(round(1e9 * onset_s), round(1e9 * self.t_s), watched_ns=round(1e9 * (onset_s + since_s)))

    def _catch_up(self, t_s):
        while (next_s := self.mind.next_s) <= t_s:
            _, towards, away = self.mind.act()
            if away or self._lost_until_s == math.inf:
                self._lost_until_s = math.inf if away else next_s + FINDING_S
            across, up = self.errors.per_deg
            self._tracked = towards + self.errors.offset + across * towards.real + up * towards.imag
        return next_s


def cohort_infant(seed, number, **traits):
    """A third of them are patched."""
    return draw_infant(100_000 * seed + number, patched=(None, 0, None, None, 1, None)[number % 6], **traits)
