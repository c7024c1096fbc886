"""Gaze models, by the names that `--model` takes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from gazerig_inference.follower import Eyes
from gazerig_inference.models.base import Model
from gazerig_inference.models.geometric import GeometricModel
from gazerig_inference.models.learned import LearnedModel
from gazerig_inference.models.polynomial import PolynomialModel
from gazerig_inference.network.runtime import Network
from gazerig_protocol.rig import Rig

Maker = Callable[[Rig, Eyes], Model]
MODELS: dict[str, Maker] = {"geometric": GeometricModel, "polynomial": PolynomialModel}


def find_model(name_or_path: str) -> tuple[str, Maker]:
    """The name that its samples bear, and what makes one for a subject."""
    if name_or_path in MODELS:
        return name_or_path, MODELS[name_or_path]
    network = Network.load(Path(name_or_path))
    return network.name, partial(LearnedModel, network)
