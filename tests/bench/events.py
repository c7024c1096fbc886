"""The online event detector against human coders, at their rates and at ours.

Recordings are thinned to 90, 60 and 30 Hz by taking the nearest sample. Whatever the rate, events are
scored on every sample of the original, by Cohen's kappa and by F1 over events that overlap by half.
Beside us stand the coders among themselves, and a plain 30 deg/s velocity threshold (I-VT).
"""

import argparse
import csv
import itertools
import json
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gazerig_inference.events import EventDetector

RATES_HZ = (None, 90, 60, 30)
KINDS = {"fixation": 1, "saccade": 2, "blink": 5}
# The wobble after a saccade (3) counts as part of it, and pursuit (4) as fixation: we name neither.
LUND_CODES = np.array([0, 1, 2, 2, 1, 5, 0])


class Trial(NamedTuple):
    t_ms: np.ndarray
    directions: np.ndarray  # NaN where the eye was lost.
    coders: dict


def directions(x_px, y_px, size_px, size_mm, distance_mm):
    on_screen_mm = (np.column_stack([x_px, y_px]) / size_px - 0.5) * size_mm
    rays = np.column_stack([on_screen_mm, np.full(len(x_px), -distance_mm)])
    return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def read_lund(folder):
    for path in sorted(folder.glob("*.csv")):
        t_ms, x, y, *labels = np.genfromtxt(path, delimiter=",", skip_header=1).T
        x[(x == 0) & (y == 0)] = np.nan
        coders = {name: LUND_CODES[codes.astype(int)] for name, codes in enumerate(labels)}
        yield Trial(t_ms, directions(x, y, (1024, 768), (380, 300), 670), coders)


def read_hooge(folder, group):
    fixations = defaultdict(list)
    with (folder / "fixations.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        fixations[row["trial"], row["coder"]].append(
            (1, float(row["fix_start_ms"]), float(row["fix_end_ms"]))
        )
    names = sorted({row["coder"] for row in rows})
    for path in sorted(folder.glob(f"{group}_*.tsv")):
        t_ms, x, y, _ = np.genfromtxt(path, delimiter="\t", skip_header=1).T
        coders = {name: paint(t_ms, fixations[path.stem, name]) for name in names}
        yield Trial(t_ms, directions(x, y, (1920, 1080), (509, 286), 650), coders)


def paint(t_ms, spans):
    labels = np.zeros(len(t_ms), int)
    for code, start_ms, end_ms in spans:
        labels[np.searchsorted(t_ms, start_ms - 0.01) : np.searchsorted(t_ms, end_ms + 0.01)] = code
    return labels


def thin(trial, rate_hz, rng):
    if rate_hz is None:
        return trial.t_ms, trial.directions
    times_ms = np.arange(trial.t_ms[0] + rng.uniform(0, 1000 / rate_hz), trial.t_ms[-1], 1000 / rate_hz)
    nearest = np.rint(np.interp(times_ms, trial.t_ms, np.arange(len(trial.t_ms)))).astype(int)
    return times_ms, trial.directions[nearest]


def ours(t_ms, rays):
    detector, events = EventDetector(), []
    for at_ms, ray, lost in zip(t_ms.tolist(), rays.tolist(), np.isnan(rays).any(1).tolist(), strict=True):
        events += detector.push(round(at_ms * 1e6), None if lost else ray, eyes_closed=lost)
    ended = [event for event in events + detector.finish() if event.end_ns is not None]
    return [(KINDS[event.kind], event.start_ns / 1e6, event.end_ns / 1e6) for event in ended]


def velocity_threshold(t_ms, rays):
    """Offline I-VT, with speed taken over about 20 ms and fixations under 60 ms dropped."""
    lag = max(round(20 / np.median(np.diff(t_ms))), 1)
    speed = np.degrees(np.linalg.norm(rays[lag:] - rays[:-lag], axis=1)) / (t_ms[lag:] - t_ms[:-lag]) * 1000
    middle_ms = (t_ms[lag:] + t_ms[:-lag]) / 2
    bounds_ms = np.concatenate([t_ms[:1], (middle_ms[1:] + middle_ms[:-1]) / 2, t_ms[-1:]])
    codes = np.select([speed < 30, speed >= 30], [1, 2], 5)
    spans = [(code, bounds_ms[i], bounds_ms[j]) for code in KINDS.values() for i, j in runs(codes == code)]
    return [(code, start, end) for code, start, end in spans if code != 1 or end - start >= 60]


def runs(mask):
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def kappa(one, other):
    chance = one.mean() * other.mean() + (1 - one.mean()) * (1 - other.mean())
    return (np.mean(one == other) - chance) / (1 - chance)


def event_f1(one, other):
    a, b = runs(one)[:, None], runs(other)[None]
    shared = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    either = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    return 2 * np.sum(shared > either / 2) / (a.shape[0] + b.shape[1])


def agreement(pairs, code):
    scores = [(kappa(a == code, b == code), event_f1(a == code, b == code)) for a, b in pairs]
    return np.mean(scores, axis=0).round(3).tolist()


def joined(labels):
    return np.concatenate([np.append(one, 0) for one in labels])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path(__file__).parents[3] / "shared/data/eyes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not (arguments.data / "series_lund2013").is_dir():
        parser.error(f"{arguments.data} holds no series_lund2013. Name the folder that does.")
    rng, hooge = np.random.default_rng(arguments.seed), arguments.data / "series_hooge2018"
    sets = {
        "lund": (list(read_lund(arguments.data / "series_lund2013")), list(KINDS)),
        "hooge_adult": (list(read_hooge(hooge, "adult")), ["fixation"]),
        "hooge_infant": (list(read_hooge(hooge, "infant")), ["fixation"]),
    }
    results, cpu_s, samples = {}, 0.0, 0
    print(
        f"{'kappa / event F1':26}{'coders':>13}",
        *(f"{rate or 'full'!s:>9} Hz: ours, I-VT   " for rate in RATES_HZ),
    )
    for name, (trials, kinds) in sets.items():
        coders = [joined(trial.coders[coder] for trial in trials) for coder in trials[0].coders]
        found = {}
        for rate_hz in RATES_HZ:
            thinned = [thin(trial, rate_hz, rng) for trial in trials]
            for key, method in (("ours", ours), ("ivt", velocity_threshold)):
                start_s = time.process_time()
                spans = [method(*one) for one in thinned]
                if method is ours:
                    cpu_s += time.process_time() - start_s
                    samples += sum(len(t_ms) for t_ms, _ in thinned)
                labels = joined(paint(trial.t_ms, one) for trial, one in zip(trials, spans, strict=True))
                found[f"{key}_{rate_hz or 'full'}"] = [(labels, coder) for coder in coders]
        for kind in kinds:
            pairs = {"coders": itertools.combinations(coders, 2), **found}
            row = results[f"{name}_{kind}"] = {key: agreement(p, KINDS[kind]) for key, p in pairs.items()}
            print(f"{name + ' ' + kind:26}", *(f"{k:6.2f} /{f1:5.2f}" for k, f1 in row.values()))
    print(json.dumps({"kappa_and_f1": results, "us_per_sample": round(1e6 * cpu_s / samples, 1)}))


if __name__ == "__main__":
    main()
