"""Train a network on a dataset, with a checkpoint and curves after every epoch."""

import copy
import hashlib
import logging
import math
import pickle
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gazerig_dataset.access import replacing
from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_inference.network import card, figures
from gazerig_inference.network.batches import batches
from gazerig_inference.network.dataset import TRAINING, VALIDATION, Dataset, DatasetError
from gazerig_inference.network.export import export
from gazerig_inference.network.ours import OurNetwork
from gazerig_inference.network.paper import PaperNetwork
from gazerig_inference.network.recipe import Recipe
from gazerig_inference.network.scores import Errors, score

log = logging.getLogger(__name__)

LEAST_CAPTURES = 32
PATIENCE_EPOCHS = 50
_PAPER_BATCH, _PAPER_RATE = 32, 1e-3
_OUR_BATCH, _OUR_RATE, _OUR_DECAY, _WARM_UP = 64, 3e-3, 0.05, 0.05


def train(dataset: Dataset, recipe: Recipe, out: Path, progress: Progress = silent) -> card.Card:
    """Write the best epoch to `out`. A checkpoint of the same training beside it is resumed."""
    training = _Training(dataset, recipe, out)
    while not training.finished:
        training.run_epoch(progress)
    return training.write_model()


class _Training:
    def __init__(self, dataset: Dataset, recipe: Recipe, out: Path) -> None:
        self._dataset, self._recipe, self._out = dataset, recipe, out
        self._checkpoint = out.with_name(f"{out.name}.checkpoint")
        self._people = recipe.people(dataset)
        self._training, self._validation = (
            dataset.choose(self._people, split) for split in (TRAINING, VALIDATION)
        )
        if len(self._training) < LEAST_CAPTURES or not len(self._validation):
            raise DatasetError(
                f"Only {len(self._training)} captures are for training and {len(self._validation)} for "
                f"validation, and it takes {LEAST_CAPTURES} and 1. Collect more."
            )
        self._preprocessing = recipe.preprocessing(dataset)
        self._device = _device(recipe.device)
        torch.manual_seed(recipe.seed)
        self._ours = recipe.architecture == "ours"
        self._network: OurNetwork | PaperNetwork
        if self._ours:
            eyes = torch.from_numpy(np.asarray(dataset.rows["eyes"])[self._training])
            self._network = OurNetwork(dataset.rig, len(self._people), eyes)
        else:
            self._network = PaperNetwork(dataset.rig, head=recipe.architecture == "head")
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Without decay this is the paper's Adam.
        self._optimiser = torch.optim.AdamW(
            self._network.parameters(), _PAPER_RATE, weight_decay=_OUR_DECAY * self._ours, fused=True
        )
        self._history: list[figures.Epoch] = []
        self._best = self._network.state_dict()
        self._resume()

    @property
    def finished(self) -> bool:
        stale = (
            not self._ours
            and self._history
            and len(self._history) - self._best_epoch.number >= PATIENCE_EPOCHS
        )
        return bool(stale) or len(self._history) >= self._recipe.total_epochs

    @property
    def _best_epoch(self) -> figures.Epoch:
        return min(self._history, key=lambda epoch: epoch.mean_deg)

    def run_epoch(self, progress: Progress) -> None:
        number, began_s, losses = len(self._history) + 1, time.monotonic(), []
        size = min(_OUR_BATCH if self._ours else _PAPER_BATCH, len(self._training))
        steps = len(self._training) // size
        order = np.random.default_rng([self._recipe.seed, number]).permutation(self._training)[: steps * size]
        self._network.train()
        task, names = (
            f"Epoch {number} of {self._recipe.total_epochs}",
            ("screen", "pixel", *self._network.inputs),
        )
        for step, tensors in enumerate(tracked(self._tensors(order, names, size), task, steps, progress)):
            if self._ours:
                done = (number - 1 + (step + 0.5) / steps) / self._recipe.total_epochs
                self._optimiser.param_groups[0]["lr"] = _OUR_RATE * min(done / _WARM_UP, 1 - done)
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._halves):
                loss = self._network.loss(*tensors)
            self._optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()
            losses.append(loss.detach())
        errors, mean_loss = self._validate(), float(torch.stack(losses).mean())
        if not math.isfinite(mean_loss):
            raise DatasetError("The training diverged. Start a new one with another --seed.")
        epoch = figures.Epoch(
            number,
            mean_loss,
            float(errors.deg.mean()),
            float(errors.within.mean()),
            time.monotonic() - began_s,
        )
        self._history.append(epoch)
        if epoch is self._best_epoch:
            self._best = copy.deepcopy(self._network.state_dict())
        self._save()
        log.info(
            "%s: loss %.4f; validation %.2f degrees, %.1f%% within 30 px.",
            task,
            *epoch[1:3],
            100 * epoch.within,
        )

    def write_model(self) -> card.Card:
        self._network.load_state_dict(self._best)
        if isinstance(self._network, PaperNetwork):
            self._network.sd_deg.fill_(self._best_epoch.mean_deg)
        cuda = self._device.type == "cuda"
        about = card.Card(
            version=card.VERSION,
            architecture=self._recipe.architecture,
            preprocessing=self._preprocessing,
            rig=self._dataset.contents.rig,
            people=[person for person in self._dataset.contents.people if person.name in self._people],
            simulated=self._dataset.contents.simulated,
            captures=len(self._training),
            epochs=len(self._history),
            hardware=torch.cuda.get_device_name()
            if cuda
            else f"{platform.machine()} CPU, threads: {torch.get_num_threads()}",
            minutes=round(sum(epoch.seconds for epoch in self._history) / 60, 1),
        )
        return export(self._network.cpu().eval(), about, self._dataset, self._out)

    @property
    def _halves(self) -> bool:
        """Whether the ResNets can train in bfloat16, which is slower than float32 unless it is native."""
        native = (
            torch.cuda.is_bf16_supported(False)
            if self._device.type == "cuda"
            else torch.cpu._is_avx512_bf16_supported()
        )
        return not self._ours and native

    def _tensors(
        self, numbers: NDArray[np.int64], names: tuple[str, ...], size: int
    ) -> Iterator[list[Tensor]]:
        for batch in map(
            self._preprocessing.applied, batches(self._dataset, numbers, names, self._people, size)
        ):
            yield [torch.from_numpy(batch[name]).to(self._device) for name in names]

    def _validate(self) -> Errors:
        self._network.eval()
        with torch.inference_mode():
            answers = [
                self._network(*tensors)
                for tensors in self._tensors(self._validation, self._network.inputs, 128)
            ]
        screen, pixel, _ = (torch.cat(column).cpu().numpy() for column in zip(*answers, strict=True))
        return score(self._dataset, self._validation, screen, pixel)

    def _identity(self) -> str:
        """What must be the same for a training to go on."""
        settings = self._recipe.architecture, self._recipe.seed, self._preprocessing, self._people
        captures = np.asarray(self._dataset.rows["t_ns"])[self._training]
        return hashlib.sha256(msgspec.json.encode(settings) + captures.tobytes()).hexdigest()

    def _save(self) -> None:
        state = {
            "identity": self._identity(),
            "history": [tuple(epoch) for epoch in self._history],
            "network": self._network.state_dict(),
            "best": self._best,
            "optimiser": self._optimiser.state_dict(),
        }
        with replacing(self._checkpoint) as file:
            torch.save(state, file)
        with replacing(self._out.with_name(f"{self._out.name}.png")) as file:
            figures.curves(self._history).savefig(file, dpi=120)

    def _resume(self) -> None:
        if not self._checkpoint.exists():
            if self._out.exists():
                raise DatasetError(
                    f"{self._out} already exists, and gazerig never overwrites. Choose a new name."
                )
            return
        try:
            state: dict[str, Any] = torch.load(self._checkpoint, self._device, weights_only=True)
        except (RuntimeError, EOFError, pickle.UnpicklingError):
            raise DatasetError(f"{self._checkpoint} is damaged. Delete it to start again.") from None
        if state.get("identity") != self._identity():
            raise DatasetError(
                f"{self._checkpoint} is of a training with other captures or settings. Choose a new name."
            )
        self._network.load_state_dict(state["network"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._history, self._best = [figures.Epoch(*epoch) for epoch in state["history"]], state["best"]
        log.info("Resuming after epoch %d.", len(self._history))


def _device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise DatasetError("PyTorch finds no GPU. Install its CUDA build, or use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
