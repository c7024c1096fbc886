"""How soon gaze reaches a user's script, with daemon, geometric inference, recorder and console all running.

Latency runs from a bundle's last frame out of the SDK to its gaze in the script. A pulse that got no sample,
or whose frames inference skipped, counts as late by the length of the whole run. A second script is a
gaze-contingent loop at 60 Hz, with a timer in the place of the screen's refresh, so a panel's own lag is not
in its figures. The simulator shares the machine, and the cameras' readout times are its own.
"""

import argparse
import json
import sys
import time
from bisect import bisect_left
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import gazerig
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.truth import Truth
from support.full_load import RATE_HZ, SKIPPED, cpu_s, full_load

PERIOD_MS = 1000 / RATE_HZ
REFRESH_NS = round(1e9 / 60)
DRAWING_NS = 3_000_000  # What a script that reads gaze as late as it can leaves itself.
SETTLE_S = 4


def take_every_sample(pipe, end_ns):
    samples = {}
    with gazerig.connect() as rig:
        for gaze in rig.samples():
            samples[gaze.pulse] = time.monotonic_ns(), gaze.sent_ns, gaze.reason
            if gaze.t_ns > end_ns:
                break
    pipe.send(samples)


def draw_at_the_gaze(pipe, start_ns, end_ns):
    """The age of the gaze at each flip, if it was read just after the last flip or just before this one."""
    ages_ms = {"flip": [], "late_read_flip": []}
    with gazerig.connect() as rig:
        for flip_ns in range(start_ns, end_ns, REFRESH_NS):
            for name, lead_ns in (("flip", REFRESH_NS), ("late_read_flip", DRAWING_NS)):
                sleep_until(flip_ns - lead_ns)
                gaze = rig.latest_gaze()
                missed = max(0, -((flip_ns - time.monotonic_ns()) // REFRESH_NS))
                age_ns = flip_ns + missed * REFRESH_NS - gaze.t_ns if gaze else end_ns - start_ns
                ages_ms[name].append(age_ns / 1e6)
    pipe.send(ages_ms)


def sleep_until(t_ns):
    time.sleep(max(0, t_ns - time.monotonic_ns()) / 1e9)


def score(recording, samples, start_ns, end_ns):
    """Each stage's times in ms, and how the open-eyed pulses fared."""
    bundles = {bundle.pulse: bundle for bundle in recording.messages(Bundle, start_ns, end_ns)}
    truths = list(recording.messages(Truth))
    times_ns = [truth.t_ns for truth in truths]
    stages = {
        name: [] for name in ("camera", "daemon", "inference", "delivery", "latency", "exposure_to_script")
    }
    reasons = Counter()
    for pulse in range(min(bundles), max(bundles) + 1):
        bundle = bundles.get(pulse)
        in_hand_ns, sent_ns, reason = samples.get(pulse, (0, 0, "missing")) if bundle else (0, 0, "missing")
        if not bundle or truths[bisect_left(times_ns, bundle.t_ns - 2_000_000)].eyes_open:
            reasons[reason] += 1
        if reason in ("missing", *SKIPPED):
            stages["latency"].append(end_ns - start_ns)
            stages["exposure_to_script"].append(end_ns - start_ns)
            continue
        out_of_sdk_ns = max(frame.arrival_ns for frame in bundle.frames.values())
        steps_ns = np.diff([bundle.t_ns, out_of_sdk_ns, bundle.sent_ns, sent_ns, in_hand_ns])
        for name, taken_ns in zip(stages, [*steps_ns, steps_ns[1:].sum(), steps_ns.sum()], strict=True):
            stages[name].append(taken_ns)
    return {name: np.array(taken_ns) / 1e6 for name, taken_ns in stages.items()}, reasons


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--browser", action="store_true", help="draw the page too, in Chromium with no GPU")
    options = parser.parse_args()
    with full_load(options.seed, "inference", "recorder", browser=options.browser) as load:
        folder = load.start_recording()
        start_ns = time.monotonic_ns() + SETTLE_S * 10**9
        end_ns = start_ns + round(options.seconds * 1e9)
        sampler = load.script("script", take_every_sample, end_ns + 10**9)
        drawer = load.script("display loop", draw_at_the_gaze, start_ns, end_ns)
        sleep_until(start_ns)
        before_s, previews, lost = load.totals(cpu_s), load.previews, sum(load.rig.health().lost.values())
        sleep_until(end_ns - 10**8)
        cores = {name: (used - before_s[name]) / options.seconds for name, used in load.totals(cpu_s).items()}
        previews, lost = load.previews - previews, sum(load.rig.health().lost.values()) - lost
        samples, ages_ms = sampler.recv(), drawer.recv()
        saved = load.stop_recording()
        stages_ms, reasons = score(gazerig.open(folder), samples, start_ns, end_ns)
    stages_ms |= {f"exposure_to_{name}": ages for name, ages in ages_ms.items()}
    spreads = {name: np.percentile(times, (50, 99), method="higher") for name, times in stages_ms.items()}
    print(f"{'stage':<28}{'median':>10}{'99%':>10}  (ms)")
    for name, (p50_ms, p99_ms) in spreads.items():
        print(f"{name:<28}{p50_ms:10.2f}{p99_ms:10.2f}")
    print("cores used:", ", ".join(f"{name} {share:.2f}" for name, share in cores.items()))
    print("open-eyed pulses:", ", ".join(f"{count} {why or 'valid'}" for why, count in reasons.most_common()))
    figures = {
        "gaze_share": reasons[None] / reasons.total(),
        "latency_p50_periods": spreads["latency"][0] / PERIOD_MS,
        "latency_p99_periods": spreads["latency"][1] / PERIOD_MS,
        **{
            f"{name}_p{p}_ms": ms
            for name, pair in spreads.items()
            for p, ms in zip((50, 99), pair, strict=True)
        },
        "bundles": len(stages_ms["latency"]),
        "frames_lost": lost,
        "recorder_lost": saved.lost,
        "console_cores": cores["console"],
        **({} if options.browser else {"preview_hz": previews / options.seconds}),
    }
    print(
        json.dumps({key: round(value, 4) for key, value in figures.items()} | {"calibrated": load.calibrated})
    )


if __name__ == "__main__":
    main()
