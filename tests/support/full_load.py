"""For the benchmarks: 3 x 2048 x 2048 at 90 Hz, with inference, recorder, console and users' scripts."""

import http.client
import itertools
import json
import multiprocessing
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.gaze import Calibrate, Look, ScreenPoint
from gazerig_protocol.messages.recording import StartRecording, StopRecording
from gazerig_protocol.messages.truth import Truth
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from support.labs import chromium, start_console, start_services
from support.rigs import live_rig

RATE_HZ = 90
LOOP_FRAMES = 450  # 5.7 GB. Five seconds always hold a blink and several saccades.
PREVIEW_HZ = 10
SKIPPED = ("inference_behind", "frame_overwritten", "no_frames")  #: Samples that stand for no work.
_SHORTEST_LOOK = 45  # Frames.
_SPAWN = multiprocessing.get_context("spawn")


class FullLoad:
    def __init__(self, resources, seed, services, browser):
        self._resources = resources
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="gazerig-bench-")))
        resources.enter_context(pytest.MonkeyPatch.context()).setenv(ENVIRONMENT_VARIABLE, str(folder))
        arguments = "--rate", RATE_HZ, "--loop", LOOP_FRAMES, "--seed", seed
        self.rig = rig = resources.enter_context(live_rig(Runtime(folder), *arguments))
        console, address = start_console(rig)
        started = {
            "simulator": rig.sim,
            "daemon": rig.daemon,
            **start_services(rig, *services),
            "console": console,
        }
        self.processes = {name: psutil.Process(process.pid) for name, process in started.items()}
        self.calibrated = self._calibrate()
        self.previews = 0  #: Views with every camera's picture. A browser's are not counted.
        if browser:
            resources.enter_context(chromium()).new_page(viewport={"width": 1600, "height": 950}).goto(
                address
            )
        else:
            stop = threading.Event()
            viewer = threading.Thread(target=self._view, args=(urlsplit(address), stop))
            viewer.start()
            resources.callback(viewer.join)
            resources.callback(stop.set)

    def script(self, name, function, *arguments):
        """A user's script, in a process of its own. Returns a pipe, whose other end is its first argument."""
        ours, theirs = _SPAWN.Pipe()
        process = _SPAWN.Process(target=function, args=(theirs, *arguments), daemon=True)
        process.start()
        self._resources.callback(process.kill)
        self.processes[name] = psutil.Process(process.pid)
        theirs.close()
        return ours

    def start_recording(self):
        return Path(self.rig.call(StartRecording(task="bench", frames="eyes")).folder)

    def stop_recording(self):
        return self.rig.call(StopRecording())

    def totals(self, measure):
        """By name: a measure of a process, summed with its children's."""
        return {name: sum(map(measure, [one, *one.children()])) for name, one in self.processes.items()}

    def _calibrate(self):
        """A looped subject follows no targets, so the targets are put where the subject truly looked."""
        with Subscriber(self.rig.runtime, Truth) as truths:
            loop = [truths.receive(30) for _ in range(2 * LOOP_FRAMES)][LOOP_FRAMES:]
        if all(truth.eyes_open for truth in loop) or all(truth.fixating for truth in loop):
            raise SystemExit("The loop lacks a blink or a saccade. Choose another seed.")
        looks = []
        for screen, run in itertools.groupby(loop, lambda t: t.fixating and t.point and t.point.screen):
            if screen and len(held := list(run)) >= _SHORTEST_LOOK:
                x_px, y_px = (
                    statistics.median(getattr(t.point, axis) for t in held) for axis in ("x_px", "y_px")
                )
                looks.append(Look(ScreenPoint(screen, x_px, y_px), held[0].t_ns, held[-1].t_ns))
        return bool(looks) and self.rig.call(Calibrate(tuple(looks))).accepted

    def _view(self, site, stop):
        """Ask as the page does."""
        link, after_s = http.client.HTTPConnection(site.netloc, timeout=30), 0
        while not stop.wait(-time.monotonic() % (1 / PREVIEW_HZ)):
            link.request("POST", site.path + "view", json.dumps({"after_s": after_s}))
            view = json.load(link.getresponse())
            after_s = view["now_s"]
            self.previews += len(view["previews"]) == len(self.rig.rig.cameras)
        link.close()


@contextmanager
def full_load(seed, *services, browser=False):
    with ExitStack() as resources:
        yield FullLoad(resources, seed, services, browser)


def cpu_s(process):
    return sum(process.cpu_times()[:2])
