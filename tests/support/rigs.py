"""Real simulator and daemon processes for tests and benchmarks."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from gazerig.processes import halt, launched, simulated_rig, wait_until
from gazerig_deploy.rigs import REFERENCE
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import NoAnswer
from gazerig_protocol.messages.acquisition import Describe
from gazerig_protocol.messages.sim import Inject
from gazerig_protocol.ring import FOLDER
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime


def tiny_rig(folder, edit=lambda document: None, *, rate_hz=30, source=REFERENCE):
    """A rig file whose cameras have 128 x 96 pixels and the same field of view."""
    document = yaml.safe_load(source.read_text())
    document["acquisition"]["rate_hz"] = rate_hz
    for camera in document["cameras"]:
        camera.pop("roi", None)
        camera["sensor"] = {"size_px": [128, 96], "pixel_um": 88}
    edit(document)
    path = folder / "tiny.yaml"
    path.write_text(yaml.safe_dump(document))
    return path


def eventually(condition, timeout_s=60):
    """The condition's first true value. Generous, since it returns at once on a quiet machine."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.02)
    return value


def true_start_ns(pixels):
    """When a frame was really exposed, from the simulator's watermark."""
    return int.from_bytes(pixels[0, :8].tobytes(), "little")


class LiveRig:
    """The simulator, and a daemon that can come and go."""

    def __init__(self, resources, runtime, sim_arguments, stderr):
        self.runtime = runtime
        self.environment = {**os.environ, ENVIRONMENT_VARIABLE: str(runtime.folder)}
        self._resources, self._stderr = resources, stderr
        self.commander = resources.enter_context(Commander(runtime))
        self.sim = self.launch("gazerig", "sim", *sim_arguments)
        self.rig = simulated_rig(runtime, self.sim, threading.Event())
        self.rig_file = runtime.folder / "sim.yaml"
        self.daemon = None

    def launch(self, program, *arguments, **options):
        options["env"] = self.environment | options.get("env", {})
        options.setdefault("stderr", self._stderr)
        return self._resources.enter_context(launched(program, *arguments, **options))

    def run(self, program, *arguments, typed="", **environment):
        """One of our commands, to its end."""
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        return subprocess.run(
            command,
            input=typed,
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=90,
        )

    def edited_rig_file(self, edit):
        document = yaml.safe_load(self.rig_file.read_text())
        edit(document)
        path = self.runtime.folder / "edited.yaml"
        path.write_text(yaml.safe_dump(document))
        return path

    def start_daemon(self, rig_file=None, **options):
        self.daemon = self.launch("gazerigd", "--config", rig_file or self.rig_file, **options)
        self._resources.callback(_remove_rings, self.daemon)
        wait_until(self.is_well, "daemon", self.daemon, threading.Event())

    def call(self, command):
        return self.commander.call(command, timeout_s=30)

    def inject(self, fault, device, seconds=1.0):
        self.call(Inject(fault, device, seconds))

    def health(self):
        return self.call(Describe()).health

    def is_well(self):
        try:
            health = self.commander.call(Describe(), timeout_s=0.5).health
        except NoAnswer:
            return False
        return health.state == "running" and all(device.online for device in health.devices.values())


def _remove_rings(daemon):
    """A daemon that a test killed could not."""
    halt(daemon)
    for path in FOLDER.glob(f"gazerig-{daemon.pid}-*"):
        path.unlink(missing_ok=True)


@contextmanager
def tiny_live_rig(edit=lambda document: None, *sim_arguments, rate_hz=30, daemon=True):
    """A private rig of tiny looped frames, which this process's clients find too."""
    with tempfile.TemporaryDirectory(prefix="gazerig-test-") as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv(ENVIRONMENT_VARIABLE, name)
        config = tiny_rig(Path(name), edit, rate_hz=rate_hz)
        arguments = ("--config", config, "--loop", 60, "--watermark", *sim_arguments)
        with live_rig(Runtime(Path(name)), *arguments, daemon=daemon) as rig:
            yield rig


@contextmanager
def live_rig(runtime, *sim_arguments, daemon=True, stderr=None):
    """Such as `live_rig(runtime, "--config", tiny_rig(tmp_path), "--loop", 4)`."""
    with ExitStack() as resources:
        rig = LiveRig(resources, runtime, sim_arguments, stderr)
        if daemon:
            rig.start_daemon()
        yield rig
