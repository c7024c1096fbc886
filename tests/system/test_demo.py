import json
import subprocess
import sys
from pathlib import Path

import cv2

import gazerig
from gazerig_protocol.messages.stimulus import Stimulus

GAZERIG = Path(sys.executable).with_name("gazerig")


def test_the_demo_runs_all_five_processes_and_meets_its_accuracy(tmp_path):
    command = [GAZERIG, "demo", "--seconds", "20", "--seed", "5", "--out", tmp_path / "demo", "--json"]
    summary = json.loads(subprocess.check_output(command))
    assert summary["bundles"] > 550 and summary["lost"] == 0
    assert summary["gaze_valid_share"] >= 0.9 and summary["gaze_error_deg"] < 1.5
    verdict = json.loads(subprocess.check_output([GAZERIG, "verify", summary["recording"], "--json"]))
    assert (verdict["bundles"], verdict["lost"]) == (summary["bundles"], 0)
    with gazerig.open(summary["recording"]) as recording:
        captured = next(bundle for bundle in recording.bundles() if bundle.frames)
        assert captured.frames["middle"].shape == (2048, 2048) and captured.pose
        assert len({s.target.screen for s in recording.messages(Stimulus) if s.target}) == 3
    assert cv2.imread(summary["picture"]).std() > 10
