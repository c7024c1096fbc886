"""An ellipse through outline points of which many may belong to lids, lashes or glints.

Points are scaled to about the unit circle, and fitted by the curve

    x^2 + y^2 = p (x^2 - y^2) + q 2xy + d x + e y + f

which is linear in its five terms and favours no direction. A circle has p = q = 0, so a mild
pull on those two keeps a short arc from turning into a long, thin ellipse.
"""

import math

import numpy as np

from gazerig_inference.features.kernel import Floats, kernel, quantile

Shape = tuple[float, float, float, float, float]  #: x, y, major and minor semi-axis, angle in radians.

_TRIALS = 48
_FLATTEST = 0.85  # Of hypot(p, q): a minor axis 0.28 of the major.
_PULL = 400.0  # On p and q, for each unit of the points' variance.
_OUTSIDE_COST = 2.0  # Lids and glints only ever cut into a pupil, so a point just outside counts more.
_SUMS = 20  # The normal equations' upper triangle, with their right-hand side.

# Where each trial's two arcs start and how long they are, as shares of the points. Multiples of
# irrational numbers spread them evenly, and the same way every time.
_STARTS, _GAPS, _LENGTHS = (np.arange(_TRIALS) * step % 1 for step in (0.618034, 0.414214, 0.732051))


@kernel
def fit_ellipse(
    points: Floats, x: float, y: float, radius: float, tolerance_px: float, weights: Floats
) -> tuple[Shape, float, float]:
    """The ellipse, its points' scatter and its centre's standard error, in pixels. Fills in `weights`.

    Points come in order around (x, y). The ellipse has no size if none fits them.
    """
    count, nothing = len(points), ((x, y, 0.0, 0.0, 0.0), 0.0, 0.0)
    if count < 8:
        return nothing
    terms = np.empty((6, count))
    for i in range(count):
        u, v = (points[i, 0] - x) / radius, (points[i, 1] - y) / radius
        terms[0, i], terms[1, i], terms[2, i] = u * u - v * v, 2 * u * v, 1.0
        terms[3, i], terms[4, i], terms[5, i] = u, v, u * u + v * v
    system, curve, misses = np.empty((5, 6)), np.empty(5), np.empty(count)
    tolerance = _consensus(terms, tolerance_px / radius, system, curve, misses)
    if tolerance <= 0:
        return nothing
    scatter, noise = tolerance / 2, 1.5 * _jitter(misses)
    for _ in range(3):
        total = squares = 0.0
        reach = min(4.5 * scatter, 2 * tolerance)
        for i in range(count):
            weights[i] = max(1 - (misses[i] / reach) ** 2, 0.0) ** 2  # Tukey's biweight.
            total += weights[i]
            squares += weights[i] * misses[i] ** 2
        scatter = max(1.1 * math.sqrt(squares / max(total - 5, 1.0)), 0.03 / radius)
        for row in range(5):
            for column in range(row, 6):
                total = 0.0
                for i in range(count):
                    total += weights[i] * terms[row, i] * terms[column, i]
                system[row, column] = total
        # Scatter beyond the noise may be the pull's own doing, and must not strengthen it.
        if not _solve(system, _PULL * 4 * min(scatter, noise) ** 2, curve):
            return nothing
        _measure_misses(terms, curve, misses)
    p, q, f, d, e = curve[0], curve[1], curve[2], curve[3], curve[4]
    flat = math.hypot(p, q)
    u, v = ((1 + p) * d + q * e) / (2 - 2 * flat**2), (q * d + (1 - p) * e) / (2 - 2 * flat**2)
    size = max(f + (d * u + e * v) / 2, 0.0)
    major, minor = radius * math.sqrt(size / (1 - flat)), radius * math.sqrt(size / (1 + flat))
    # Elimination leaves the information on d and e in the last two rows.
    variance = 1 / system[3, 3] + (1 + (system[3, 4] / system[3, 3]) ** 2) / system[4, 4]
    shape = (x + u * radius, y + v * radius, major, minor, math.atan2(q, p) / 2)
    return shape, scatter * radius, scatter * radius * math.sqrt(variance / 2)


