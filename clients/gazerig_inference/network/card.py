"""What a model file says about itself. It is JSON, in the ONNX file's metadata."""

from typing import Annotated, Any

from msgspec import Meta

from gazerig_inference.network.choices import Architecture, CameraChoice, Finder, Threshold
from gazerig_inference.network.inputs import Inputs, thresholded
from gazerig_protocol.messages.base import Record

VERSION = 1
METADATA_KEY = "gazerig"


class Preprocessing(Record, frozen=True):
    finder: Finder = "gazerig"
    camera: CameraChoice = "gaze"  #: Whose screen's camera gave the crops. Live, it is always the gaze's.
    threshold: Threshold = "none"
    level: Annotated[int, Meta(ge=1, le=255)] = 200

    def applied(self, inputs: Inputs) -> Inputs:
        """The inputs as the network takes them."""
        if "crops" not in inputs:
            return inputs
        return inputs | {"crops": thresholded(inputs["crops"], self.threshold, self.level)}


class Person(Record, frozen=True):
    name: str
    traits: list[list[float]]  #: The shapes of both eyes, learnt without regard to any target.


class Card(Record, frozen=True):
    version: int
    architecture: Architecture
    preprocessing: Preprocessing
    rig: dict[str, Any]
    people: list[Person]  #: Those it was trained on. The input `person` counts them from 1; 0 is anyone else.
    simulated: bool
    captures: int
    epochs: int
    hardware: str
    minutes: float
    int8: bool = False
