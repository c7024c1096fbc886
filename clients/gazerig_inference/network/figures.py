"""Training curves and error maps."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import binned_statistic_2d

from gazerig_inference.network.dataset import Dataset
from gazerig_inference.network.scores import Errors

_CAPTURES_A_CELL = 20


class Epoch(NamedTuple):
    number: int
    loss: float
    mean_deg: float  #: This and the next are of the validation captures.
    within: float
    seconds: float


def curves(history: Sequence[Epoch]) -> Figure:
    figure = Figure((10, 3), layout="constrained")
    number, loss, mean_deg, within, _ = np.array(history).T
    titles = "Training loss", "Validation: mean error (°)", "Validation: within 30 px (%)"
    for axes, title, values in zip(
        figure.subplots(1, 3), titles, (loss, mean_deg, 100 * within), strict=True
    ):
        axes.plot(number, values, ".-", color="#0072b2")
        axes.set(title=title, xlabel="Epoch", ylim=(0, 103 if "%" in title else 1.1 * values.max()))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
    return figure


def error_maps(dataset: Dataset, groups: Mapping[str, Errors]) -> Figure:
    """A row of screens for each group, by its title."""
    screens = sorted(enumerate(dataset.rig.screens), key=lambda pair: pair[1].centre_mm[0])
    figure = Figure((1 + 3.6 * len(screens), 2.9 * len(groups)), layout="constrained")
    for part, (title, errors) in zip(
        figure.subfigures(len(groups), squeeze=False)[:, 0], groups.items(), strict=True
    ):
        shown, pixels = (dataset.rows[name][errors.numbers] for name in ("screen", "pixel"))
        answered, panels = ~np.isnan(errors.deg), part.subplots(1, len(screens), squeeze=False)[0]
        top_deg = np.percentile(errors.deg[answered], 90) if answered.any() else 1
        for axes, (number, screen) in zip(panels, screens, strict=True):
            (width, height), here = screen.size_px, answered & (shown == number)
            rows = int(np.clip(np.sqrt(here.sum() / _CAPTURES_A_CELL * height / width), 1, 9))
            cells = np.full((1, 1), np.nan)
            if here.any():
                bins, extent = (max(round(rows * width / height), 1), rows), ((0, width), (0, height))
                cells = binned_statistic_2d(
                    *pixels[here].T, errors.deg[here], "median", bins, extent
                ).statistic
            image = axes.imshow(cells.T, "viridis", extent=(0, width, height, 0), vmin=0, vmax=top_deg)
            within = f"{errors.within[shown == number].mean():.1%}" if (shown == number).any() else "none"
            axes.set_title(f"{screen.name}: {within} within 30 px", fontsize=10)
            axes.set(xticks=(), yticks=())
        part.colorbar(image, ax=panels, label="Median error (°)", shrink=0.75)
        part.suptitle(title + " (simulated)" * dataset.contents.simulated)
    return figure
