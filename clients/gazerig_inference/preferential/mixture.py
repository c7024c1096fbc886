"""A Gaussian mixture for each side, fitted by EM and refined by minimum classification error (eqs. 5-12)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.rig import Matrix, Vector

COMPONENTS = 3
MOST_PASSES = 200
_RIDGE = 0.01  # Five terms of two numbers lie on a surface, and would leave the covariances singular.
_STEP, _HALF_STEP_PASSES = 0.5, 60
_SLOPE = 1.0  # The paper's alpha; its beta is 0.

Labels = NDArray[np.intp]


class Mixtures(NamedTuple):
    """Axes are side, component, and then the feature's. A step in these same terms is also one of these."""

    logits: Matrix
    means: Matrix
    roots: Matrix  #: Lower triangular L, where L L' is the inverse of the covariance.

    def log_likelihoods(self, features: Matrix) -> Matrix:
        """A row for each sample, and a column for each side."""
        return np.asarray(np.logaddexp.reduce(self._parts(features)[1], 2))

    def thresholds(self) -> Vector:
        """Equation 12: each side's log-likelihood at its reference point."""
        variances = (np.linalg.inv(self.roots) ** 2).sum(-2)
        points = (self._weights()[..., None] * (self.means + np.sqrt(3 * variances))).sum(1)
        return np.diagonal(self.log_likelihoods(points))

    def loss(self, features: Matrix, sides: Labels) -> float:
        """The smoothed share of errors (equations 7 to 9)."""
        return float(_losses(self.log_likelihoods(features), sides).mean())

    def descent(self, features: Matrix, sides: Labels) -> "Mixtures":
        """Minus the loss's gradient, in each component's own whitened units, which suit any scale."""
        whitened, parts = self._parts(features)
        totals = np.logaddexp.reduce(parts, 2)
        losses = _losses(totals, sides)
        signs = np.where(sides[:, None] == np.arange(2), 1, -1)
        pulls = (_SLOPE * losses * (1 - losses) / len(sides))[:, None, None] * signs[..., None]
        shares = pulls * np.exp(parts - totals[..., None])
        spread = np.einsum("nsk,nski,nskj->skij", shares, whitened, whitened)
        return Mixtures(
            (shares - pulls * self._weights()).sum(0),
            np.einsum("nsk,nski->ski", shares, whitened),
            np.tril(shares.sum(0)[..., None, None] * np.eye(features.shape[1]) - spread),
        )

    def stepped(self, step: "Mixtures", size: float) -> "Mixtures":
        """The roots' diagonals move in logarithms, so that the covariances stay positive."""
        shift = np.linalg.solve(self.roots.swapaxes(-1, -2), size * step.means[..., None])[..., 0]
        stretch = np.where(np.eye(self.means.shape[-1]), np.exp(size * step.roots), size * step.roots)
        return Mixtures(self.logits + size * step.logits, self.means + shift, self.roots @ stretch)

    def _weights(self) -> Matrix:
        return np.asarray(np.exp(self.logits - np.logaddexp.reduce(self.logits, 1, keepdims=True)))

    def _parts(self, features: Matrix) -> tuple[Matrix, Matrix]:
        whitened = np.einsum("nski,skij->nskj", features[:, None, None] - self.means, self.roots)
        scale = np.log(self._weights() * np.diagonal(self.roots, 0, -1, -2).prod(-1))
        return whitened, scale - ((whitened**2).sum(-1) + features.shape[1] * math.log(math.tau)) / 2


def fit_by_em(features: Matrix, sides: Labels) -> Mixtures:
    """From k-means' means, identity covariances and equal weights. Features must be standardised."""
    from sklearn.cluster import KMeans
    from sklearn.mixture import GaussianMixture

    fitted = [
        GaussianMixture(
            COMPONENTS,
            reg_covar=_RIDGE,
            max_iter=500,
            means_init=KMeans(COMPONENTS, n_init=4, random_state=0).fit(own).cluster_centers_,
            precisions_init=[np.eye(own.shape[1])] * COMPONENTS,
            weights_init=np.full(COMPONENTS, 1 / COMPONENTS),
            random_state=0,
        ).fit(own)
        for own in (features[sides == side] for side in (0, 1))
    ]
    return Mixtures(
        np.log([one.weights_ for one in fitted]),
        np.array([one.means_ for one in fitted]),
        np.linalg.cholesky([one.precisions_ for one in fitted]),
    )


def fit(features: Matrix, sides: Labels, people: Labels) -> Mixtures:
    """EM, then as many passes of MCE as did best for the third of the people who were left out."""
    out = people % 3 == 0
    trial = _passes(features[~out], sides[~out])
    best = int(np.argmin([mixtures.loss(features[out], sides[out]) for mixtures in trial]))
    return next(mixtures for number, mixtures in enumerate(_passes(features, sides)) if number == best)


def _passes(features: Matrix, sides: Labels) -> Iterator[Mixtures]:
    mixtures = fit_by_em(features, sides)
    for number in range(MOST_PASSES + 1):
        yield mixtures
        size = _STEP / (1 + number / _HALF_STEP_PASSES)
        mixtures = mixtures.stepped(mixtures.descent(features, sides), size)


def _losses(log_likelihoods: Matrix, sides: Labels) -> Vector:
    rows = np.arange(len(sides))
    rival_lead = log_likelihoods[rows, 1 - sides] - log_likelihoods[rows, sides]
    return np.asarray(0.5 + 0.5 * np.tanh(_SLOPE * rival_lead / 2))
