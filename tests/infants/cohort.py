"""Many infants, each tested twice, and the figures that come of it."""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.messages.acuity import Score
from gazerig_sim.infant.child import LIGHT_ONLY_CPD
from infants.nursery import Nursery, cohort_infant

ROOMS = 8  # Each has screens of its own, and its own photometer's errors.


class Tested(NamedTuple):
    true_cpd: float
    limit_cpd: float
    seconds: float
    trials: int
    score: Score


def visit_room(rig, errors, seed, infants, blind, room, procedures=("patch", "sides")):
    """This room's share of the cohort: by procedure, pairs of tests, and then the blind infants' scores."""
    nursery, pairs, scores = Nursery(rig, ROOMS * seed + room), {name: [] for name in procedures}, []

    def test(infant, procedure, visit):
        alike = [one for one in errors if one.patched == infant.patched]
        done = nursery.test(infant, procedure, alike[infant.seed // 6 % len(alike)], visit)
        return Tested(infant.acuity_cpd, done.limit_cpd, done.seconds, len(done.trials), done.score)

    for number in range(room, infants, ROOMS):
        for procedure in procedures:
            pairs[procedure].append([test(cohort_infant(seed, number), procedure, visit) for visit in (0, 1)])
    for number in range(room, blind, ROOMS):
        # Those who tell light from dark follow the attention getters, and so do all the trials.
        infant = cohort_infant(seed, infants + number, acuity_cpd=LIGHT_ONLY_CPD * (number % 5 > 0))
        scores.append([test(infant, procedure, 0).score for procedure in procedures])
    return pairs, scores


def figures(pairs):
    tests = [test for pair in pairs for test in pair]
    limit_cpd = float(np.median([test.limit_cpd for test in tests]))
    within = [pair for pair in pairs if pair[0].true_cpd <= limit_cpd / math.sqrt(2)]
    results = [test for pair in within for test in pair if test.score.cpd]
    errors = np.log2([test.score.cpd / test.true_cpd for test in results])
    both = [(one.score.cpd, other.score.cpd) for one, other in within if one.score.cpd and other.score.cpd]
    agreeing = sum(abs(math.log2(one / other)) <= 1 for one, other in both)
    return {
        "result_share": np.mean([test.score.kind != "no_result" for test in tests]),
        "at_limit_share": np.mean([test.score.kind == "at_least" for test in tests]),
        "median_seconds": np.median([test.seconds for test in tests]),
        "median_trials": np.median([test.trials for test in tests]),
        "retest_within_octave": agreeing / len(both),
        "retest_counting_no_result": agreeing / len(within),
        "bias_octaves": errors.mean(),
        "rms_octaves": np.sqrt(np.mean(errors**2)),
        "interval_coverage": np.mean(
            [t.score.low_cpd <= t.true_cpd <= (t.score.high_cpd or math.inf) for t in results]
        ),
        "limit_cpd": limit_cpd,
        "below_limit_share": len(within) / len(pairs),
    }
