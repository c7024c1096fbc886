"""A dataset's captures as a network's inputs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gazerig_inference.network.dataset import Dataset
from gazerig_inference.network.inputs import Inputs


def batches(
    dataset: Dataset, numbers: NDArray[np.int64], names: Iterable[str], known: Sequence[str], size: int
) -> Iterator[Inputs]:
    """`known` are the people whom the network knows."""
    people = np.array([known.index(name) + 1 if name in known else 0 for name in dataset.names], np.int64)
    columns = {name: np.asarray(dataset.rows[name]) for name in names}
    for first in range(0, len(numbers), size):
        batch = {name: column[numbers[first : first + size]] for name, column in columns.items()}
        yield batch | {"person": people[batch["person"]]} if "person" in batch else batch
