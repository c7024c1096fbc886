"""The infant acuity test: the paper's protocol, a cohort of simulated infants, and a few of them live.

Everything but Starburst on real eyes is simulated. Times are CPU time on one thread.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench import pupil as peers
from gazerig_deploy.rigs import INFANT, REFERENCE
from gazerig_inference.preferential import files
from gazerig_inference.preferential.classifier import Classifier, reader_for, train
from gazerig_inference.preferential.finder import shipped_finder
from gazerig_inference.preferential.starburst import find_pupil
from gazerig_protocol.rigfile import load_rig
from gazerig_sim.infant import draw_infant
from infants import cohort, live, paper
from infants.nursery import cohort_infant, measure_errors, seated_at
from inference.pictures import read_set
from inference.sitting import Sitting

KINDS = ("paper", "gazerig")
TRACKED_INFANTS = 12
LIVE_S = 110  # At most, so that six fit in the benchmark.
# The rig, the model, months, the patched eye and the procedure. Three run at once, one with three cameras.
LIVE = (
    ("infant", "preferential", 9, None, "sides"),
    ("reference", "preferential", 24, "right", "sides"),
    ("infant", "geometric", 6, "left", "patch"),
    ("reference at 84 cm", "geometric", 12, None, "patch"),
    ("infant", "geometric", 3, None, "patch"),
    ("infant", "geometric", 18, "right", "patch"),
)


def one_thread():
    cv2.setNumThreads(1)
    threadpool_limits(1)


def rounded(figures):
    return {key: round(float(value), 4) for key, value in figures.items()}


def adults(rig, seed, numbers, per_side, **options):
    """Two of the ten who train wear glasses, and two of the seven who test."""
    films = (paper.film(rig, n, 1000 * seed + n, per_side, glasses=n % 4 == 3, **options) for n in numbers)
    return [look for film in films for look in film]


def paper_protocol(rig, seed):
    times_s = defaultdict(list)
    training = adults(rig, seed, range(10), 10, features=KINDS)
    testing = adults(rig, seed, range(10, 17), 25, away=50, features=KINDS, times_s=times_s)
    found = {}
    for kind in KINDS:
        classifier = Classifier(rig, train(rig, paper.examples(training, kind), kind, shipped_finder()))
        start_s = time.process_time()
        found[kind] = paper.figures(classifier, testing, kind)
        answer_s = (time.process_time() - start_s) / len(testing)
        found[kind]["paper_fps"] = 1 / (np.mean(times_s[kind]) + answer_s)
        found[f"{kind}_eq12"] = paper.figures(classifier, testing, kind, "eq12")
    by_em, by_mce = paper.errors_before_and_after_mce(seed, trainings=10)
    return rounded(found["paper"]) | {
        "paper_fps_following": following_fps(rig, seed),
        "eq12": rounded(found["paper_eq12"]),
        "own_features": rounded(found["gazerig"]),
        "overlap_error": rounded({"em": by_em, "mce": by_mce}),
    }


def following_fps(rig, seed):
    """On a stream, where a frame is searched only when an eye is lost."""
    sitting, reader, spent_s = Sitting(rig, seed), reader_for(rig, "paper", shipped_finder()), 0.0
    for _ in range(600):
        sitting.wait(1 / rig.acquisition.rate_hz)
        sitting.film()
        start_s = time.process_time()
        reader.read(sitting.frames["middle"])
        spent_s += time.process_time() - start_s
    return round(600 / spent_s)


def starburst_on_real_eyes(folder):
    """The share within 2 px, of 200 pictures a set. The peer is also prepared as suits it best."""

    def ours(picture):
        return (found := find_pupil(picture)) and (found.x, found.y, 1.0)

    options = {"corneal_reflection_window": 51, "seed_threshold": 15}
    methods = {
        "ours": ours,
        "cheshm": partial(peers.prepared, partial(peers.cheshm, "Starburst"), 240, 0, options),
    }
    methods["cheshm_as_installed"] = partial(peers.cheshm, "Starburst")
    try:
        sets = {name: read_set(folder / name) for name in ("inp_half", "inp_full", "mrgaze", "itu_glints")}
        methods["cheshm"](sets["inp_half"][0].picture)
    except (OSError, ImportError) as error:
        print(f"Starburst is not scored on real eyes: {error}")
        return None
    sets = {name: eyes[:: math.ceil(len(eyes) / 200)] for name, eyes in sets.items()}
    return {
        method: rounded({name: peers.hits(detect, eyes, 2).mean() for name, eyes in sets.items()})
        for method, detect in methods.items()
    }


def infant_cohort(rig, seed, infants, pool):
    tracked = [cohort_infant(seed, 90_000 + number) for number in range(TRACKED_INFANTS)]
    errors = list(pool.map(partial(measure_errors, rig), tracked))
    rooms = list(pool.map(partial(cohort.visit_room, rig, errors, seed, infants, 200), range(cohort.ROOMS)))
    patch, sides = (
        rounded(cohort.figures([pair for pairs, _ in rooms for pair in pairs[name]]))
        for name in ("patch", "sides")
    )
    blind = [scores for _, room in rooms for scores in room]
    rest = [error for one in errors for error in one.rest]
    tracking = {
        "valid_share": np.mean([error is not None for error in rest]),
        "offset_deg": np.mean([abs(one.offset) for one in errors]),
        "scatter_deg": np.sqrt(np.mean([abs(error) ** 2 for error in rest if error is not None])),
    }
    return patch | {
        "retest_left_right": sides["retest_counting_no_result"],
        "blind_passed": sum(any(score.verdict == "normal" for score in scores) for scores in blind),
        "blind_given_a_result": sum(any(score.kind != "no_result" for score in scores) for scores in blind),
        "left_right": sides,
        "tracking": rounded(tracking),
    }


def live_infant(rigs, folder, seed, number):
    name, model, months, patched, procedure = LIVE[number]
    infant, rig = draw_infant(seed := 1000 * seed + 500 + number, months), rigs[name]
    if model == "preferential":
        model = folder / f"{name}.json"
    sim = ("--seed", seed, "--infant", months, *(("--patch", patched) if patched else ()))
    with live.infant_at(rig, *sim, model=model, rate_hz=30 if len(rig.cameras) == 1 else 15) as running:
        eye = {None: "both", "left": "right", "right": "left"}[patched]
        done = live.outcome(
            live.start_test(running, months, eye, "--procedure", procedure, "--seconds", LIVE_S)
        )
        again = json.loads(running.run("gazerig", "acuity", "score", "--json", *done.recordings).stdout)
    test, score = done.acuity, done.acuity.score
    found = {"rig": name, "model": test.model, "procedure": test.procedure, "eye": eye, "months": months}
    found |= {
        "kind": score.kind,
        "trials": len(test.trials),
        "same_again": again["score"]["cpd"] == score.cpd,
    }
    figures = {"seconds": test.seconds, "true_cpd": infant.acuity_cpd, "cpd": score.cpd}
    figures |= {"low_cpd": score.low_cpd, "high_cpd": score.high_cpd}
    print(found := found | {key: value and round(value, 1) for key, value in figures.items()}, flush=True)
    return found


def live_infants(rigs, seed, numbers):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(3) as threads:
        for name in {LIVE[number][0] for number in numbers if LIVE[number][1] == "preferential"}:
            examples = paper.examples(adults(rigs[name], seed, range(10), 10))
            files.save(Path(folder, f"{name}.json"), train(rigs[name], examples, "paper", shipped_finder()))
        return list(threads.map(partial(live_infant, rigs, Path(folder), seed), numbers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[3] / "shared/data/eyes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--infants", type=int, default=2000)
    parser.add_argument("--parts", nargs="+", choices=(parts := ("paper", "cohort", "live")), default=parts)
    parser.add_argument("--live", type=int, nargs="+", default=range(len(LIVE)), help="which live infants")
    arguments = parser.parse_args()
    one_thread()
    rigs = {"infant": load_rig(INFANT), "reference": load_rig(REFERENCE)}
    rigs["reference at 84 cm"], found = seated_at(rigs["reference"], 840), {}
    if "paper" in arguments.parts:
        found |= paper_protocol(rigs["infant"], arguments.seed) | {
            "starburst": starburst_on_real_eyes(arguments.data)
        }
        print(found, flush=True)
    if "cohort" in arguments.parts:
        with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=one_thread) as pool:
            print(
                figures := infant_cohort(rigs["reference at 84 cm"], arguments.seed, arguments.infants, pool)
            )
        found |= figures
    if "live" in arguments.parts:
        found["live"] = live_infants(rigs, arguments.seed, arguments.live)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
