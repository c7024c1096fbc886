import json

import pytest
import yaml
from typer.testing import CliRunner

from gazerig.cli.main import app
from gazerig_deploy.rigs import REFERENCE
from gazerig_inference.network.dataset import Dataset


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


@pytest.fixture(scope="session")
def gazerig():
    return run


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A slow rig, three people's recordings, their dataset, and a model that never met the third."""
    folder, document = tmp_path_factory.mktemp("lab"), yaml.safe_load(REFERENCE.read_text())
    document["acquisition"] |= {"rate_hz": 8, "ring_s": 4}
    (folder / "rig.yaml").write_text(yaml.safe_dump(document))
    common = ("--config", folder / "rig.yaml", "--workers", 1)
    run("synthesize", folder / "recordings" / "known", "--people", 2, "--captures", 240, *common)
    run("synthesize", folder / "recordings" / "new", "--people", 1, "--captures", 24, "--skip", 2, *common)
    run("dataset", folder / "recordings", "--out", folder / "dataset", "--workers", 1)
    run("train", folder / "dataset", "--out", folder / "ours.onnx", "--hold-out", "sim-2", "--epochs", 60)
    return folder


@pytest.fixture(scope="session")
def dataset(lab):
    return Dataset(lab / "dataset")
