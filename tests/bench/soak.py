"""Everything running for a long time: does any process grow, leak descriptors or lose data?

The rig runs at full size on looped frames. One script takes every gaze sample and sends markers, and one
reads each of the three bridges, over loopback. The screens show targets, and the console is asked for
previews. Each minute a recording of the eyes is made, verified and deleted. Memory is each process's own,
with its children's and without the shared rings. Growth compares the run's third quarter with its last,
since inference takes five minutes to fill its history. Exits 1 if a process ends, a recording is damaged,
or a sample is missing.
"""

import argparse
import itertools
import json
import shutil
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pylsl
import zmq

sys.path.insert(0, str(Path(__file__).parents[1]))

import gazerig
from bridges.scripted import three_free_ports
from gazerig_bridges.keys import Keys
from gazerig_bridges.lsl import THIS_HOST_ONLY
from gazerig_dataset.verify import OUR_STAGES, verify
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.stimulus import Abort, RunTargets
from support.full_load import RATE_HZ, SKIPPED, cpu_s, full_load

SAMPLE_S = 2
TAKE_S = 60


def follow_the_gaze(pipe):
    tally, last = Counter(), None
    with gazerig.connect() as rig:
        for gaze in rig.samples():
            tally["samples"] += 1
            tally["skipped"] += gaze.reason in SKIPPED
            tally["missing"] += 0 if last is None else gaze.pulse - last - 1
            last = gaze.pulse
            if gaze.pulse % RATE_HZ == 0:
                rig.mark(f"pulse {gaze.pulse}")
                if pipe.poll():
                    break
    pipe.send(tally)


def read_pupil(pipe, port):
    context, messages = zmq.Context(), 0
    with context.socket(zmq.REQ) as remote, context.socket(zmq.SUB) as gazes:
        remote.connect(f"tcp://127.0.0.1:{port}")
        remote.send_string("SUB_PORT")
        gazes.connect(f"tcp://127.0.0.1:{remote.recv_string()}")
        gazes.subscribe("")
        while not pipe.poll():
            messages += bool(gazes.poll(100) and gazes.recv_multipart())
    pipe.send(messages)


def read_lsl(pipe):
    pylsl.set_config_content(THIS_HOST_ONLY)
    inlet, messages = pylsl.StreamInlet(pylsl.resolve_byprop("name", "gazerig-gaze")[0]), 0
    while not pipe.poll():
        messages += len(inlet.pull_chunk(timeout=0.1)[0])
    pipe.send(messages)


def read_with_a_key(pipe, key_file):
    with gazerig.connect(key=key_file) as rig:
        pipe.send(sum(1 for _ in itertools.takewhile(lambda _: not pipe.poll(), rig.samples())))


def start_bridges(load):
    """Returns, by bridge, the pipe to a script that reads it."""

    def bridge(name, *options):
        process = load.rig.launch("gazerig", "bridge", name, *options)
        load.processes[f"{name} bridge"] = psutil.Process(process.pid)

    keys, key_file = Keys(load.rig.runtime.folder / "keys"), load.rig.runtime.folder / "soak.key"
    pupil_port = network_port = three_free_ports()
    while abs(network_port - pupil_port) < 3:
        network_port = three_free_ports()
    keys.issue("soak", "127.0.0.1", network_port, key_file)
    bridge("pupil", "--port", pupil_port)
    bridge("network", "--address", "127.0.0.1", "--port", network_port, "--keys", keys.folder)
    bridge("lsl")
    return {
        "pupil": load.script("pupil script", read_pupil, pupil_port),
        "network": load.script("network script", read_with_a_key, key_file),
        "lsl": load.script("lsl script", read_lsl),
    }


def show_targets(runtime, stop):
    with Commander(runtime) as commander:
        while not stop.is_set():
            with suppress(Refused):  # Each ends with an abort.
                commander.call(RunTargets(record=False, cursor=True))


