"""What the trials say of a child's acuity: Bayes's rule on a grid, which also chooses the next frequency.

The child sees a grating with a probability that falls logistically with its frequency in octaves, unless
attention lapses. If they see it they look at it. If not, they may look at some place all the same. The slope,
the lapse rate, that readiness and any bias to one side are estimated together with the acuity.
"""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from gazerig_dataset.acuity.norms import norm_for
from gazerig_protocol.messages.acuity import Child, Procedure, Score, Trial, logmar
from gazerig_protocol.rig import Matrix, Vector
from gazerig_stimulus.acuity.grating import FINEST_PERIOD_PX

RESULT_ODDS, NORMAL_ODDS = 100, 1000  #: Against guessing: for any result, and for calling it normal.
WIDEST_OCTAVES = 3.5  #: Of an interval that still says something.
_STEP = 1 / 6
_OCTAVES = np.arange(-3, 6.5, _STEP)  # Acuities, as log2 of cycles per degree.
# Each of the others has its values, and then their prior weights.
_WIDTHS = np.array([(0.28, 0.42, 0.62), (1, 2, 1)])
_LAPSES = np.array([(0.03, 0.1, 0.18, 0.28, 0.42), (1, 2, 2.5, 2, 1)])
_READINESS = np.array([(0.15, 0.4, 0.65, 0.9), (1, 1, 1, 1)])
_BIASES = np.array([(0.15, 0.32, 0.5, 0.68, 0.85), (1, 2, 2.5, 2, 1)])
_BEYOND_LIMIT = 0.5  # Octaves. Acuities still finer need not be told apart.


