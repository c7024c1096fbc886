"""Run a model file on ONNX Runtime. The file is a graph of standard operators, so loading it runs no code."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gazerig_inference.network.card import METADATA_KEY, VERSION, Card
from gazerig_inference.network.inputs import Inputs
from gazerig_inference.rig_changes import differences
from gazerig_protocol.errors import GazerigError, RigFileError
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig

MAX_BYTES = 512 << 20


class Answers(NamedTuple):
    """A row for each row of the inputs."""

    screen: NDArray[np.int64]
    pixel: NDArray[np.float32]
    sd_deg: NDArray[np.float32]


def open_session(graph: bytes, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise GazerigError("A trained model needs ONNX Runtime. Install it: pip install '.[onnx]'") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Weights may claim to lie in other files. Below a device there are none.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", "/dev/null")
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # Its errors have no common class.
        raise ValueError(str(error)[:200]) from None


class Network:
    def __init__(self, graph: bytes, threads: int = 1) -> None:
        self._session = open_session(graph, threads)
        card = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}")
        if (version := msgspec.json.decode(card, type=dict).get("version")) != VERSION:
            raise ValueError(f"its version is {version!r:.20}, and this gazerig reads version {VERSION}")
        self.card = msgspec.json.decode(card, type=Card)
        self.rig = parse_rig(self.card.rig, "the model's rig")
        self.wanted = [port.name for port in self._session.get_inputs()]
        self.name = f"network-{self.card.architecture}-{hashlib.sha256(graph).hexdigest()[:8]}"

    @classmethod
    def load(cls, path: Path, threads: int = 1) -> "Network":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
            return cls(path.read_bytes(), threads)
        except ValueError as error:
            raise RigFileError(
                f"{path} is not a gaze model that can be used: {error}. Give a file from `gazerig train`."
            ) from None

    def require(self, rig: Rig) -> None:
        if parts := differences(self.rig, rig):
            raise RigFileError(
                f"The model was trained on another rig ({self.rig.name}): its {' and '.join(parts)} differ "
                "from this one's, so its gaze would be wrong. Collect and train on this rig."
            )

    def number_of(self, person: str) -> int:
        return next((n for n, known in enumerate(self.card.people, 1) if known.name == person), 0)

    def run(self, inputs: Inputs) -> Answers:
        feed = {name: np.ascontiguousarray(inputs[name]) for name in self.wanted}
        return Answers(*self._session.run(None, self.card.preprocessing.applied(feed)))
