"""The pupil detector on real eyes beside its peers, and the eye finder on whole frames.

Each peer runs as installed, and prepared: with the contrast stretch, size and options that suit it best
on these sets. Times are CPU time on one thread, preparation included. No answer counts as a miss.
"""

import argparse
import importlib
import json
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).parents[1]))
from gazerig_inference.features import EyeTracker, detect_eye
from inference.pictures import enlarged, finds, paste, read_set

WITHIN_PX = {"inp_half": 2, "inp_full": 2, "inp_third": 2, "mrgaze": 2, "itu_glints": 2, "mrl_ids": 10}
WITHIN_PX |= {"mrl_lowres": 10, "mrl_closed": None}
PEER_CLAIMS_FROM = 0.66  # A peer's pupil in a shut eye counts only at this confidence; ours always does.
PX_PER_MM = 7.5
ENLARGE = {"inp_full": 0.75, "mrl_ids": 1.9, "mrgaze": 1.5, "itu_glints": 1.5}  # To about that scale.


def ours(picture):
    pupil = detect_eye(picture).pupil
    return pupil and (pupil.x, pupil.y, 1.0)


def cheshm(name, picture, **options):
    found = importlib.import_module(f"cheshm.pupil_detectors.{name}").detect_pupil(picture, **options)
    return found and (
        *(found["ellipse"][0] if "ellipse" in found else found["center"]),
        found.get("confidence", 1),
    )


def pupil_labs(picture, **options):
    found = importlib.import_module("pupil_detectors").Detector2D(options).detect(picture)
    return found["diameter"] > 0 and (*found["ellipse"]["center"], found["confidence"])


def prepared(peer, side_px, blur_px, options, picture):
    ranks = cv2.calcHist([picture], [0], None, [256], [0, 256]).cumsum() / picture.size
    black, white = np.searchsorted(ranks, [0.002, 0.9]).tolist()
    picture = cv2.convertScaleAbs(cv2.subtract(picture, black), alpha=220 / max(white - black, 1))
    factor = side_px / max(picture.shape)
    picture = cv2.resize(
        picture, None, None, factor, factor, cv2.INTER_CUBIC if factor > 1 else cv2.INTER_AREA
    )
    found = peer(cv2.GaussianBlur(picture, (0, 0), blur_px) if blur_px else picture, **options)
    return found and ((found[0] + 0.5) / factor - 0.5, (found[1] + 0.5) / factor - 0.5, found[2])


def detectors():
    labs = {"coarse_detection": False, "pupil_size_min": 5, "intensity_range": 40, "canny_treshold": 300}
    peers = {
        "threshold": (partial(cheshm, "Simple"), 156, 1.0, {"pupil_threshold": 16}),
        "pupil_labs": (pupil_labs, 104, 0, labs),
        "pure": (
            partial(cheshm, "PuRe"),
            104,
            1.0,
            {"min_pupil_diameter_mm": 1.0, "max_pupil_diameter_mm": 10.0},
        ),
        "else": (partial(cheshm, "ElSe"), 104, 0, {"min_area_ratio": 0.002}),
    }
    found = {"gazerig": ours}
    for name, settings in peers.items():
        try:
            settings[0](np.zeros((64, 64), np.uint8))
        except ImportError:
            print(f"{name} is not installed: make bench installs it")
        else:
            found |= {name: partial(prepared, *settings), f"{name}_as_installed": settings[0]}
    return found


def hits(detect, eyes, within_px):
    answers = [detect(eye.picture) for eye in eyes]
    if within_px is None:
        return np.array([bool(found) and found[2] >= PEER_CLAIMS_FROM for found in answers])
    pairs = zip(answers, eyes, strict=True)
    return np.array([bool(a) and np.hypot(*np.subtract(a[:2], eye.pupil)) <= within_px for a, eye in pairs])


def cpu_ms(methods, eyes):
    """Taking turns, and the best of three, so that a busy spell falls on none alone."""
    times = {name: [] for name in methods}
    for _ in range(3):
        for name, detect in methods.items():
            start_s = time.process_time()
            for eye in eyes:
                detect(eye.picture)
            times[name].append(1000 * (time.process_time() - start_s) / len(eyes))
    return {name: round(min(values), 3) for name, values in times.items()}


