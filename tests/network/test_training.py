"""Training, model files and scores."""

import pickle

import cv2
import onnx
import pytest
import torch
from torch import nn

from gazerig_inference.network import training
from gazerig_inference.network.dataset import TEST, DatasetError
from gazerig_inference.network.evaluation import score_network
from gazerig_inference.network.paper import PaperNetwork
from gazerig_inference.network.recipe import Recipe
from gazerig_inference.network.runtime import Network
from gazerig_inference.tracker import Tracker
from gazerig_protocol.errors import RigFileError


def test_our_network_learns_its_people(lab, gazerig):
    gazerig("train", lab / "dataset", "--out", lab / "raw.onnx", "--hold-out", "sim-2", "--epochs", 1)
    raw, trained = (
        gazerig("evaluate", lab / "dataset", "--model", lab / f"{n}.onnx", "--json") for n in ("raw", "ours")
    )
    assert trained["paper_split"]["within_30px"] > 0.85 > 0.5 > raw["paper_split"]["within_30px"]
    assert trained["paper_split"]["median_deg"] < 0.35
    assert trained["held_out"]["captures"] > 15 and trained["simulated"]
    assert cv2.imread(trained["maps"]).std() > 20 and cv2.imread(str(lab / "ours.onnx.png")).std() > 5


def test_the_geometric_model_is_scored_with_and_without_calibration(lab, gazerig):
    scores = gazerig("evaluate", lab / "dataset", "--json", "--workers", 1)
    assert scores["paper_split"]["median_deg"] < 0.4 < scores["held_out"]["median_deg"] < 3


def test_the_papers_layers(reference_rig):
    with torch.device("meta"):
        eye, head = (PaperNetwork(reference_rig, head=head) for head in (False, True))

    def widths(module):
        return [layer.out_features for layer in module.modules() if isinstance(layer, nn.Linear)]

    convolutions = [layer for layer in eye.trunks[0].modules() if isinstance(layer, nn.Conv2d)]
    assert sum(layer.kernel_size != (1, 1) for layer in convolutions) == 17
    # A standard ResNet-18, without its classifier and with one input channel instead of three.
    assert sum(weights.numel() for weights in eye.trunks[0].parameters()) == 11_689_512 - 513_000 - 6272
    assert widths(eye) == [128, 32, 16, 128, 32, 16, 3]
    assert widths(head) == [128, 32, 16, 128, 32, 16, 100, 16, 16, 16, 3]


def test_the_papers_network_learns_and_its_file_gives_the_same_answers(dataset, tmp_path):
    run = training._Training(dataset, Recipe("head", epochs=4), tmp_path / "head.onnx")
    run._save = lambda: None  # Each checkpoint is 360 MB.
    while not run.finished:
        run.run_epoch(training.silent)
    assert run._history[-1].loss < run._history[0].loss / 2
    card, network = run.write_model(), Network.load(tmp_path / "head.onnx")
    assert (card.preprocessing.threshold, network.card) == ("truncate", card)
    assert score_network(network, dataset, run._validation).deg.mean() == pytest.approx(
        run._best_epoch.mean_deg, abs=1
    )


def test_an_interrupted_training_resumes_to_the_same_model(dataset, tmp_path):
    def interrupt(task, done, total):
        if task.startswith("Epoch 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        training.train(dataset, Recipe(epochs=4), tmp_path / "twice.onnx", interrupt)
    with pytest.raises(DatasetError, match="other captures or settings"):
        training.train(dataset, Recipe(epochs=4, seed=1), tmp_path / "twice.onnx")
    errors = []
    for name in ("twice.onnx", "once.onnx"):
        training.train(dataset, Recipe(epochs=4), tmp_path / name)
        errors.append(
            score_network(Network.load(tmp_path / name), dataset, dataset.choose(dataset.names, TEST)).deg
        )
    assert errors[0] == pytest.approx(errors[1], abs=1e-3)
    (tmp_path / "once.onnx.checkpoint").unlink()
    with pytest.raises(DatasetError, match="never overwrites"):
        training.train(dataset, Recipe(epochs=4), tmp_path / "once.onnx")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_neither_a_model_nor_a_checkpoint_runs_code_or_reads_other_files(lab, dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trap.onnx").write_bytes(pickle.dumps(Trap(tmp_path / "sprung")))
    onnx.save(onnx.load(lab / "ours.onnx"), "split.onnx", save_as_external_data=True, location="weights")
    onnx.helper.set_model_props(bare := onnx.load(lab / "ours.onnx"), {})
    onnx.save(bare, "bare.onnx")
    for name in ("trap.onnx", "split.onnx", "bare.onnx"):
        with pytest.raises(RigFileError, match="not a gaze model"):
            Network.load(tmp_path / name)
    torch.save(Trap(tmp_path / "sprung"), tmp_path / "new.onnx.checkpoint")
    with pytest.raises(DatasetError, match="damaged"):
        training.train(dataset, Recipe(), tmp_path / "new.onnx")
    assert not (tmp_path / "sprung").exists()


def test_a_model_is_refused_on_another_rig_but_not_on_other_ports(lab, reference_rig):
    left, middle, right = reference_rig.screens
    replugged = (left, middle.model_copy(update={"output": "HDMI-1"}), right)
    assert Tracker(reference_rig.model_copy(update={"screens": replugged}), str(lab / "ours.onnx"))
    moved = (left, middle.model_copy(update={"centre_mm": (0, 20, 0)}), right)
    with pytest.raises(RigFileError, match="its screens differ"):
        Tracker(reference_rig.model_copy(update={"screens": moved}), str(lab / "ours.onnx"))
