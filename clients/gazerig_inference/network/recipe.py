"""What to train, and how."""

from dataclasses import dataclass

from msgspec.structs import replace

from gazerig_inference.network.card import Preprocessing
from gazerig_inference.network.choices import Architecture, Device, Threshold
from gazerig_inference.network.dataset import TRAINING, Dataset, DatasetError

OUR_EPOCHS, PAPER_EPOCHS = 30, 600


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture = "ours"
    epochs: int | None = None
    threshold: Threshold = "truncate"  #: For `purkinje` and `head`.
    level: int = 200
    hold_out: tuple[str, ...] = ()
    seed: int = 0
    device: Device = "auto"

    @property
    def total_epochs(self) -> int:
        return self.epochs or (OUR_EPOCHS if self.architecture == "ours" else PAPER_EPOCHS)

    def people(self, dataset: Dataset) -> list[str]:
        if unknown := [name for name in self.hold_out if name not in dataset.names]:
            raise DatasetError(
                f"The dataset has no {unknown[0]!r}. Its people are {', '.join(dataset.names)}."
            )
        return [
            name
            for name in dataset.names
            if name not in self.hold_out and len(dataset.choose([name], TRAINING))
        ]

    def preprocessing(self, dataset: Dataset) -> Preprocessing:
        if self.architecture == "ours":  # It takes no crops, so how they were made is nothing to it.
            return Preprocessing()
        threshold = "none" if self.architecture == "eye" else self.threshold
        return replace(dataset.contents.preprocessing, threshold=threshold, level=self.level)
