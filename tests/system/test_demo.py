import http.client
import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import cv2
import pytest

import gazerig
from gazerig_protocol.messages.stimulus import Stimulus

pytestmark = pytest.mark.alone

GAZERIG = Path(sys.executable).with_name("gazerig")


def watch(demo):
    """Take previews as the page does, until the console ends. Returns the cameras that each one showed."""
    address = next(line.split()[-1] for line in demo.stderr if "The console is at" in line)
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    with suppress(OSError, http.client.HTTPException):
        while True:
            with opener.open(address + "view", b"{}") as response:
                seen.append(set(json.load(response)["previews"]))
            time.sleep(0.1)
    return seen


def test_the_demo_runs_every_process_under_the_consoles_eye_and_meets_its_accuracy(tmp_path):
    command = [GAZERIG, "demo", "--seconds", "20", "--seed", "5", "--out", tmp_path / "demo", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--console", "--no-browser"], **pipes) as demo:
        assert watch(demo).count({"left", "middle", "right"}) > 10
        printed, log = demo.communicate()
    assert demo.returncode == 0, log
    summary = json.loads(printed)
    assert summary["bundles"] > 550 and summary["lost"] == 0
    assert summary["gaze_valid_share"] >= 0.9 and summary["gaze_error_deg"] < 1.5
    verdict = json.loads(subprocess.check_output([GAZERIG, "verify", summary["recording"], "--json"]))
    assert (verdict["bundles"], verdict["lost"]) == (summary["bundles"], 0)
    with gazerig.open(summary["recording"]) as recording:
        captured = next(bundle for bundle in recording.bundles() if bundle.frames)
        assert captured.frames["middle"].shape == (2048, 2048) and captured.pose
        assert len({s.target.screen for s in recording.messages(Stimulus) if s.target}) == 3
    assert cv2.imread(summary["picture"]).std() > 10
