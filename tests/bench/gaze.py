"""Gaze accuracy, precision, yield and speed, from rendered pixels of simulated adults.

Each person glances about, does a one-point and a full calibration, and then looks at random targets on every
screen while the screens' brightness, and so the pupils, change. Three trackers watch: uncalibrated, with one
point, and with all. Yield, precision and speed come from a further stretch filmed at the rig's full rate,
saccades, head turns and blinks included.
"""

import argparse
import json
import math
import os
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1]))

import cv2
import numpy as np

from gazerig_deploy.rigs import REFERENCE
from gazerig_inference.follower import warm_up
from gazerig_inference.tracker import Tracker
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rigfile import load_rig
from inference.sitting import Sitting, anywhere, grid, measured

DARK, GREY, BRIGHT = 0.08, 0.5, 0.92  # Pupils 1 mm wider than usual, usual, and 1 mm narrower.
GLANCES, TARGETS, STRETCH_TARGETS = 9, 36, 3
IN_ORBIT_DEG = 45  # An eye turned farther, waiting for the head, has its pupil in the lids' corner.
LENS_DISTORTION = (-0.12, 0.15, 0.0005, -0.0003, 0.0)


def with_cameras(rig, flip):
    """Lenses that distort, as real ones do; with `flip`, cameras as far below the screens as above."""
    cameras = []
    for camera in rig.cameras:
        x, y, z = camera.position_mm
        lens = camera.lens.model_copy(update={"distortion": LENS_DISTORTION})
        cameras.append(camera.model_copy(update={"lens": lens, "position_mm": (x, -y if flip else y, z)}))
    return rig.model_copy(update={"cameras": tuple(cameras)})


class PupilLabs:
    """Its 2D detector on six eyes that are cut out, reduced and stretched for it, none of which is timed."""

    def __init__(self):
        from pupil_detectors import Detector2D

        options = {
            "coarse_detection": False,
            "pupil_size_min": 5,
            "intensity_range": 40,
            "canny_treshold": 300,
        }
        self.detectors = [Detector2D(options) for _ in range(6)]
        self.reduced_s, self.native_s = [], []
        self.native = [Detector2D() for _ in range(6)]

    def time(self, sitting, truth):
        crops = []
        for camera in sitting.scene.true_rig.cameras:
            for eye in (truth.left, truth.right):
                x, y, z = camera.intrinsics @ (
                    np.subtract(eye.origin_mm, camera.position_mm) @ camera.rotation
                )
                size = tuple(round(mm * camera.intrinsics[0, 0] / z) for mm in (30, 20))
                crops.append(cv2.getRectSubPix(sitting.frames[camera.name], size, (x / z, y / z)))
        reduced = [
            cv2.normalize(
                cv2.resize(crop, (104, 70), interpolation=cv2.INTER_AREA), None, 0, 255, cv2.NORM_MINMAX
            )
            for crop in crops
        ]
        for detectors, eyes, times in (
            (self.detectors, reduced, self.reduced_s),
            (self.native, crops, self.native_s),
        ):
            start = time.process_time()
            for detector, eye in zip(detectors, eyes, strict=False):
                detector.detect(eye)
            times.append(time.process_time() - start)