def whole_frames(sets, faces, rng):
    """Eyes found with no hint, and found again within three frames of being covered and moved."""
    room = rng.normal(12, 1.5, (2048, 2048)).clip(0, 255).astype(np.uint8)
    found, again, search_s, follow_s = [], [], [], []
    for name, factor in ENLARGE.items():
        for index in rng.permutation(len(sets[name]))[:50]:
            picture, pupil = enlarged(sets[name][index], factor)
            tracker, within_px = EyeTracker(PX_PER_MM), max(4, WITHIN_PX[name] * factor)
            for results, frames in ((found, 1), (again, 3)):
                frame, corner = room.copy(), rng.integers(100, 1100, 2)
                corners = [corner, corner + np.array([470, rng.integers(-80, 80)])]
                for one in corners:
                    paste(frame, picture, *one)
                start_s = time.process_time()
                eyes = [tracker.track(frame) for _ in range(frames)][-1]
                middle_s = time.process_time()
                results += [finds(eyes, pupil + one, within_px) for one in corners]
                if results is found and all(found[-2:]):
                    followed = [tracker.track(frame) for _ in range(22)]
                    search_s.append(middle_s - start_s)
                    follow_s.append((time.process_time() - middle_s) / sum(map(len, followed)))
                for _ in range(rng.integers(1, 8)):
                    tracker.track(room)
    in_faces = []
    for one, other in zip(faces[::2], faces[1::2], strict=True):
        factor = 63 * PX_PER_MM / np.hypot(*np.subtract(one.pupil, other.pupil))
        frame = room.copy()
        paste(frame, enlarged(one, factor)[0][:2048, :2048], 0, 0)
        eyes = EyeTracker(PX_PER_MM).track(frame)
        in_faces += [finds(eyes, enlarged(eye, factor)[1], 4 * factor) for eye in (one, other)]
    figures = {"faces_found": in_faces, "pasted_found": found, "pasted_found_again": again}
    figures |= {"search_ms": np.multiply(search_s, 1000), "followed_eye_ms": np.multiply(follow_s, 1000)}
    return {key: round(float(np.mean(values)), 3) for key, values in figures.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[3] / "shared/data/eyes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if missing := [name for name in (*WITHIN_PX, "faces_neepu") if not (arguments.data / name).is_dir()]:
        parser.error(f"{arguments.data} lacks {', '.join(missing)}. Name the folder that holds the sets.")
    cv2.setNumThreads(1)
    threadpool_limits(1)
    EyeTracker(PX_PER_MM).warm_up()
    sets, methods = {name: read_set(arguments.data / name) for name in WITHIN_PX}, detectors()
    times_ms, shares, worst = cpu_ms(methods, sets["inp_half"]), {}, {}
    print(f"{'% within, or claimed':24}", *(f"{name:>11}" for name in sets), f"{'inp_half ms':>12}")
    for method, detect in methods.items():
        found = {name: hits(detect, eyes, WITHIN_PX[name]) for name, eyes in sets.items()}
        shares[method] = {name: round(float(one.mean()), 4) for name, one in found.items()}
        print(
            f"{method:24}",
            *(f"{100 * s:11.1f}" for s in shares[method].values()),
            f"{times_ms[method]:12.3f}",
        )
        for name in ("inp_half", "inp_full") if detect is ours else ():
            people = np.array([eye.subject for eye in sets[name]])
            worst[name] = min(round(float(found[name][people == one].mean()), 4) for one in set(people))
    own, own_ms = shares.pop("gazerig"), times_ms.pop("gazerig")
    # A peer that gives up on most pictures is quick for the wrong reason, so it has a ratio of its own.
    working_ms = [ms for name, ms in times_ms.items() if shares[name]["inp_half"] >= 0.5]
    ratios = {
        key: round(min(values) / own_ms, 2) if values else None
        for key, values in (("speed_ratio", working_ms), ("speed_ratio_any_peer", times_ms.values()))
    }
    frames = whole_frames(
        sets, read_set(arguments.data / "faces_neepu"), np.random.default_rng(arguments.seed)
    )
    print(json.dumps({**own, "worst_person": worst, "cpu_ms": own_ms, **ratios, **frames, "peers": shares}))


if __name__ == "__main__":
    main()
