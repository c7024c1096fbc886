"""200 faults against real processes: the simulator, the daemon and two clients, at 60 Hz with tiny frames.

Each frame bears the true time of its exposure, so a wrong match is seen in the pixels. `collateral` counts
faults that cost a healthy camera a frame, and `unannounced` outages that were no event on the bus.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from support.chaos import FAULTS, Chaos
from support.rigs import live_rig, tiny_rig

WEIGHTS = {"sdk_hang": 0.4, "stubborn": 0.3}  # The slowest to recover from, so that a run fits ten minutes.


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=200)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    plan = [(fault, device, *rest) for fault, devices, *rest in FAULTS for device in devices]
    while len(plan) < options.faults:
        ((fault, devices, *rest),) = rng.choices(FAULTS, [WEIGHTS.get(fault[0], 1) for fault in FAULTS])
        plan.append((fault, rng.choice(devices), *rest))
    plan = rng.sample(plan, options.faults)
    recoveries_s, tally = defaultdict(list), Counter()
    with tempfile.TemporaryDirectory(prefix="gazerig-bench-") as name:
        os.environ[ENVIRONMENT_VARIABLE] = name
        arguments = (
            "--config",
            tiny_rig(Path(name), rate_hz=60),
            "--loop",
            120,
            "--seed",
            options.seed,
            "--watermark",
        )
        with live_rig(Runtime(Path(name)), *arguments, stderr=subprocess.DEVNULL) as rig, Chaos(rig) as chaos:
            for number, (fault, device, seconds, announced) in enumerate(plan, 1):
                recovery_s, complaints = chaos.strike(fault, device, seconds, announced)
                tally.update(complaints + ["unrecovered"] * (recovery_s is None))
                if recovery_s is not None:
                    recoveries_s[f"{device.partition(':')[0]} {fault}"].append(recovery_s)
                if complaints or recovery_s is None or number % 20 == 0:
                    print(
                        f"fault {number}: {device} {fault}, recovery {recovery_s} s", *complaints, flush=True
                    )
    for kind, times_s in sorted(recoveries_s.items()):
        print(f"{kind:<24}{len(times_s):>4}: median {np.median(times_s):4.1f} s, worst {max(times_s):4.1f} s")
    times_s = np.concatenate(list(recoveries_s.values()))
    figures = {
        "faults": len(plan),
        "unrecovered": tally["unrecovered"],
        "mismatched": chaos.mismatched,
        "frames_checked": chaos.frames,
        "pulses_skipped": chaos.skipped,
        "collateral": tally["collateral"],
        "unannounced": tally["unannounced"],
        "recovery_p50_s": round(np.median(times_s), 2),
        "recovery_max_s": round(times_s.max(), 2),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
