"""Run the five processes, and the console if asked, on a private rig of their own."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from gazerig.processes import halt, launched, wait_until
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Health
from gazerig_protocol.messages.recording import RecorderStatus
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime

Progress = Callable[[str, float | None], None]  #: What is happening, and how much of the task is done.

_LOG_TAIL_LINES = 12
_ADDRESS = re.compile(r"(http://\S+)\n")


@dataclass(frozen=True)
class Visit:
    """A demo that is watched on the console. After the usual tour, the rig is left to the visitor."""

    announce: Callable[[str, Runtime], object]  #: Gets the console's address.
    stay_s: float


class _Processes:
    def __init__(self, resources: ExitStack, runtime: Runtime) -> None:
        self._resources = resources
        self._runtime = runtime
        self.by_name: dict[str, subprocess.Popen[bytes]] = {}

    def launch(self, name: str, program: str, *arguments: object) -> "subprocess.Popen[bytes]":
        environment = {**os.environ, ENVIRONMENT_VARIABLE: str(self._runtime.folder)}
        with self._log(name).open("wb") as log:
            process = launched(program, *arguments, env=environment, stdout=log, stderr=log)
            self.by_name[name] = self._resources.enter_context(process)
        return self.by_name[name]

    def require_no_failure(self) -> None:
        for name, process in self.by_name.items():
            if process.poll():
                tail = self.said(name).splitlines()[-_LOG_TAIL_LINES:]
                raise GazerigError("\n  ".join([f"The demo's {name} failed:", *tail]))

    def said(self, name: str) -> str:
        return self._log(name).read_text(errors="replace")

    def _log(self, name: str) -> Path:
        return self._runtime.folder / f"{name}.log"


def run(
    recording: Path,
    seconds: float,
    seed: int,
    config: Path | None,
    progress: Progress,
    stop: threading.Event,
    visit: Visit | None = None,
) -> None:
    with ExitStack() as resources:
        runtime = Runtime(Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="gazerig-demo-"))))
        news = resources.enter_context(Subscriber(runtime, Health, RecorderStatus, Stimulus))
        processes = _Processes(resources, runtime)

        def wait_for(name: str, ready: Callable[[], object]) -> None:
            def ready_or_failed() -> object:
                processes.require_no_failure()
                return ready()

            wait_until(ready_or_failed, name, None, stop)

        progress("Starting the simulator (its first start compiles)", None)
        rig_choice = ("--config", config, "--rate", 30) if config else ()
        processes.launch("simulator", "gazerig", "sim", "--seed", seed, *rig_choice)
        processes.launch("inference", "gazerig", "infer", "--calibrations", runtime.folder / "calibrations")
        wait_for("simulator", (runtime.folder / "sim.cmd").exists)
        progress("Starting the daemon and identifying the cameras", None)
        processes.launch("daemon", "gazerigd", "--sim")
        wait_for("daemon", lambda: any(isinstance(m, Health) and m.state == "running" for m in news.drain()))
        progress("Starting gaze inference (its first start compiles)", None)
        wait_for("inference", lambda: runtime.is_running("inference"))
        if visit:
            processes.launch("console", "gazerig", "console", "--no-browser")
            wait_for("console", lambda: _ADDRESS.search(processes.said("console")))
            visit.announce(_ADDRESS.findall(processes.said("console"))[0], runtime)
        progress("Starting the recorder", None)
        recorder = processes.launch(
            "recorder", "gazerig", "record", recording, "--frames", "captures", "--task", "demo"
        )
        wait_for("recorder", lambda: any(isinstance(m, RecorderStatus) and m.bundles for m in news.drain()))
        stimulus = processes.launch(
            "stimulus", "gazerig", "stimulus", "demo", "--seconds", seconds, "--seed", seed
        )
        if visit:
            del processes.by_name["stimulus"]  # The visitor may cut the tour short, which is no failure.
        start_s, phase = time.monotonic(), "calibration"
        while stimulus.poll() is None:
            processes.require_no_failure()
            if stop.wait(0.25):
                raise GazerigError(f"Stopped. What was recorded so far is in {recording}")
            phase = next((m.phase for m in reversed(list(news.drain())) if isinstance(m, Stimulus)), phase)
            doing = "Calibrating" if phase == "calibration" else "Following targets"
            progress(doing, min(1.0, (time.monotonic() - start_s) / seconds))
        halt(recorder)
        processes.require_no_failure()
        if visit and (left_s := start_s + seconds + visit.stay_s - time.monotonic()) > 0:
            news.close()
            processes.launch("recorder", "gazerig", "record", "--serve", "--data", recording / "more")
            processes.launch("stimulus", "gazerig", "stimulus", "serve", "--offscreen")
            progress("The rig is yours: calibrate, record and run experiments. Ctrl-C ends the demo", None)
            stop.wait(min(left_s, threading.TIMEOUT_MAX))
            for name in ("stimulus", "recorder"):
                halt(processes.by_name[name])
        halt(processes.by_name["inference"])
