"""The test: an attention getter, a grating, and so on, until the acuity is known or the time is up."""

import functools
import math
import random
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gazerig_dataset.acuity.wording import describe
from gazerig_protocol.errors import GazerigError, NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Describe
from gazerig_protocol.messages.acuity import (
    Acuity,
    AcuityDone,
    Child,
    Ending,
    RunAcuity,
    Trial,
)
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import CLASSIFIER, UseEyes
from gazerig_protocol.messages.recording import StartRecording
from gazerig_protocol.rig import Rig
from gazerig_stimulus.acuity import gamma, layout
from gazerig_stimulus.acuity.belief import NORMAL_ODDS, Belief, no_result
from gazerig_stimulus.acuity.grating import Grating, periods_px
from gazerig_stimulus.acuity.layout import Layout, Site
from gazerig_stimulus.acuity.looking import LARGEST_OFFSET_DEG, Judge, Lure, Offset
from gazerig_stimulus.acuity.toys import TOYS, Toy
from gazerig_stimulus.artwork import Artwork
from gazerig_stimulus.experiments import recorded
from gazerig_stimulus.script import Aborted, Publish, Script, Shown, StimulusError, View, ask, watch

LONGEST_S = {"patch": 180.0, "sides": 240.0}
PRECISE_OCTAVES = 1.35  #: The 95% interval at which the test ends.
PATIENCE_S = 45.0  #: With no trial in this long, it gives up.
_LEAST_TRIALS, _EASY_AFTER_MISSES = 14, 3
_GETTER_S, _LEAST_GETTER_S, _LEARNING_S = 2.0, 0.5, 1.2
_TOY_SHARE = 0.7  # Of a patch's radius.
_LARGEST_TOY_MM = 35.0


class Easel:
    """One layout's pictures. Each is made once."""

    def __init__(self, plan: Layout) -> None:
        self.plan = plan
        curves = {screen.name: gamma.light_cd_m2(screen) for screen in plan.screens}
        self._greys = greys = gamma.backgrounds(curves)
        halves = {screen.name: layout.half_px(screen, plan.radius_mm) for screen in plan.screens}
        toy_mm = min(_TOY_SHARE * plan.radius_mm, _LARGEST_TOY_MM)
        toy_halves = {screen.name: layout.half_px(screen, toy_mm) for screen in plan.screens}
        self.periods_px = periods_px(min(halves.values()))
        self._grating = functools.cache(
            lambda name, period: Grating(curves[name], greys[name], halves[name], period)
        )
        self._toy = functools.cache(lambda name, kind: Toy(kind, greys[name], toy_halves[name]))

    def grating(self, site: Site, period_px: float) -> View:
        return self._view(
            "acuity_trial", Artwork(self._greys, self._grating(site.point.screen, period_px), site.point)
        )

    def getter(self, site: Site, number: int, calling: bool) -> View:
        toy = self._toy(site.point.screen, number % TOYS)
        return self._view(
            "acuity_calling" if calling else "acuity_getter", Artwork(self._greys, toy, site.point, number)
        )

    def _view(self, phase: str, artwork: Artwork) -> View:
        return View(phase, background=self._greys[artwork.centre.screen] / 255, artwork=artwork)


class _Start(NamedTuple):
    """The child is looking at an attention getter."""

    site: Site
    offset_deg: complex
    eye_mm: Vec3


