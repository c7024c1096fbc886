"""Run the five processes, on a private rig of their own."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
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
                tail = self._log(name).read_text(errors="replace").splitlines()[-_LOG_TAIL_LINES:]
                raise GazerigError("\n  ".join([f"The demo's {name} failed:", *tail]))

    def _log(self, name: str) -> Path:
        return self._runtime.folder / f"{name}.log"


def run(
    recording: Path, seconds: float, seed: int, config: Path | None, progress: Progress, stop: threading.Event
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
        progress("Starting the recorder", None)
        recorder = processes.launch(
            "recorder", "gazerig", "record", recording, "--frames", "captures", "--task", "demo"
        )
        wait_for("recorder", lambda: any(isinstance(m, RecorderStatus) and m.bundles for m in news.drain()))
        stimulus = processes.launch(
            "stimulus", "gazerig", "stimulus", "demo", "--seconds", seconds, "--seed", seed
        )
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
        halt(processes.by_name["inference"])