def own_mb(process):
    memory = process.memory_info()
    return (memory.rss - memory.shared) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=8)
    options = parser.parse_args()
    takes = max(4, round(60 * options.minutes / TAKE_S))
    memory, descriptors, recorded, stop = [], [], Counter(), threading.Event()
    with full_load(options.seed, "inference", "recorder", "stimulus") as load:
        script = load.script("script", follow_the_gaze)
        readers = start_bridges(load)
        screens = threading.Thread(target=show_targets, args=(load.rig.runtime, stop), daemon=True)
        screens.start()
        began_s, before_s, before = time.monotonic(), load.totals(cpu_s), load.rig.health()
        previews = load.previews
        for take in range(1, takes + 1):
            folder, samples = load.start_recording(), []
            while time.monotonic() < began_s + 60 * options.minutes * take / takes or not samples:
                time.sleep(SAMPLE_S)
                samples.append(
                    [[*load.totals(measure).values()] for measure in (own_mb, psutil.Process.num_fds)]
                )
            for series, medians in zip((memory, descriptors), np.median(samples, 0), strict=True):
                series.append(medians)
            saved, verdict = load.stop_recording(), verify(gazerig.open(folder))
            shutil.rmtree(folder)
            messages_lost = sum(one.lost[stage] for one in verdict.accounts.values() for stage in OUR_STAGES)
            recorded.update(bundles=saved.bundles, lost=messages_lost, broken=len(verdict.faults))
            if take == takes:
                stop.set()
            load.rig.call(Abort())
            print(
                f"take {take} of {takes}: {sum(memory[-1]):.0f} MB, {sum(descriptors[-1]):.0f} descriptors",
                flush=True,
            )
        seconds, after, after_s = time.monotonic() - began_s, load.rig.health(), load.totals(cpu_s)
        ended = [name for name, process in load.processes.items() if process.status() == psutil.STATUS_ZOMBIE]
        previews = load.previews - previews
        for pipe in (script, *readers.values()):
            pipe.send("stop")
        followed, bridged = script.recv(), {name: pipe.recv() for name, pipe in readers.items()}
    frames_lost = Counter(after.lost) - Counter(before.lost)
    lost = {
        "daemon": frames_lost.total(),
        "inference": followed["skipped"],
        "recorder": recorded["lost"],
        "script": followed["missing"],
    }
    processes = {
        name: {
            "memory_mb": round(memory[-1][place], 1),
            "memory_growth_mb": round(growth(memory)[place], 2),
            "descriptors": round(descriptors[-1][place]),
            "descriptor_growth": round(growth(descriptors)[place]),
            "cores": round((after_s[name] - before_s[name]) / seconds, 3),
            "lost": lost.get(name, 0),
        }
        for place, name in enumerate(before_s)
    }
    print(f"{'':<15}", *(f"{key:>18}" for key in processes["daemon"]))
    for name, row in processes.items():
        print(f"{name:<15}", *(f"{value:>18}" for value in row.values()))
    product = [row for name, row in processes.items() if name != "simulator"]
    figures = {
        "minutes": round(seconds / 60, 1),
        "bundles": after.bundles - before.bundles,
        "memory_growth_mb": max(row["memory_growth_mb"] for row in product),
        "descriptor_growth": max(row["descriptor_growth"] for row in product),
        "lost": sum(lost.values()),
        "frames_lost_by_reason": frames_lost,
        "unexplained": followed["missing"] + recorded["broken"],
        "ended": ended,
        "preview_hz": round(previews / seconds, 1),
        "bridged_messages": bridged,
        "processes": processes,
    }
    print(json.dumps(figures))
    sys.exit(bool(ended or figures["unexplained"]))


def growth(series):
    """By process: the last quarter's median less the third quarter's."""
    third, last = np.array_split(series[len(series) // 2 :], 2)
    return np.median(last, 0) - np.median(third, 0)


if __name__ == "__main__":
    main()