class Belief:
    def __init__(self, child: Child, procedure: Procedure, trials: Iterable[Trial] = ()) -> None:
        self.counted = 0
        self.odds = 1.0  #: Against guessing. A child who sees nothing reaches n with a chance of at most 1/n.
        self._norm = norm_for(child)
        self._limits_cpd: list[float] = []
        self._coarsest_cpd = math.inf
        # Broad, and with a long tail, or it would hide poor vision.
        below = math.log2(self._norm.mean_cpd) - _OCTAVES
        prior = (
            0.8 * np.exp(-0.5 * (below / 1.4) ** 2) / 1.4 + 0.2 * np.exp(-0.5 * ((below - 2.5) / 2) ** 2) / 2
        )
        biases = _BIASES if procedure == "sides" else np.array([(0.5,), (1,)])
        self._readiness, self._biases = (values.ravel() for values in np.meshgrid(_READINESS[0], biases[0]))
        sight = np.einsum("a,w,l->awl", prior, _WIDTHS[1], _LAPSES[1])
        #: A row for each acuity, width and lapse rate, and a column for each readiness and bias.
        self._joint: Matrix = np.outer(sight, np.outer(biases[1], _READINESS[1]))
        self._joint /= self._joint.sum()
        self._sight: Vector = self._joint.sum(1)
        for trial in trials:
            self.update(trial)

    def update(self, trial: Trial) -> None:
        self._limits_cpd.append(trial.cpd * trial.period_px / FINEST_PERIOD_PX)
        if trial.response == "void":
            return
        seen, places = _seen(np.array([trial.cpd]))[0], len(trial.places)
        favoured = trial.target == (trial.start or 0)  # The left, or the side that the child was already on.
        lucky = (self._biases if favoured else 1 - self._biases) * 2 / places
        if trial.response != "none":
            # A bet on a hit, made from earlier trials alone. For a child who guesses, it is a fair one.
            p_seen, readiness = self._sight @ seen, self._joint.sum(0) @ self._readiness
            sure = min(float(p_seen / (p_seen + (1 - p_seen) * readiness)), 0.85)
            self.odds *= 1 + sure * (places - 1) if trial.response == "hit" else 1 - sure
        if trial.response == "hit":
            self._joint *= seen[:, None] + np.outer(1 - seen, self._readiness * lucky)
        else:
            unseeing = 1 - self._readiness if trial.response == "none" else self._readiness * (1 - lucky)
            self._joint *= np.outer(1 - seen, unseeing)
        self._joint /= self._joint.sum()
        self._sight = self._joint.sum(1)
        self.counted, self._coarsest_cpd = self.counted + 1, min(self._coarsest_cpd, trial.cpd)

    def most_telling(self, cpds: Vector, places: int) -> int:
        """The frequency that is expected to leave the least variance."""
        guess = self._joint.sum(0) @ self._readiness / places
        hits = (
            ((guess + (1 - guess) * _seen(cpds)) * self._sight).reshape(len(cpds), len(_OCTAVES), -1).sum(2)
        )
        octaves = np.minimum(_OCTAVES, math.log2(cpds.max()) + _BEYOND_LIMIT)
        p_hit, mean = hits.sum(1), self._acuities() @ octaves
        return int(((hits @ octaves - p_hit * mean) ** 2 / (p_hit * (1 - p_hit))).argmax())

    def easy(self, cpds: Vector) -> int:
        """One that the child very likely sees: it keeps them interested, and tells lapses from poor sight."""
        return int(np.abs(np.log2(cpds) - self._quantiles(0.25)[0] + 1.3).argmin())

    @property
    def limit_cpd(self) -> float:
        return statistics.median(self._limits_cpd or [0.0])

    @property
    def width_octaves(self) -> float:
        """Of the 95% interval, as far as the screen can matter."""
        low, high = self._quantiles(0.025, 0.975)
        return min(high, math.log2(self.limit_cpd) + _BEYOND_LIMIT) - low if self.counted else math.inf

    def score(self) -> Score:
        chance, limit_cpd = min(1 / self.odds, 1.0), self.limit_cpd
        low, cpd, high = (2**octaves for octaves in self._quantiles(0.025, 0.5, 0.975))
        if not self.counted:
            return no_result("No trial was completed.")
        if self.odds < RESULT_ODDS:
            return no_result(
                f"In {self.counted} trials the child's looks could not be told from guessing.", chance
            )
        if self.width_octaves > WIDEST_OCTAVES or cpd < self._coarsest_cpd / 2:
            return no_result(f"The child saw stripes, but {self.counted} trials do not say how fine.", chance)
        at_least, age_limit_cpd = cpd >= limit_cpd, self._norm.lower_cpd
        cpd, low = min(cpd, limit_cpd), min(low, limit_cpd)
        value = f"{cpd:.1f} cycles per degree (logMAR {logmar(cpd):.2f})"
        summary = (
            f"At least {value}, the screen's limit; 95% interval from {low:.1f}."
            if at_least
            else f"{value}; 95% interval {low:.1f} to {high:.1f}."
        )
        normal = age_limit_cpd and low > age_limit_cpd and self.odds >= NORMAL_ODDS
        poor = age_limit_cpd and high < age_limit_cpd and not at_least
        return Score(
            kind="at_least" if at_least else "measured",
            summary=summary,
            cpd=cpd,
            low_cpd=low,
            high_cpd=None if at_least else high,
            logmar=logmar(cpd),
            verdict="normal" if normal else "below_normal" if poor else "undecided",
            age_limit_cpd=age_limit_cpd,
            lapse_rate=float(self._sight.reshape(-1, len(_LAPSES[0])).sum(0) @ _LAPSES[0]),
            guess_chance=chance,
        )

    def _acuities(self) -> Vector:
        return np.asarray(self._sight.reshape(len(_OCTAVES), -1).sum(1))

    def _quantiles(self, *shares: float) -> list[float]:
        found: list[float] = np.interp(shares, self._acuities().cumsum(), _OCTAVES + _STEP / 2).tolist()
        return found


def no_result(why: str, guess_chance: float = 1.0) -> Score:
    return Score(kind="no_result", summary=f"No result. {why}", guess_chance=guess_chance)


def _seen(cpds: Vector) -> Matrix:
    """A row for each frequency, and a column for each acuity, width and lapse rate."""
    margins = (_OCTAVES - np.log2(cpds)[:, None])[..., None] / _WIDTHS[0]
    return np.asarray(((1 - _LAPSES[0]) / (1 + np.exp(-margins))[..., None]).reshape(len(cpds), -1))