def sit(rig, true_rig, model, seed, glasses):
    cv2.setNumThreads(1)
    warm_up()
    rng = np.random.default_rng(seed)
    sitting = Sitting(rig, seed, glasses=glasses, true_rig=true_rig)
    trackers = _, one_point, full = [Tracker(rig, model) for _ in range(3)]
    for target in anywhere(rig, rng, GLANCES):
        sitting.look(target, trackers, samples=5)
    middle = rig.screens[len(rig.screens) // 2]
    look, _ = sitting.look(
        ScreenPoint(middle.name, middle.size_px[0] / 2, middle.size_px[1] / 2), trackers, samples=7
    )
    refused = [not one_point.calibrate([look]).accepted]
    looks = []
    for background in (DARK, BRIGHT):
        sitting.show(None, background)
        sitting.wait(2)
        looks += [sitting.look(target, [full], background)[0] for target in grid(rig)]
    refused.append(not full.calibrate(looks).accepted)

    errors, hits = [], []
    for number, target in enumerate(anywhere(rig, rng, TARGETS)):
        _, seen = sitting.look(
            target, trackers, (DARK, GREY, BRIGHT)[number // 4 % 3], samples=3, settle_s=1.5
        )
        for truth, gazes in seen:
            errors += [
                (k, target.screen, sitting.error_deg(g, truth)) for k, g in enumerate(gazes) if g.valid
            ]
        misses = [
            (point.x_px - truth.point.x_px, point.y_px - truth.point.y_px)
            for truth, gazes in seen
            if (point := gazes[2].point) and truth.point and point.screen == truth.point.screen
        ]
        hits.append((target.screen, bool(misses) and math.hypot(*np.mean(misses, 0)) <= 30))
    return {"glasses": glasses, "errors": errors, "hits": hits, "refused": refused} | stretch(
        sitting, full, rng
    )


def stretch(sitting, tracker, rng):
    try:
        peer = PupilLabs()
    except ImportError:
        peer = None
    rate_hz, reasons, steps, errors, ours_s, last = (
        sitting.rig.acquisition.rate_hz,
        Counter(),
        [],
        [],
        [],
        None,
    )
    in_orbit = []
    for target in anywhere(sitting.rig, rng, STRETCH_TARGETS):
        sitting.show(target)
        for _ in range(round(1.1 * rate_hz)):
            sitting.wait(1 / rate_hz)
            header, truth = sitting.film()
            start = time.process_time()
            gaze = tracker.process(header, sitting.frames)
            tracker.events(gaze)
            ours_s.append(time.process_time() - start)
            if peer and header.pulse % 10 == 0:
                peer.time(sitting, truth)
            if truth.eyes_open:
                reasons[gaze.reason or "valid"] += 1
                ahead = -sitting.scene.at(sitting.t_ns).head_rotation[:, 2]
                if angle_deg(ahead, np.array(truth.direction)) < IN_ORBIT_DEG:
                    in_orbit.append(gaze.valid)
            if gaze.valid:
                errors.append(sitting.error_deg(gaze, truth))
            steady = np.array(gaze.direction) if gaze.valid and truth.fixating and truth.eyes_open else None
            if steady is not None and last is not None:
                steps.append(angle_deg(steady, last))
            last = steady
    return {
        "reasons": reasons,
        "in_orbit": in_orbit,
        "wild": np.mean(np.greater(errors or [0], 3)),
        "precision": math.sqrt(np.mean(np.square(steps))) if steps else math.inf,
        "ours_ms": 1e3 * np.mean(ours_s),
        "peer_ms": (1e3 * np.mean(peer.reduced_s), 1e3 * np.mean(peer.native_s)) if peer else None,
    }


def summarise(people):
    bare = [person for person in people if not person["glasses"]]

    def mean(values):
        return round(statistics.fmean(values), 3) if values else None

    def error(group, tracker, screen=None):
        each = [[e for k, s, e in p["errors"] if k == tracker and screen in (None, s)] for p in group]
        return mean([np.mean(errors) for errors in each if errors])

    def within(group, screen=None):
        return mean([hit for p in group for s, hit in p["hits"] if screen in (None, s)])

    reasons = sum((person["reasons"] for person in people), Counter())
    figures = {"people": len(people), "with_glasses": len(people) - len(bare)}
    for suffix, group in (("", bare), ("_all", people)):
        figures |= {f"error_deg_{name}{suffix}": error(group, k) for k, name in enumerate(("0", "1", "full"))}
        figures[f"within_30px{suffix}"] = within(group)
    figures |= {
        "precision_deg": round(statistics.median(person["precision"] for person in people), 3),
        "valid_share": round(reasons.pop("valid", 0) / sum(p["reasons"].total() for p in people), 3),
        "valid_share_in_orbit": mean([valid for person in people for valid in person["in_orbit"]]),
        "invalid": dict(reasons),
        "valid_but_over_3_deg": round(statistics.fmean(person["wild"] for person in people), 4),
        "refused_1": sum(person["refused"][0] for person in people),
        "refused_full": sum(person["refused"][1] for person in people),
        "cpu_ms": mean([person["ours_ms"] for person in people]),
        "screens": {
            screen: {"error_deg_full": error(bare, 2, screen), "within_30px": within(bare, screen)}
            for screen in sorted({screen for screen, _ in people[0]["hits"]})
        },
    }
    if people[0]["peer_ms"]:
        for k, suffix in enumerate(("", "_unreduced")):
            figures[f"peer_cpu_ms{suffix}"] = peer_ms = mean([person["peer_ms"][k] for person in people])
            figures[f"speed_ratio{suffix}"] = round(peer_ms / figures["cpu_ms"], 2)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--people", type=int, default=30, help="every sixth wears glasses")
    parser.add_argument("--below", type=int, default=12, help="people seen again with the cameras below")
    parser.add_argument("--model", default="geometric")
    parser.add_argument("--rig", type=Path, help="estimate with this rig file instead of the reference rig")
    parser.add_argument("--true-rig", type=Path, help="render exactly this rig")
    parser.add_argument("--workers", type=int, default=min(len(os.sched_getaffinity(0)), 8))
    args = parser.parse_args()
    rig = load_rig(args.rig or REFERENCE)
    rig = rig if args.true_rig else measured(rig)
    true_rig = args.true_rig and load_rig(args.true_rig)
    runs = {"above": (rig if args.rig else with_cameras(rig, flip=False), args.people)}
    if args.below and not args.rig and not args.true_rig:
        runs["below"] = (with_cameras(rig, flip=True), min(args.below, args.people))
    results = {}
    with ProcessPoolExecutor(args.workers, get_context("spawn")) as pool:
        for name, (layout, count) in runs.items():
            jobs = [
                pool.submit(sit, layout, true_rig, args.model, 1000 * args.seed + n, n % 6 == 5)
                for n in range(count)
            ]
            for number, job in enumerate(jobs):
                figures = summarise([job.result()])
                errors = " / ".join(str(figures[f"error_deg_{key}_all"]) for key in ("0", "1", "full"))
                who = f"{name} {number:2}{' glasses' if figures['with_glasses'] else '':8}"
                yields = f"valid {figures['valid_share']} {figures['invalid']}"
                print(
                    f"{who} errors {errors} deg, precision {figures['precision_deg']}, {yields}", flush=True
                )
            results[name] = summarise([job.result() for job in jobs])
    print(json.dumps({**results.pop("above"), **results, "simulated": True}))


if __name__ == "__main__":
    main()
