"""How near a model's answers are to the targets."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazerig_inference.network.dataset import Dataset
from gazerig_inference.network.inputs import ORIGIN, SEEN
from gazerig_inference.network.screening import points_mm

WITHIN_PX = 30
NO_ANSWER = -1  #: In place of a screen's number.


class Errors(NamedTuple):
    numbers: NDArray[np.int64]  #: Of the captures.
    within: NDArray[np.bool_]  #: On the right screen and within 30 px. No answer is a miss.
    deg: NDArray[np.float64]  #: From midway between the eyes. NaN where there was no answer.

    def summary(self) -> dict[str, float | None]:
        deg = self.deg[~np.isnan(self.deg)]
        spread = [deg.mean(), *np.percentile(deg, (50, 95))] if len(deg) else []
        return {
            "captures": len(self.numbers),
            "unanswered": len(self.numbers) - len(deg),
            "within_30px": round(float(self.within.mean()), 4),
            **dict(zip_longest(("mean_deg", "median_deg", "p95_deg"), np.round(spread, 3).tolist())),
        }


def score(
    dataset: Dataset, numbers: NDArray[np.int64], screen: NDArray[np.int64], pixel: NDArray[np.float32]
) -> Errors:
    eyes, true_screen, true_pixel = (dataset.rows[name][numbers] for name in ("eyes", "screen", "pixel"))
    origin_mm = eyes[..., ORIGIN].sum(1) / eyes[..., SEEN].sum(1, keepdims=True)
    said, true = (
        points_mm(dataset.rig, *at) - origin_mm for at in ((screen, pixel), (true_screen, true_pixel))
    )
    deg = np.degrees(np.arctan2(np.linalg.norm(np.cross(said, true), axis=1), (said * true).sum(1)))
    within = (screen == true_screen) & (np.hypot(*(pixel - true_pixel).T) <= WITHIN_PX)
    return Errors(numbers, within, np.where(screen == NO_ANSWER, np.nan, deg))
