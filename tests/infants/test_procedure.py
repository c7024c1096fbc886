"""Whole tests of simulated infants, on a made-up clock."""

import dataclasses
import math
import random

import msgspec
import numpy as np
import pytest

from gazerig_protocol.errors import NoAnswer
from gazerig_protocol.messages.acquisition import Describe, Description, Health, Settings
from gazerig_protocol.messages.acuity import Acuity, Child, RunAcuity
from gazerig_protocol.messages.gaze import Tracking, UseEyes
from gazerig_protocol.messages.recording import RecorderStatus, RecordingStarted, StartRecording
from gazerig_sim.infant import draw_infant
from gazerig_sim.infant.child import LIGHT_ONLY_CPD
from gazerig_stimulus.acuity.belief import Belief
from gazerig_stimulus.acuity.looking import Judge
from gazerig_stimulus.acuity.session import PATIENCE_S, run_acuity
from gazerig_stimulus.gazing import Sample
from gazerig_stimulus.script import Aborted, Ask, CheckRecorder, StimulusError
from infants.nursery import PERFECT, Nursery, Visit


def infants(count, acuity_cpd, months=9):
    return [draw_infant(seed, months, acuity_cpd) for seed in range(count)]


def errors_octaves(tests, true_cpd):
    return np.log2([test.score.cpd / true_cpd for test in tests if test.score.cpd])


@pytest.mark.parametrize("true_cpd", [0.9, 6.0])
def test_both_procedures_find_the_acuity_and_the_patch_needs_fewer_trials(nursery, true_cpd):
    patch, sides = ([nursery.test(one, name) for one in infants(30, true_cpd)] for name in ("patch", "sides"))
    for tests in patch, sides:
        errors = errors_octaves(tests, true_cpd)
        assert len(errors) >= 27
        assert abs(errors.mean()) < 0.25
        assert errors.std() < 0.55
    assert np.median([len(t.trials) for t in patch]) < 0.65 * np.median([len(t.trials) for t in sides])
    verdicts = {test.score.verdict for test in patch}
    assert verdicts == {"below_normal"} if true_cpd < 1 else "below_normal" not in verdicts


@pytest.mark.parametrize("procedure", ["patch", "sides"])
def test_it_runs_on_two_small_screens(infant_rig, procedure):
    room = Nursery(infant_rig)
    errors = errors_octaves([room.test(one, procedure) for one in infants(20, 4.0)], 4.0)
    assert len(errors) >= 16
    assert abs(errors.mean()) < 0.3


def test_a_patched_eyes_offset_is_learnt(nursery):
    tests = [nursery.test(one, errors=PERFECT._replace(offset=8 - 3j)) for one in infants(20, 4.0)]
    assert np.mean([t.offset_deg for test in tests for t in test.trials], 0) == pytest.approx(
        (8, -3), abs=0.7
    )
    assert abs(errors_octaves(tests, 4.0).mean()) < 0.25
    assert all(test.score.kind == "measured" for test in tests)


def test_the_lapse_rate_is_estimated(nursery):
    trials = nursery.test(draw_infant(1, 9, 6.0)).trials
    easy = [msgspec.structs.replace(trials[0], cpd=0.5, response="hit")] * 30
    lapsing = easy[:20] + [msgspec.structs.replace(easy[0], response="none")] * 10
    keen, dreamy = (Belief(Child(9), "patch", (*trials, *more)).score() for more in (easy, lapsing))
    assert keen.lapse_rate < 0.12 < 0.25 < dreamy.lapse_rate
    assert abs(math.log2(dreamy.cpd / keen.cpd)) < 0.5


def test_sight_beyond_the_screen_is_at_least_its_limit(nursery):
    test = nursery.test(draw_infant(2, 36, 50.0))
    assert (test.score.kind, test.score.high_cpd, test.score.verdict) == ("at_least", None, "normal")
    assert test.score.cpd == test.limit_cpd == pytest.approx(62.9 / 4, rel=0.08)
    assert test.score.summary.startswith("At least")


def test_a_wrong_gamma_table_fools_a_blind_infant_and_a_right_one_does_not(nursery):
    linear = tuple((code, 1.0 + code) for code in range(0, 256, 15))
    mistaken = Nursery(nursery.rig, claimed=linear)
    honest, fooled = ([room.test(one) for one in infants(8, LIGHT_ONLY_CPD)] for room in (nursery, mistaken))
    assert np.median([len(test.trials) for test in honest]) > 20
    assert {test.score.kind for test in honest} == {"no_result"}
    assert sum(test.score.kind == "at_least" for test in fooled) >= 6


def test_guessing_is_a_fair_bet_whatever_the_side_bias(nursery):
    blind = [dataclasses.replace(one, right_bias=0.95) for one in infants(25, LIGHT_ONLY_CPD / 2)]
    tests = [nursery.test(one, "sides", seconds=120) for one in blind]
    answers = [t.response for test in tests for t in test.trials if t.response in ("hit", "wrong")]
    assert answers.count("hit") / len(answers) == pytest.approx(0.5, abs=0.06)
    assert {test.score.kind for test in tests} == {"no_result"}