@kernel
def _consensus(terms: Floats, loosest: float, system: Floats, curve: Floats, misses: Floats) -> float:
    """Try all the points, then pairs of arcs. Leaves the best curve's distances in `misses`.

    Returns the tolerance that it used, or 0 if no trial gave an ellipse.
    """
    count = terms.shape[1]
    running = _running_sums(terms)
    best, lowest, tolerance = np.zeros(5), 1e30, loosest
    for trial in range(_TRIALS):
        first = int(_STARTS[trial] * count)
        second = (first + int((0.2 + 0.3 * _GAPS[trial]) * count)) % count
        length = max(int((0.15 + 0.2 * _LENGTHS[trial]) * count), 3)
        k = 0
        for row in range(5):
            for column in range(row, 6):
                arcs = running[first + length, k] - running[first, k]
                arcs += running[second + length, k] - running[second, k]
                system[row, column] = arcs if trial else running[count, k]
                k += 1
        if not _solve(system, _PULL * tolerance**2, curve):
            continue
        _measure_misses(terms, curve, misses)
        if trial == 0:  # No looser than the points' own noise asks, or the corners that a lid makes pass.
            tolerance = min(0.3 * loosest + 3 * _jitter(misses), loosest)
        cost = 0.0
        for i in range(count):
            cost += min((misses[i] / tolerance) ** 2, _OUTSIDE_COST if 0 < misses[i] < 0.2 else 1.0)
        if cost < lowest:
            lowest = cost
            for i in range(5):
                best[i] = curve[i]
        if lowest < (0.1 + 0.005 * trial) * count:
            break
    _measure_misses(terms, best, misses)
    return tolerance if lowest < 1e30 else 0.0


@kernel
def _running_sums(terms: Floats) -> Floats:
    """Any arc's normal equations are the difference of two rows. They run half-way round again."""
    count = terms.shape[1]
    running = np.empty((count + count // 2 + 1, _SUMS))
    for k in range(_SUMS):
        running[0, k] = 0.0
    for i in range(count):
        k = 0
        for row in range(5):
            for column in range(row, 6):
                running[i + 1, k] = running[i, k] + terms[row, i] * terms[column, i]
                k += 1
    for i in range(1, count // 2 + 1):
        for k in range(_SUMS):
            running[count + i, k] = running[count, k] + running[i, k]
    return running


@kernel
def _jitter(misses: Floats) -> float:
    """How far points lie from their neighbours' line, which a wrong curve hardly changes."""
    lag = 1 + len(misses) // 40
    bends = np.empty(len(misses) - 2 * lag)
    for i in range(len(bends)):
        bends[i] = abs(misses[i + lag] - (misses[i] + misses[i + 2 * lag]) / 2)
    return quantile(bends, 0.6)


@kernel
def _solve(system: Floats, pull: float, curve: Floats) -> bool:
    system[0, 0] += pull
    system[1, 1] += pull
    return solve(system, curve) and bool(curve[0] ** 2 + curve[1] ** 2 < _FLATTEST**2)


@kernel
def solve(system: Floats, curve: Floats) -> bool:
    """Five normal equations, given as an upper triangle and a right-hand side. False if they are singular."""
    for pivot in range(5):
        if system[pivot, pivot] < 1e-9:
            return False
        curve[pivot] = 1 / system[pivot, pivot]
        for row in range(pivot + 1, 5):
            factor = system[pivot, row] * curve[pivot]
            for column in range(row, 6):
                system[row, column] -= factor * system[pivot, column]
    for row in range(4, -1, -1):
        total = system[row, 5]
        for column in range(row + 1, 5):
            total -= system[row, column] * curve[column]
        curve[row] *= total
    return True


@kernel
def _measure_misses(terms: Floats, curve: Floats, misses: Floats) -> None:
    """Each point's distance outside the curve, to first order."""
    p, q, f, d, e = curve[0], curve[1], curve[2], curve[3], curve[4]
    for i in range(len(misses)):
        u, v = terms[3, i], terms[4, i]
        value = terms[5, i] - p * terms[0, i] - q * terms[1, i] - d * u - e * v - f
        slope = (2 * (u - p * u - q * v) - d) ** 2 + (2 * (v + p * v - q * u) - e) ** 2
        misses[i] = value / math.sqrt(slope + 1e-12)
