"""The manual's examples, the Pupil bridge and PsychoPy, on a simulated subject with every real process."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import yaml
from pupil_labs.pupil_core_network_client import Device

import gazerig
from bridges.scripted import three_free_ports
from gazerig.processes import halt
from gazerig_deploy.rigs import INFANT
from gazerig_protocol.bus import Publisher
from gazerig_protocol.messages.acquisition import Marker
from gazerig_protocol.messages.gaze import Gaze, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from support.desktop import virtual_desktop
from support.rigs import eventually, live_rig

pytestmark = pytest.mark.alone

HERE = Path(__file__).parent
EXAMPLES = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "docs" / "api.md").read_text(), re.DOTALL)
SIZE_PX = (800, 600)
TARGET = ScreenPoint("middle", 199.5, 119.5)  # 25% across, 20% down.
PSYCHOPY = os.environ.get("GAZERIG_PSYCHOPY_PYTHON")

# Someone presses a key once the first example has drawn gaze.
SUBJECT = """if True:
    import pygame
    circle = pygame.draw.circle
    def circle_then_key(surface, colour, centre, radius):
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN))
        return circle(surface, colour, centre, radius)
    pygame.draw.circle = circle_then_key
"""


@pytest.fixture(scope="module")
def lab():
    with ExitStack() as resources:
        enter = resources.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="gazerig-test-")))
        document = yaml.safe_load(INFANT.read_text())
        document["acquisition"]["rate_hz"] = 20
        screen = {"name": "middle", "output": "screen", "centre_mm": [0, 30, 0]}
        document["screens"] = [screen | {"size_px": list(SIZE_PX), "size_mm": [240, 180]}]
        (folder / "rig.yaml").write_text(yaml.safe_dump(document))
        patch = enter(pytest.MonkeyPatch.context())
        patch.setenv(ENVIRONMENT_VARIABLE, str(folder))
        patch.setenv("XDG_DATA_HOME", str(folder))
        enter(virtual_desktop(*SIZE_PX))
        lab = enter(live_rig(Runtime(folder), "--config", folder / "rig.yaml", "--seed", 3, daemon=False))
        lab.port = three_free_ports()
        lab.launch("gazerig", "infer")
        lab.launch("gazerig", "record", "--serve", "--data", folder / "data")
        lab.launch("gazerig", "bridge", "pupil", "--port", lab.port, "--points", 3, "--frames", "none")
        lab.start_daemon()
        lab.api = enter(gazerig.connect())
        next(gaze for gaze in lab.api.samples(timeout_s=180) if gaze.valid)
        eventually(lambda: lab.runtime.is_running("recorder"))
        yield lab


def newest_recording(lab):
    return gazerig.open(
        max((lab.runtime.folder / "data").iterdir(), key=lambda path: path.stat().st_ctime_ns)
    )


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_the_manuals_example_runs(lab, number):
    script = (SUBJECT if "pygame.KEYDOWN" in EXAMPLES[number] else "") + EXAMPLES[number]
    environment = {**os.environ, "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
    if "print(" in script:
        assert re.search(r"\d", printed)
    else:
        assert any(gaze.calibrated and gaze.point for gaze in newest_recording(lab).messages(Gaze))


def test_a_pupil_script_calibrates_records_and_finds_the_subject_at_the_target(lab):
    def next_on(subscription):
        return subscription.recv_new_message(120_000).payload

    lab.api.new_subject("P01")
    device = Device(port=lab.port)
    with device.subscribe(["notify.calibration.successful", "notify.calibration.failed"]) as outcomes:
        device.request_calibration_start()
        assert next_on(outcomes)["subject"] == "calibration.successful"
    with Publisher(lab.runtime, "stimulus") as screens:  # The bridge's own windows have gone.
        screens.publish(Stimulus(t_ns=lab.api.now_ns(), phase="targets", target=TARGET))
        arrived_s = device.request_current_pupil_time() + 1
    assert device.request_recording_start("pupil") == "OK"
    with device.subscribe("surfaces.") as surfaces:
        looks = (next_on(surfaces)["gaze_on_surfaces"][0] for _ in range(2000))
        steady = list(islice((one for one in looks if one["timestamp"] > arrived_s and one["on_surf"]), 7))
    assert np.median([one["norm_pos"] for one in steady], axis=0) == pytest.approx([0.25, 0.8], abs=0.05)
    device.send_annotation("seen", steady[0]["timestamp"])
    assert device.request_recording_stop() == "OK"
    device.disconnect()
    recording = newest_recording(lab)
    (marker,) = recording.messages(Marker)
    assert (
        marker.text == "seen"
        and min(abs(gaze.t_ns - marker.t_ns) for gaze in recording.messages(Gaze)) < 1000
    )


@pytest.mark.skipif(
    not PSYCHOPY, reason="set GAZERIG_PSYCHOPY_PYTHON to a Python with PsychoPy: docs/bridges.md"
)
def test_psychopy_calibrates_records_reads_gaze_and_annotates(lab):
    lab.api.new_subject("P02")
    environment = {**os.environ, "HOME": str(lab.runtime.folder), "PYTHONPATH": ""}
    command = [PSYCHOPY, HERE / "psychopy_experiment.py", str(lab.port)]
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as experiment:
        try:
            assert "calibrated\n" in experiment.stdout
            with Publisher(lab.runtime, "stimulus") as screens:
                screens.publish(Stimulus(t_ns=lab.api.now_ns(), phase="targets", target=TARGET))
            printed = experiment.communicate("the target is up\n", timeout=120)[0]
        finally:
            halt(experiment)
    report = json.loads(re.search(r"^\{.*", printed, re.MULTILINE)[0])
    assert lab.api.calibrations()[0].subject == "P02"
    assert report["position_px"] == pytest.approx([-200, 180], abs=30)  # From the centre, y up.
    recording = newest_recording(lab)
    (marker,) = recording.messages(Marker)
    assert marker.text == "trial 1" and report["before_ns"] - 2e7 < marker.t_ns < report["after_ns"] + 2e7
    gazes = list(recording.messages(Gaze))
    assert len(report["samples"]) > 10
    for t_s, left_mm, right_mm in report["samples"]:
        gaze = min(gazes, key=lambda gaze: abs(gaze.t_ns - 1e9 * t_s))
        assert (left_mm, right_mm) == (gaze.left.pupil_mm, gaze.right.pupil_mm) and left_mm != right_mm
