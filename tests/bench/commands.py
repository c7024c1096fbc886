"""How long users wait: start-up, the live API, and every offline command on an input and on ten times that.

Commands run as processes, so their times include Python's start and the imports. The files are in the page
cache. `growth` is the large input's time over the small one's, and must not pass ten by much.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

import gazerig
from bridges.scripted import three_free_ports
from gazerig.processes import launched
from gazerig_bridges.keys import Keys
from gazerig_inference.catalogue import warm_up
from gazerig_inference.tracker import Tracker
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from gazerig_sim.scene import Scene
from support import studies
from support.full_load import cpu_s
from support.labs import start_services
from support.rigs import live_rig

BIN = Path(sys.executable).parent
FILM_BUNDLES, SESSION_BUNDLES, CAPTURES = 27, 10_800, 120  # The small inputs: 0.3 s, 2 minutes, 2 people.
PARTS = ("start", "simulator", "live_rendering", "live", "film", "session", "network")


def seconds(work, repeats=1):
    """The median."""
    times_s = []
    for _ in range(repeats):
        began_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - began_s)
    return statistics.median(times_s)


def run(program, *arguments, repeats=1):
    def once():
        done = subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.args} failed: {done.stderr}")

    return seconds(once, repeats)


def start(folder, seed):
    return {
        "bare_python_s": run("python", "-c", "pass", repeats=9),
        "import_gazerig_s": run("python", "-c", "import gazerig", repeats=9),
        "gazerig_help_s": run("gazerig", "--help", repeats=9),
        "gazerigd_help_s": run("gazerigd", "--help", repeats=9),
    }


def simulator(folder, seed):
    """Rendering on one core, and the tracker's way back to eyes that a dark bundle hid."""
    scene, tracker, render_s, search_s, waits = Scene(studies.RIG, seed), Tracker(studies.RIG), [], [], []
    for pulse in range(400):
        began_s = time.thread_time()
        header, frames = studies.rendered(scene, pulse)
        render_s.append(time.thread_time() - began_s)
        if pulse % 40 in range(20, 30):
            frames, lost = {name: np.zeros_like(frame) for name, frame in frames.items()}, pulse
        began_s = time.thread_time()
        gaze = tracker.process(header, frames)
        if pulse % 40 == 30:
            search_s.append(time.thread_time() - began_s)
        if pulse >= 30 + 40 * len(waits) and gaze.valid:
            waits.append(pulse - lost)
    return {
        "render_bundle_ms": 1e3 * statistics.median(render_s),
        "render_hz": 1 / statistics.fmean(render_s[1:]),
        "lost_eyes_bundles": statistics.median(waits),
        "lost_eyes_ms": 1e3 * statistics.median(search_s),
    }


def live_rendering(folder, seed):
    """The whole simulator, devices included, kept to one core at 60 Hz."""
    with live_rig(Runtime(folder), "--rate", 60, "--seed", seed, daemon=False) as lab:
        process = psutil.Process(lab.sim.pid)
        for thread in process.threads():
            os.sched_setaffinity(thread.id, {min(os.sched_getaffinity(0))})
        lab.start_daemon()
        time.sleep(2)
        before, before_s = lab.health(), cpu_s(process)
        time.sleep(20)
        after, after_s = lab.health(), cpu_s(process)
    lost = sum(after.lost.values()) - sum(before.lost.values())
    return {"live_60_hz_lost": lost, "live_60_hz_cores": (after_s - before_s) / 20}


def live(folder, seed):
    runtime, figures = Runtime(folder), {}
    arguments = "--rate", 90, "--loop", 90, "--seed", seed
    with pytest.MonkeyPatch.context() as patch, live_rig(runtime, *arguments, daemon=False) as lab:
        patch.setenv(ENVIRONMENT_VARIABLE, str(folder))
        figures["daemon_to_frames_s"] = seconds(lab.start_daemon)
        with gazerig.connect() as rig:
            samples = rig.samples()
            figures["infer_to_gaze_s"] = seconds(
                lambda: start_services(lab, "inference") and next(gaze for gaze in samples if gaze.valid)
            )
            start_services(lab, "recorder")
            figures |= api_calls(rig) | remote_frames(lab, rig)
        first_sample = "import gazerig; next(gazerig.connect().samples())"
        figures["script_to_gaze_s"] = run("python", "-c", first_sample, repeats=5)
        figures["control_mark_s"] = run("gazerig", "control", "mark", "here", repeats=5)
        figures["status_s"] = run("gazerig", "status")
    return figures


def api_calls(rig):
    def copy_s():
        frames = next(bundles).frames
        return seconds(lambda: dict(frames))

    bundles, exposures_us = rig.bundles(newest=True), [1900, 2000, 1900, 2000]
    with bundles:
        figures = {"copy_frames_ms": 1e3 * statistics.median(copy_s() for _ in range(45))}
    return figures | {
        "latest_gaze_ms": 1e3 * seconds(rig.latest_gaze, 1000),
        "mark_ms": 1e3 * seconds(lambda: rig.mark("here"), 200),
        "fire_ms": 1e3 * seconds(lambda: rig.fire(width_us=100), 20),
        "health_ms": 1e3 * seconds(rig.health, 200),
        "set_leds_ms": 1e3 * seconds(lambda: rig.set_leds(studies.LEDS), 5),
        "set_exposure_s": seconds(lambda: rig.set_exposure(exposures_us.pop()), 4),
        "start_recording_s": seconds(rig.start_recording),
        "stop_recording_s": seconds(rig.stop_recording),
    }


