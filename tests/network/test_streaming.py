"""A model file in the inference process, and collecting over the live bus."""

import math

import numpy as np
import pytest

from gazerig.processes import launched
from gazerig_dataset import Recording
from gazerig_inference.network.batches import batches
from gazerig_inference.network.building import build
from gazerig_inference.network.card import Preprocessing
from gazerig_inference.network.runtime import Network
from gazerig_inference.tracker import Tracker
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.messages.acquisition import Marker, NameSubject, Start, Trigger
from gazerig_protocol.messages.gaze import Gaze, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_sim.scene import as_built
from inference.sitting import Sitting, anywhere, measured
from support.rigs import eventually, live_rig

pytestmark = pytest.mark.alone


def tracked(recording, model):
    tracker = Tracker(recording.rig, str(model))
    tracker.new_subject(recording.manifest.subject)
    return [tracker.process(bundle.header, bundle.frames) for bundle in recording.bundles()]


def test_the_tracker_gives_what_the_network_gives_on_the_dataset(lab, dataset):
    network, numbers = Network.load(lab / "ours.onnx"), dataset.choose(["sim-0"], 0, 1, 2)
    gazes = {
        gaze.t_ns: gaze for gaze in tracked(Recording(lab / "recordings/known/sim-0-run1"), lab / "ours.onnx")
    }
    (batch,) = batches(dataset, numbers, network.wanted, ["sim-0", "sim-1"], len(numbers))
    for number, screen, pixel, _ in zip(numbers, *network.run(batch), strict=True):
        gaze, screen = gazes[dataset.rows["t_ns"][number]], dataset.rig.screens[screen]
        said_mm = dataset.rig.screen(gaze.point.screen).point_mm(gaze.point.x_px, gaze.point.y_px)
        assert gaze.calibrated and math.dist(said_mm, screen.point_mm(*pixel)) < 0.2


def test_live_output_matches_offline_output_without_pytorch(lab, runtime, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('PyTorch is not installed')")
    recording = Recording(lab / "recordings/new/sim-2-run1")
    with (
        pytest.MonkeyPatch.context() as patch,
        Subscriber(runtime, Gaze) as subscriber,
        Commander(runtime) as commander,
        launched("gazerig", "replay", recording.folder, "--speed", 10, "--paused", "--wait-for", "inference"),
    ):
        patch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
        with launched("gazerig", "infer", "--model", lab / "ours.onnx"):
            eventually(lambda: runtime.is_running("inference") and runtime.is_running("daemon"), 180)
            commander.call(Start())
            live = [subscriber.receive(60) for _ in range(20)]
    compared = 0
    for gaze, offline in zip(live, tracked(recording, lab / "ours.onnx"), strict=False):
        if gaze.reason in ("inference_behind", "frame_overwritten"):
            break
        assert (gaze.model, gaze.reason, gaze.calibrated) == (offline.model, offline.reason, False)
        assert gaze.direction == pytest.approx(offline.direction, abs=1e-4)
        compared += gaze.valid
    assert compared


def test_one_point_takes_a_strangers_offset_away(lab, reference_rig):
    rig, rng = measured(reference_rig), np.random.default_rng(0)
    sitting = Sitting(rig, 3, glasses=False, true_rig=as_built(rig, 0), zeroed=True)
    tracker = Tracker(rig, str(lab / "ours.onnx"))

    def error_deg():
        seen = [sitting.look(target, [tracker])[1][-1] for target in anywhere(rig, rng, 6)]
        return np.median([sitting.error_deg(gaze, truth) for truth, (gaze,) in seen if gaze.valid])

    before_deg = error_deg()
    assert tracker.calibrate(
        [sitting.look(ScreenPoint("middle", 1280, 500), [tracker], samples=6)[0]]
    ).accepted
    assert tracker.calibrations["calibration"].error_deg < 0.2
    assert error_deg() < 0.8 * before_deg  # A model of two people is wrong about a third in other ways too.


def test_the_simulated_subject_is_collected_and_streamed_over_the_live_bus(lab, runtime, tmp_path):
    with live_rig(runtime, "--config", lab / "rig.yaml") as rig, Subscriber(runtime, Gaze) as gazes:
        rig.call(NameSubject("sim-0"))
        rig.launch("gazerig", "infer", "--model", lab / "ours.onnx")
        rig.launch("gazerig", "record", "--serve", "--data", tmp_path / "data")
        seen = eventually(
            lambda: [gaze for gaze in gazes.drain() if gaze.left.views and gaze.reason != "eyes_closed"], 180
        )
        assert not any(gaze.valid for gaze in seen)
        eventually(lambda: any(gaze.reason == "head_not_zeroed" for gaze in gazes.drain()))
        eventually(lambda: runtime.is_running("recorder"))
        done = rig.run("gazerig", "stimulus", "targets", "--seconds", 7, "--offscreen", "--seed", 1)
    assert done.returncode == 0, done.stderr
    recording = Recording(done.stdout.split("Recorded in ")[-1].strip())
    presses_ns = {edge.t_ns for edge in recording.messages(Trigger) if edge.line == "button" and edge.level}
    marks_ns = [marker.t_ns for marker in recording.messages(Marker)]
    assert len(marks_ns) >= 2 and set(marks_ns) <= presses_ns

    made = build([recording.folder], tmp_path / "dataset", Preprocessing(), workers=1)
    targets = [stimulus.target for stimulus in recording.messages(Stimulus) if stimulus.phase == "targets"]
    assert made.rows["pixel"].tolist() == [[target.x_px, target.y_px] for target in targets[: len(marks_ns)]]
    live = {gaze.pulse: gaze.point for gaze in recording.messages(Gaze)}
    misses_px = [
        math.dist((point.x_px, point.y_px), row["pixel"])
        for row in made.rows[made.reasons == ""]
        if (point := live.get(recording.bundle(t_ns=int(row["t_ns"])).pulse))
    ]
    assert min(misses_px) < 40
