"""An infant through the real processes: simulator, daemon, inference, recorder and the command line."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import msgspec

from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.acuity import AcuityDone
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.rigfile import dump_rig
from gazerig_protocol.runtime import Runtime
from support.rigs import eventually, live_rig


@contextmanager
def infant_at(rig, *sim_arguments, model="geometric", rate_hz=30):
    """A running rig with inference and a recorder, whose recordings go with it."""
    with tempfile.TemporaryDirectory(prefix="gazerig-test-") as name:
        (config := Path(name, "rig.yaml")).write_text(dump_rig(rig))
        with live_rig(Runtime(Path(name)), "--config", config, "--rate", rate_hz, *sim_arguments) as live:
            live.environment["XDG_DATA_HOME"] = name
            live.launch("gazerig", "infer", "--model", model)
            live.launch("gazerig", "record", "--serve", "--data", Path(name, "recordings"))
            with Subscriber(live.runtime, Gaze) as gazes:
                eventually(lambda: gazes.newest(0.2) and live.runtime.is_running("recorder"), 200)
            yield live


def start_test(live, months, eye="both", *arguments):
    order = ("--age", months, "--weeks-early", 0, "--eye", eye, "--offscreen", "--json", *arguments)
    return live.launch("gazerig", "stimulus", "acuity", *order, stdout=subprocess.PIPE)


def outcome(process):
    return msgspec.json.decode(process.communicate(timeout=400)[0], type=AcuityDone)
