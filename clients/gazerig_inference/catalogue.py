"""What `--model` can name."""

from pathlib import Path

from gazerig_inference import follower
from gazerig_inference.follower import Eyes
from gazerig_inference.models import MODELS
from gazerig_inference.preferential import reader
from gazerig_inference.preferential.tracker import PreferentialTracker
from gazerig_inference.tracker import Tracker
from gazerig_inference.tracking import BaseTracker
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.gaze import CLASSIFIER
from gazerig_protocol.rig import Rig

NAMES = (*MODELS, CLASSIFIER)


def locate(model: str) -> str:
    """A model's name, or its file's whole path."""
    if model.lower() in NAMES:
        return model.lower()
    if model.isprintable() and len(model) < 256 and Path(model).is_file():
        return str(Path(model).resolve())
    raise Refused(
        f"There is no gaze model {model[:256]!r}. Choose from {', '.join(NAMES)}, or give a model's file."
    )


def open_tracker(rig: Rig, model: str, eyes: Eyes = "both") -> BaseTracker:
    model = locate(model)
    if model == CLASSIFIER or model.endswith(".json"):
        return PreferentialTracker(rig, None if model == CLASSIFIER else Path(model), eyes)
    return Tracker(rig, model, eyes)


def warm_up() -> None:
    """Compile or load every model's kernels, so that neither the first frame nor a switch waits for that."""
    follower.warm_up()
    reader.warm_up()
