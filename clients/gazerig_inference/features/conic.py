"""An ellipse through outline points of which many may belong to lids, lashes or glints.

Points are scaled to about the unit circle, and fitted by the curve

    x^2 + y^2 = p (x^2 - y^2) + q 2xy + d x + e y + f

which is linear in its five terms and favours no direction. A circle has p = q = 0, so a mild
pull on those two keeps a short arc from turning into a long, thin ellipse.
"""

import math

import numpy as np

from gazerig_inference.features.kernel import Floats, kernel

Shape = tuple[float, float, float, float, float]  #: x, y, major and minor semi-axis, angle in radians.

_TRIALS = 40
_FLATTEST = 0.85  # Of hypot(p, q): a minor axis 0.28 of the major.
_PULL = 300.0  # On p and q, for each unit of the points' variance.


@kernel
def fit_ellipse(
    points: Floats, x: float, y: float, radius: float, tolerance_px: float, weights: Floats
) -> tuple[Shape, float, float]:
    """The ellipse, its points' scatter and its centre's standard error, in pixels. Fills in `weights`.

    Points come in order around (x, y). The ellipse has no size if none fits them.
    """
    count, tolerance = len(points), tolerance_px / radius
    if count < 8:
        return (x, y, 0.0, 0.0, 0.0), 0.0, 0.0
    terms = np.empty((6, count))
    for i in range(count):
        u, v = (points[i, 0] - x) / radius, (points[i, 1] - y) / radius
        terms[0, i], terms[1, i], terms[2, i] = u * u - v * v, 2 * u * v, 1.0
        terms[3, i], terms[4, i], terms[5, i] = u, v, u * u + v * v
    system, curve, misses = np.empty((5, 6)), np.empty(5), np.empty(count)
    if not _consensus(terms, tolerance, system, curve, weights, misses):
        return (x, y, 0.0, 0.0, 0.0), 0.0, 0.0
    scatter = tolerance / 2
    for _ in range(4):
        total = squares = 0.0
        for i in range(count):
            weights[i] = max(1 - (misses[i] / min(4.5 * scatter, 2 * tolerance)) ** 2, 0.0) ** 2  # Tukey's.
            total += weights[i]
            squares += weights[i] * misses[i] ** 2
        scatter = max(1.1 * math.sqrt(squares / max(total - 5, 1.0)), 0.03 / radius)
        if not _solve(terms, weights, _PULL * 4 * scatter**2, system, curve):
            return (x, y, 0.0, 0.0, 0.0), 0.0, 0.0
        _cost(terms, curve, tolerance, misses)
    p, q, f, d, e = curve[0], curve[1], curve[2], curve[3], curve[4]
    flat = math.hypot(p, q)
    u, v = ((1 + p) * d + q * e) / (2 - 2 * flat**2), (q * d + (1 - p) * e) / (2 - 2 * flat**2)
    size = max(f + (d * u + e * v) / 2, 0.0)
    major, minor = radius * math.sqrt(size / (1 - flat)), radius * math.sqrt(size / (1 + flat))
    # What elimination leaves on the diagonal for d and e is how well the points pin down the centre.
    error = scatter * math.sqrt((1 / system[3, 3] + 1 / system[4, 4]) / 2)
    return (
        (x + u * radius, y + v * radius, major, minor, math.atan2(q, p) / 2),
        scatter * radius,
        error * radius,
    )


@kernel
def _consensus(
    terms: Floats, tolerance: float, system: Floats, curve: Floats, weights: Floats, misses: Floats
) -> bool:
    """Try all the points, then one or two arcs of them. Leaves the best curve's distances in `misses`."""
    count = terms.shape[1]
    best, lowest = np.zeros(5), 1e30
    for trial in range(_TRIALS):
        # Multiples of irrational numbers spread the trials evenly, and the same way every time.
        start, gap = int(trial * 0.618034 % 1 * count), int((0.2 + trial * 0.414214 % 1 * 0.3) * count)
        length = count if trial == 0 else max(int((0.15 + trial * 0.732051 % 1 * 0.2) * count), 3)
        weights[:] = 0.0
        for i in range(start, start + length):
            weights[i - count if i >= count else i] = 1.0
            weights[(i + gap) % count] = 1.0
        if not _solve(terms, weights, _PULL * tolerance**2, system, curve):
            continue
        cost = _cost(terms, curve, tolerance, misses)
        if cost < lowest:
            lowest = cost
            for i in range(5):
                best[i] = curve[i]
        if lowest < (0.12 + 0.008 * trial) * count:
            break
    _cost(terms, best, tolerance, misses)
    return lowest < 1e30


@kernel
def _solve(terms: Floats, weights: Floats, pull: float, system: Floats, curve: Floats) -> bool:
    for row in range(5):
        for column in range(row, 6):
            total = 0.0
            for i in range(len(weights)):
                total += weights[i] * terms[row, i] * terms[column, i]
            system[row, column] = total
    system[0, 0] += pull
    system[1, 1] += pull
    for pivot in range(5):
        if system[pivot, pivot] < 1e-9:
            return False
        for row in range(pivot + 1, 5):
            factor = system[pivot, row] / system[pivot, pivot]
            for column in range(row, 6):
                system[row, column] -= factor * system[pivot, column]
    for row in range(4, -1, -1):
        total = system[row, 5]
        for column in range(row + 1, 5):
            total -= system[row, column] * curve[column]
        curve[row] = total / system[row, row]
    return bool(curve[0] ** 2 + curve[1] ** 2 < _FLATTEST**2)


@kernel
def _cost(terms: Floats, curve: Floats, tolerance: float, misses: Floats) -> float:
    """Each point's distance from the curve, to first order, and their sum with outliers capped."""
    p, q, f, d, e = curve[0], curve[1], curve[2], curve[3], curve[4]
    cost = 0.0
    for i in range(len(misses)):
        u, v = terms[3, i], terms[4, i]
        value = terms[5, i] - p * terms[0, i] - q * terms[1, i] - d * u - e * v - f
        slope = (2 * (u - p * u - q * v) - d) ** 2 + (2 * (v + p * v - q * u) - e) ** 2
        misses[i] = value / math.sqrt(slope + 1e-12)
        cost += min((misses[i] / tolerance) ** 2, 1.0)
    return cost
