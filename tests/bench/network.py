"""The speed of gaze networks, one bundle at a time and on one thread, as the inference process runs them.

The baseline is PyTorch eager on the paper's full network, on one thread or all, whichever is quicker. The
networks are trained here only briefly, since weights do not change speed; `--paper` and `--ours` take trained
files instead. The whole way from a bundle's frames to gaze is timed too, on a stretch rendered at 90 Hz.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1]))

import cv2
import numpy as np
import torch

from gazerig.synthetic import record, volunteers
from gazerig_deploy.rigs import REFERENCE
from gazerig_inference.network.batches import batches
from gazerig_inference.network.building import build
from gazerig_inference.network.card import Preprocessing
from gazerig_inference.network.dataset import TEST
from gazerig_inference.network.export import to_onnx
from gazerig_inference.network.paper import PaperNetwork
from gazerig_inference.network.recipe import Recipe
from gazerig_inference.network.runtime import Network
from gazerig_inference.network.training import train
from gazerig_inference.tracker import Tracker
from gazerig_protocol.rigfile import load_rig
from inference.sitting import Sitting, anywhere, measured

ROUNDS, STRETCH_TARGETS = 8, 4


def networks_ms(dataset, paper, ours):
    """Medians. The contenders take turns, so that the host's load falls on them alike."""
    eager, names = PaperNetwork(dataset.rig, head=True).eval(), {*paper.wanted, *ours.wanted}
    bundles = list(batches(dataset, dataset.choose(dataset.names, TEST), names, dataset.names, 1))

    def in_pytorch(inputs):
        return eager(*(torch.from_numpy(inputs[name]) for name in eager.inputs))

    contenders = {
        "pytorch": in_pytorch,
        "pytorch_all_cores": in_pytorch,
        "paper_float32": Network(to_onnx(eager, paper.card, bundles[0])).run,
        "paper": paper.run,
        "ours": ours.run,
    }
    times_s = {name: [] for name in contenders}
    with torch.inference_mode():
        for _ in range(ROUNDS):
            for name, run in contenders.items():
                torch.set_num_threads(len(os.sched_getaffinity(0)) if name == "pytorch_all_cores" else 1)
                for inputs in bundles:
                    start_s = time.perf_counter()
                    run(inputs)
                    times_s[name].append(time.perf_counter() - start_s)
    return {name: round(1e3 * statistics.median(each), 3) for name, each in times_s.items()}


def whole_way_ms(rig, seed, files):
    sitting, trackers = (
        Sitting(rig, seed, zeroed=True),
        {name: Tracker(rig, str(at)) for name, at in files.items()},
    )
    times_s = {name: [] for name in files}
    for target in anywhere(rig, np.random.default_rng(seed), STRETCH_TARGETS):
        sitting.show(target)
        for _ in range(100):
            sitting.wait(1 / 90)
            header, _ = sitting.film()
            for name, tracker in trackers.items():
                start_s = time.perf_counter()
                tracker.events(tracker.process(header, sitting.frames))
                times_s[name].append(1e3 * (time.perf_counter() - start_s))
    return {
        name: {"mean": round(np.mean(each), 2), "p99": round(np.percentile(each, 99), 2)}
        for name, each in times_s.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--paper", type=Path, help="a `head` model of the reference rig")
    parser.add_argument("--ours", type=Path)
    args = parser.parse_args()
    rig = measured(load_rig(REFERENCE))
    with tempfile.TemporaryDirectory(prefix="gazerig-bench-") as name:
        folder, files = Path(name), {"paper": args.paper, "ours": args.ours}
        (volunteer,) = volunteers(rig, folder / "recordings", args.seed, range(1), 400)
        dataset = build(record(volunteer), folder / "dataset", Preprocessing())
        for role, recipe in (("paper", Recipe("head", epochs=12)), ("ours", Recipe())):
            if not files[role]:
                files[role] = folder / f"{role}.onnx"
                train(dataset, recipe, files[role])
        cv2.setNumThreads(1)
        paper, ours = (Network.load(files[role]) for role in ("paper", "ours"))
        each_ms, whole_ms = networks_ms(dataset, paper, ours), whole_way_ms(rig, args.seed, files)
    baseline_ms = min(each_ms["pytorch"], each_ms["pytorch_all_cores"])
    figures = {
        "speed_ratio": round(baseline_ms / each_ms["paper"], 2),
        "int8": paper.card.int8,
        "speed_ratio_float32": round(baseline_ms / each_ms["paper_float32"], 2),
        "ours_speed_ratio": round(baseline_ms / each_ms["ours"], 1),
        "network_ms": each_ms,
        "frames_to_gaze_ms": whole_ms,
        "keeps_up_with_90_hz": all(ms["mean"] < 1000 / 90 for ms in whole_ms.values()),
        "simulated": True,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