def judged(gazes):
    judge = Judge("patch", [8, -8, 8j], 4.0, 0j, on_one=False)
    any(judge(Sample(n / 50, gaze, (0, 0, 840))) for n, gaze in enumerate(gazes, 1))
    return judge.response(0)


@pytest.mark.parametrize(
    ("gazes", "response"),
    [
        ([0] * 20 + [8] * 20, "hit"),
        ([0] * 20 + [None] * 12 + [8] * 20, "hit"),
        ([0] * 20 + [8j] * 20 + [8] * 50, "wrong"),
        ([0] * 20 + [8j] * 5 + [8] * 50, "hit"),
        ([0] * 120, "none"),
        ([0, None] * 120, "none"),
        ([0] * 20 + [-34] * 100, "none"),
        ([0] * 100 + [None] * 100, "void"),
        ([0] * 100 + [70] * 100, "void"),
        ([0] * 50, "void"),
        ([], "void"),
    ],
)
def test_a_trial_is_judged(gazes, response):
    assert judged(gazes) == response


def test_lost_tracking_voids_trials_and_does_not_lower_the_result(nursery):
    chance, rest = random.Random(0), []
    while len(rest) < 9000:
        rest += [0j] * chance.randrange(30, 200) + [None] * 25
    tests = [nursery.test(one, errors=PERFECT._replace(rest=rest)) for one in infants(30, 4.0)]
    assert np.mean([trial.response == "void" for test in tests for trial in test.trials]) > 0.2
    assert -0.15 < errors_octaves(tests, 4.0).mean() < 0.35


def test_a_child_who_never_looks_is_called_and_gets_no_trial(nursery):
    visit = Visit(nursery, infant := draw_infant(0), PERFECT._replace(rest=[None]))
    test = visit.play(nursery.script(infant, "patch", 0))
    assert (test.ending, test.trials, test.score.kind) == ("inattentive", (), "no_result")
    assert test.seconds == pytest.approx(PATIENCE_S, abs=3)
    assert visit.views[-1].phase == "acuity_calling"
    assert all(view.artwork.tune is not None for view in visit.views)


class Clinic(Visit):
    """Also plays the daemon, inference and the recorder."""

    def __init__(self, nursery, model="geometric", stop_after=math.inf):
        super().__init__(nursery, draw_infant(3, 9, 4.0))
        self.model, self.eyes, self.stop_after, self.folder = model, ["both"], stop_after, None

    def perform(self, step):
        if isinstance(step, CheckRecorder):
            return RecorderStatus(t_ns=0, folder=self.folder, bundles=0, lost=0)
        if not isinstance(step, Ask):
            if len(self.views) == self.stop_after:
                self.stop_after = math.inf
                raise Aborted("Stopped.")
            return super().perform(step)
        match step.command:
            case Describe():
                known = {"bundles": 0, "lost": {}, "devices": {}, "t_uncertainty_ns": 0, "wall_ns": 0}
                settings = Settings(30, 2000, 0, ())
                health = Health(
                    t_ns=0, state="running", settings=settings, subject="B1", simulated=False, **known
                )
                return Description("", {}, health)
            case UseEyes(eyes):
                self.eyes.append(eyes)
                return Tracking(self.model, self.eyes[-2])
            case StartRecording():
                self.folder = "take"
                return RecordingStarted(self.folder, 10)
        raise NoAnswer("The recorder has gone.")


def test_stopping_keeps_the_trials_even_if_the_recorder_has_gone(nursery):
    clinic = Clinic(nursery, stop_after=40)
    done = clinic.play(run_acuity(nursery.rig, RunAcuity(9, 4, "left", seed=0), true_pixels=True))
    assert (done.acuity.ending, done.acuity.subject) == ("stopped", "B1")
    assert len(done.acuity.trials) > 10
    assert (
        clinic.published[-1]
        == done.acuity
        == msgspec.json.decode(msgspec.json.encode(done.acuity), type=Acuity)
    )
    assert clinic.eyes == ["both", "left", "both"]
    assert "not a diagnosis" in done.summary
    assert "The recorder has gone" in done.summary


def test_an_unmeasured_screen_gives_no_result(nursery, reference_rig):
    clinic = Clinic(nursery)
    done = clinic.play(run_acuity(reference_rig, RunAcuity(9), true_pixels=True))
    assert (done.acuity.score.kind, clinic.views) == ("no_result", [])
    assert "gazerig acuity gamma middle" in done.summary


@pytest.mark.parametrize(
    ("order", "model", "true_pixels", "cause"),
    [
        (RunAcuity(9), "geometric", False, "pixel for pixel"),
        (RunAcuity(1, 10), "geometric", True, "not yet at term"),
        (RunAcuity(9, procedure="patch"), "preferential", True, "only left from right"),
    ],
)
def test_a_test_that_cannot_work_is_refused(nursery, order, model, true_pixels, cause):
    with pytest.raises(StimulusError, match=cause):
        Clinic(nursery, model).play(run_acuity(nursery.rig, order, true_pixels=true_pixels))