class Session:
    def __init__(self, easel: Easel, heading: Acuity, longest_s: float, seed: int | None) -> None:
        """`heading` is the test with no trials yet."""
        self._easel, self._plan, self._heading, self._longest_s = easel, easel.plan, heading, longest_s
        self.outcome: Acuity | None = None
        self._chance = random.Random(seed)
        self._belief, self._offset = Belief(heading.child, heading.procedure), Offset()
        self._trials: list[Trial] = []
        self._seconds = self._last_trial_s = 0.0
        self._now_ns, self._getters, self._misses = heading.t_ns, 0, 0

    def run(self) -> Script[Acuity]:
        site = self._chance.choice(list(self._plan.choices))
        try:
            yield Publish(self._report(None))
            while not (ending := self._ending()):
                if start := (yield from self._attract(site)):
                    site = yield from self._trial(start)
                    yield Publish(self._report(None))
                else:
                    site = self._elsewhere(site)
        except Aborted:
            ending = "stopped"
        self.outcome = acuity = self._report(ending)
        with suppress(Aborted):
            yield Publish(acuity)
        return acuity

    def _ending(self) -> Ending | None:
        belief = self._belief
        if (
            belief.counted >= _LEAST_TRIALS
            and belief.odds >= NORMAL_ODDS
            and belief.width_octaves <= PRECISE_OCTAVES
        ):
            return "precise"
        if self._seconds - self._last_trial_s > PATIENCE_S:
            return "inattentive"
        return "time" if self._longest_s - self._seconds < _GETTER_S else None

    def _attract(self, site: Site) -> Script[_Start | None]:
        """No trial starts until the child looks here, which is also the pause when they turn away."""
        offset, settled = self._offset, self._offset.settled
        # Until the offset is known, only time can tell a look at the getter from one beside it.
        within_deg, least_s = (
            (self._plan.zone_deg, _LEAST_GETTER_S) if settled else (LARGEST_OFFSET_DEG, _LEARNING_S)
        )
        lure = Lure(site.bearing + settled * offset.degrees, within_deg, least_s)
        self._getters += 1
        view = self._easel.getter(
            site, self._getters, calling=self._seconds - self._last_trial_s > 2 * _GETTER_S
        )
        self._spend((yield from watch(view, _GETTER_S, lure)))
        if lure.fixation is None:
            return None
        offset.learn(error := lure.fixation - site.bearing)
        if not (lure.caught and lure.eye_mm and offset.settled and site in self._plan.choices):
            return None
        near = abs(error - offset.degrees) < self._plan.zone_deg
        # The tracker's error differs from place to place, and the child's aim from look to look.
        return _Start(site, (error + offset.degrees) / 2, lure.eye_mm) if near else None

    def _trial(self, start: _Start) -> Script[Site]:
        """Returns the next getter's site: the grating's, as a reward, if a trial can start there."""
        plan, belief, places = self._plan, self._belief, self._plan.choices[start.site]
        target = self._chance.randrange(len(places))
        site, periods = places[target], self._easel.periods_px
        cpds = site.px_per_deg(start.eye_mm) / periods
        unproven = belief.odds < NORMAL_ODDS and belief.counted % 2 == 1  # Easy trials rule out guessing.
        easy = not belief.counted or unproven or self._misses >= _EASY_AFTER_MISSES
        period_px = float(periods[belief.easy(cpds) if easy else belief.most_telling(cpds, len(places))])
        on_one = start.site in places
        judge = Judge(plan.procedure, [p.bearing for p in places], plan.zone_deg, start.offset_deg, on_one)
        seconds = min(judge.longest_s, self._longest_s - self._seconds)
        shown = self._spend((yield from watch(self._easel.grating(site, period_px), seconds, judge)))
        eye_mm = judge.eye_mm or start.eye_mm
        trial = Trial(
            onset_ns=shown.onset_ns,
            end_ns=shown.watched_ns or shown.onset_ns,
            places=tuple(place.point for place in places),
            target=target,
            start=places.index(start.site) if on_one else None,
            zone_deg=plan.zone_deg,
            period_px=period_px,
            cpd=site.px_per_deg(eye_mm) / period_px,
            distance_mm=math.dist(eye_mm, site.at_mm),
            offset_deg=(start.offset_deg.real, start.offset_deg.imag),
            response=judge.response(target),
        )
        self._trials.append(trial)
        belief.update(trial)
        if trial.response != "void":
            self._last_trial_s = self._seconds
            self._misses = 0 if trial.response == "hit" or easy else self._misses + 1
        return site if site in plan.choices else start.site

    def _elsewhere(self, site: Site) -> Site:
        """While the offset is learnt, getters hop about, so that only following them gives the same error."""
        sites = list(self._plan.choices if self._offset.settled else self._plan.sites)
        return self._chance.choice([other for other in sites if other != site] or sites)

    def _spend(self, shown: Shown) -> Shown:
        self._seconds += (shown.end_ns - shown.onset_ns) / 1e9
        self._now_ns = shown.end_ns
        return shown

    def _report(self, ending: Ending | None) -> Acuity:
        return replace(
            self._heading,
            t_ns=self._now_ns,
            seconds=self._seconds,
            limit_cpd=self._belief.limit_cpd,
            trials=tuple(self._trials),
            score=self._belief.score(),
            ending=ending,
        )


def run_acuity(rig: Rig, order: RunAcuity, *, true_pixels: bool) -> Script[AcuityDone]:
    """`true_pixels` says that the windows cover the screens pixel for pixel."""
    child = Child(order.age_months, order.weeks_early, order.eye)
    if not child.corrected_months >= 0:
        raise StimulusError("By this age and prematurity the child is not yet at term. Check both.")
    if not (true_pixels or rig.simulated):
        raise StimulusError(
            "Gratings need the real screens, pixel for pixel. Leave out --window and --offscreen."
        )
    health = (yield from ask(Describe())).health
    before = yield from ask(UseEyes(child.eye))
    try:
        plan = choose_layout(rig, order.procedure, before.model)
        refusal = gamma.objection(plan.screens)
        heading = Acuity(
            t_ns=health.t_ns,
            began_ns=health.t_ns,
            wall_ns=health.wall_ns,
            subject=health.subject,
            child=child,
            procedure=plan.procedure,
            model=before.model,
            simulated=rig.simulated,
            score=no_result(refusal or ""),
            ending="not_begun",
        )
        if refusal:
            return AcuityDone(heading, (), heading.score.summary)
        longest_s = order.seconds or LONGEST_S[plan.procedure]
        session = Session(Easel(plan), heading, longest_s, order.seed)
        if not order.record:
            acuity = yield from session.run()
            return AcuityDone(acuity, (), describe(acuity))
        return (
            yield from _recorded(
                session, StartRecording(task="acuity", frames=order.frames, expected_s=longest_s)
            )
        )
    finally:
        if before.eyes != child.eye:
            with suppress(NoAnswer, Refused, Aborted):
                yield from ask(UseEyes(before.eyes))


def _recorded(session: Session, order: StartRecording) -> Script[AcuityDone]:
    """A child's patience is not to be had twice, so a failed recording does not take the result with it."""
    try:
        acuity, folders = yield from recorded(session.run(), order)
    except GazerigError as error:
        if not session.outcome:
            raise
        return AcuityDone(session.outcome, (), f"{describe(session.outcome)} Check its recording: {error}")
    return AcuityDone(acuity, folders, describe(acuity))


def choose_layout(rig: Rig, procedure: str, model: str) -> Layout:
    patch = None if model == CLASSIFIER else layout.patch(rig)
    if procedure == "patch" and not patch:
        cause = (
            "The classifier tells only left from right"
            if model == CLASSIFIER
            else "The screens are too small"
        )
        raise StimulusError(f"{cause}, so the patch cannot be used. Choose the procedure `sides`.")
    return patch if patch and procedure != "sides" else layout.sides(rig)
