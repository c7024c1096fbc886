"""From PyTorch to a model file."""

import io
import logging
import tempfile
import warnings
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from onnxruntime import quantization

from gazerig_dataset.access import replacing
from gazerig_inference.network.batches import batches
from gazerig_inference.network.card import METADATA_KEY, Card
from gazerig_inference.network.dataset import TRAINING, VALIDATION, Dataset
from gazerig_inference.network.evaluation import score_network
from gazerig_inference.network.inputs import Inputs
from gazerig_inference.network.ours import OurNetwork
from gazerig_inference.network.paper import PaperNetwork
from gazerig_inference.network.runtime import Answers, Network

log = logging.getLogger(__name__)

INT8_MAY_COST_DEG = 0.05
_RANGE_CAPTURES, _TRIAL_CAPTURES = 256, 1000


def export(network: OurNetwork | PaperNetwork, card: Card, dataset: Dataset, out: Path) -> Card:
    """The paper's convolutions go to int8 if that moves the validation error by little enough."""
    people = [person.name for person in card.people]
    numbers = np.random.default_rng(0).permutation(dataset.choose(people, TRAINING))[:_RANGE_CAPTURES]
    examples = list(batches(dataset, numbers, network.inputs, people, 16))
    graph = to_onnx(network, card, examples[0])
    if isinstance(network, PaperNetwork):
        small_card, trial = msgspec.structs.replace(card, int8=True), dataset.choose(people, VALIDATION)
        small = to_int8(graph, small_card, list(map(card.preprocessing.applied, examples)))
        before_deg, after_deg = (
            score_network(Network(one, threads=0), dataset, trial[:_TRIAL_CAPTURES]).deg.mean()
            for one in (graph, small)
        )
        log.info("The validation error is %.3f degrees in float32 and %.3f in int8.", before_deg, after_deg)
        if after_deg - before_deg < INT8_MAY_COST_DEG:
            graph, card = small, small_card
    with replacing(out) as file:
        file.write(graph)
    return card


def to_onnx(network: OurNetwork | PaperNetwork, card: Card, example: Inputs) -> bytes:
    file, ports = io.BytesIO(), (*network.inputs, *Answers._fields)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            tuple(torch.from_numpy(example[name]) for name in network.inputs),
            file,  # type: ignore[arg-type]
            input_names=network.inputs,
            output_names=Answers._fields,
            dynamic_axes={name: {0: "captures"} for name in ports},
            opset_version=18,
            dynamo=False,  # The newer exporter writes this machine's paths into the file.
        )
    return _with_card(onnx.load_model_from_string(file.getvalue()), card)


def to_int8(graph: bytes, card: Card, examples: list[Inputs]) -> bytes:
    class Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
        left = iter(examples)

        def get_next(self) -> Inputs | None:
            return next(self.left, None)

    logging.disable(logging.WARNING)  # It advises steps that only other graphs need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                onnx.load_model_from_string(graph),
                path := Path(folder, "int8.onnx"),
                Examples(),
                op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
                per_channel=True,
                reduce_range=True,  # Or sums overflow on processors without VNNI.
                activation_type=quantization.QuantType.QUInt8,
            )
            return _with_card(onnx.load(path), card)
    finally:
        logging.disable(logging.NOTSET)


def _with_card(model: onnx.ModelProto, card: Card) -> bytes:
    onnx.helper.set_model_props(model, {METADATA_KEY: msgspec.json.encode(card).decode()})
    return bytes(model.SerializeToString())
