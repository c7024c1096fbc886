"""Robust least squares for one eye's state, from marks whose LEDs are known."""

import math

import numpy as np
from numpy.typing import NDArray

from gazerig_inference.eyemodel.anatomy import SPREADS
from gazerig_inference.eyemodel.forward import (
    CENTRE_SD,
    DOWN,
    EDGE,
    PUPIL_RADIUS,
    RADIUS_SD,
    RADIUS_THEN,
    RIGHT,
    SHIFTS,
    line_of_sight,
    misfits,
)
from gazerig_inference.eyemodel.vectors import helper, kernel, whole
from gazerig_protocol.rig import Matrix, Vector

Slopes = NDArray[np.float64]  #: Unknowns x marks x 2.
SHIFT_SD_MM = 0.7  #: How far two measured cameras may disagree about a point.
OUTLIER_SD = 2.5  #: Cauchy's scale: a mark this far off has half its weight.
_NUDGE = 1e-5


@helper
def differentiate(
    values: Vector,
    count: int,
    state: Vector,
    traits: Vector,
    head: Matrix,
    views: Matrix,
    leds: Matrix,
    marks: Matrix,
    errors: Matrix,
    slopes: Slopes,
) -> None:
    """How `errors` change with the first `count` of `values`, which is either `state` or `traits`."""
    for k in range(count):
        kept = values[k]
        values[k] += _NUDGE
        misfits(state, traits, head, views, leds, marks, slopes[k])
        values[k] = kept
        for n in range(len(marks)):
            for axis in range(2):
                slopes[k, n, axis] = (slopes[k, n, axis] - errors[n, axis]) / _NUDGE


@helper
def _normal_equations(
    state: Vector,
    expected: Vector,
    views: Matrix,
    marks: Matrix,
    errors: Matrix,
    slopes: Slopes,
    scale: float,
    system: Matrix,
) -> None:
    """Fill the lower triangle of `system`, and its last row with the gradient."""
    size, row = len(state), np.empty(SHIFTS + 2)
    for i in range(size + 1):
        for j in range(size):
            system[i, j] = 0.0
    for i in range(size):
        mean, sd = 0.0, SHIFT_SD_MM
        if i < 3:
            mean, sd = expected[i], expected[CENTRE_SD]
        elif i == PUPIL_RADIUS:
            mean, sd = expected[RADIUS_THEN], expected[RADIUS_SD]
        elif i < SHIFTS:  # Gaze is never drawn towards where it was.
            mean, sd = state[i], 10.0
        system[i, i], system[size, i] = 1 / sd**2, (state[i] - mean) / sd**2
    for n in range(len(marks)):
        view = int(marks[n, 0])
        weight = 1 / (1 + (errors[n, 0] ** 2 + errors[n, 1] ** 2) / scale**2)
        for axis in range(1 if marks[n, 1] == EDGE else 2):
            row[SHIFTS] = row[SHIFTS + 1] = 0.0
            for i in range(SHIFTS):
                row[i] = slopes[i, n, axis]
            for i in range(3):  # A view's shift acts as a movement of the eye would.
                row[SHIFTS] += row[i] * views[view, RIGHT + i]
                row[SHIFTS + 1] += row[i] * views[view, DOWN + i]
            for i in range(SHIFTS + 2):
                at, pull = i if i < SHIFTS else i + 2 * view, weight * row[i]
                system[size, at] += pull * errors[n, axis]
                for j in range(i + 1):
                    system[at, j if j < SHIFTS else j + 2 * view] += pull * row[j]


@helper
def _factorise(system: Matrix) -> None:
    """Cholesky in place. The extra last row is carried through the forward substitution."""
    for i in range(system.shape[0]):
        for j in range(min(i + 1, system.shape[1])):
            total = system[i, j]
            for k in range(j):
                total -= system[i, k] * system[j, k]
            system[i, j] = math.sqrt(max(total, 1e-12)) if i == j else total / system[j, j]


@helper
def variance(system: Matrix, unknown: int) -> float:
    """Of one unknown, from the factorised system."""
    column, total = np.empty(system.shape[1]), 0.0
    for i in range(unknown, len(column)):
        value = 1.0 if i == unknown else 0.0
        for k in range(unknown, i):
            value -= system[i, k] * column[k]
        column[i] = value / system[i, i]
        total += column[i] ** 2
    return total


@helper
def settle(
    state: Vector,
    traits: Vector,
    head: Matrix,
    expected: Vector,
    views: Matrix,
    leds: Matrix,
    marks: Matrix,
    scale: float,
    errors: Matrix,
    system: Matrix,
) -> None:
    """Move `state` to the best fit, trusting outliers less at each step from `scale` down."""
    size, slopes, moved = len(state), np.empty((SHIFTS, len(marks), 2)), 1.0
    misfits(state, traits, head, views, leds, marks, errors)
    for _ in range(10):
        if moved > 0.03:  # Until the eye has turned this far, the old slopes serve.
            differentiate(state, whole(SHIFTS), state, traits, head, views, leds, marks, errors, slopes)
            moved = 0.0
        _normal_equations(state, expected, views, marks, errors, slopes, scale, system)
        _factorise(system)
        for i in range(size - 1, -1, -1):
            for k in range(i + 1, size):
                system[size, i] -= system[k, i] * system[size, k]
            system[size, i] /= system[i, i]
            state[i] -= system[size, i]
        misfits(state, traits, head, views, leds, marks, errors)
        step = abs(system[size, 3]) + abs(system[size, 4]) + 1e-3 * abs(system[size, 2])
        moved += step
        if scale <= OUTLIER_SD and step < 4e-4:
            break
        scale = max(scale / 3, OUTLIER_SD)


@kernel
def refit(
    state: Vector, traits: Vector, head: Matrix, expected: Vector, views: Matrix, leds: Matrix, marks: Matrix
) -> tuple[Matrix, Slopes, Matrix]:
    """Settle `state` under new traits. Returns the misfits, their slopes, and the gaze ray's.

    Slopes are by the state without its shifts, then by each trait. The ray itself is the last row of its own.
    """
    errors, system = np.empty((len(marks), 2)), np.empty((len(state) + 1, len(state)))
    settle(state, traits, head, expected, views, leds, marks, 3 * OUTLIER_SD, errors, system)
    unknowns = SHIFTS + len(SPREADS)
    slopes, rays = np.empty((unknowns, len(marks), 2)), np.empty((unknowns + 1, 6))
    line_of_sight(state, traits, head, rays[unknowns])
    for values, first, count in ((state, 0, SHIFTS), (traits, SHIFTS, len(traits))):
        differentiate(values, count, state, traits, head, views, leds, marks, errors, slopes[first:])
        for k in range(count):
            kept = values[k]
            values[k] += _NUDGE
            line_of_sight(state, traits, head, rays[first + k])
            values[k] = kept
            for i in range(6):
                rays[first + k, i] = (rays[first + k, i] - rays[unknowns, i]) / _NUDGE
    return errors, slopes, rays