def remote_frames(lab, local):
    """Bundles a second of the 90. Both ends of the encrypted link share this host's cores with the rig."""

    def rate_hz(bundles):
        with bundles:
            for _ in range(180):  # Past whatever had queued at the start.
                next(bundles)
            return 180 / seconds(lambda: [next(bundles).pulse for _ in range(180)])

    keys, key_file, port = Keys(lab.runtime.folder / "keys"), lab.runtime.folder / "a.key", three_free_ports()
    keys.issue("a", "127.0.0.1", port, key_file)
    lab.launch(
        "gazerig", "bridge", "network", "--address", "127.0.0.1", "--port", port, "--keys", keys.folder
    )
    with gazerig.connect(key=key_file) as remote:
        return {"inline_hz": rate_hz(local.bundles(inline=True)), "remote_hz": rate_hz(remote.bundles())}


def film(folder, seed, scale):
    """Whole frames, 3 x 2048 x 2048 at 90 Hz."""
    recording = studies.film(folder / "film", scale * FILM_BUNDLES, seed)
    studies.pictures(recording, folder / "frames", folder / "eyes")
    return {
        "read_frames": seconds(lambda: [len(dict(bundle.frames)) for bundle in recording.bundles()]),
        "verify_frames": run("gazerig", "verify", recording.folder),
        "reprocess": run("gazerig", "reprocess", recording.folder, "--out", folder / "results"),
        "replay": replay_s(recording, Runtime(folder / "run")),
        "export_video": run("gazerig", "export", recording.folder, folder / "video", "--format", "video"),
        "import_video": run(
            "gazerig", "import", folder / "video/middle.mkv", folder / "a", "--field-mm", 280
        ),
        "import_images": run("gazerig", "import", folder / "frames", folder / "b", "--field-mm", 280),
        "detect": run("gazerig", "detect", folder / "eyes"),
    }


def replay_s(recording, runtime):
    """From its first bundle to its last, which is the recording's own length if it keeps the pace."""
    environment = os.environ | {ENVIRONMENT_VARIABLE: str(runtime.folder)}
    with (
        Subscriber(runtime, Bundle) as bundles,
        launched("gazerig", "replay", recording.folder, env=environment, stdout=subprocess.DEVNULL),
    ):
        sent_ns = [bundles.receive(60).sent_ns for _ in range(recording.count(Bundle))]
    return (sent_ns[-1] - sent_ns[0]) / 1e9


def session(folder, seed, scale):
    """Gaze at 90 Hz and the IMU at 400 Hz, with no frames."""
    gazes = list(studies.film(folder / "film", FILM_BUNDLES, seed).messages(Gaze))
    studies.session(path := folder / "session", scale * SESSION_BUNDLES, gazes)
    return {
        "gaze_table": seconds(lambda: gazerig.open(path).gaze),
        "verify": run("gazerig", "verify", path),
        "report": run("gazerig", "report", path),
        **{
            f"export_{name}": run("gazerig", "export", path, folder / name, "--format", name)
            for name in ("parquet", "csv", "bids")
        },
    }


def network(folder, seed, scale):
    made, data, model = folder / "made", folder / "dataset", folder / "ours.onnx"
    size = "--people", 2, "--captures", scale * CAPTURES, "--seed", seed
    return {
        "synthesize": run("gazerig", "synthesize", made, *size),
        "dataset": run("gazerig", "dataset", made, "--out", data),
        "train": run("gazerig", "train", data, "--out", model),
        "evaluate_network": run("gazerig", "evaluate", data, "--model", model),
        "evaluate_geometric": run("gazerig", "evaluate", data),
    }


def in_a_new_folder(part, *arguments):
    with tempfile.TemporaryDirectory(prefix="gazerig-bench-") as name:
        return {key: float(f"{value:.3g}") for key, value in part(Path(name), *arguments).items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    warm_up(), studies.rendered(Scene(studies.RIG, 0), 0)  # Or the first command would pay for compiling.
    results = {}
    for part in (start, simulator, live_rendering, live, film, session, network):
        if part.__name__ not in options.only:
            continue
        if part in (start, simulator, live_rendering, live):
            figures = in_a_new_folder(part, options.seed)
        else:
            small, large = (in_a_new_folder(part, options.seed, scale) for scale in (1, 10))
            figures = {
                key: {
                    "small_s": small[key],
                    "large_s": large[key],
                    "growth": round(large[key] / small[key], 1),
                }
                for key in small
            }
        for key, value in figures.items():
            print(f"{key:<22}{value}", flush=True)
        results |= figures
    print(json.dumps(results))


if __name__ == "__main__":
    main()
