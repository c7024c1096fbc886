"""3-vectors as tuples, which compiled code keeps in registers."""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit

from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.rig import Matrix

_Function = TypeVar("_Function", bound=Callable[..., Any])
# Not the whole of fast math: a fit that diverges must still be able to tell.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "arcp", "reassoc", "nsz"}, "error_model": "numpy"}


#: Numba compiles a function again for each literal integer that it is passed, unless it is cast.
whole = cast(Callable[[int], int], np.int64)


def kernel(function: _Function) -> _Function:
    return cast(_Function, njit(cache=True, nogil=True, **_OPTIONS)(function))


def helper(function: _Function) -> _Function:
    """For functions that only kernels call, which compile faster without a wrapper for Python."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, njit(**options)(function))


@helper
def inner(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def minus(a: Vec3, b: Vec3) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def plus(a: Vec3, scale: float, b: Vec3) -> Vec3:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@helper
def normalised(a: Vec3) -> Vec3:
    return plus((0.0, 0.0, 0.0), 1 / math.sqrt(inner(a, a)), a)


@helper
def triple(table: Matrix, row: int, first: int) -> Vec3:
    return table[row, first], table[row, first + 1], table[row, first + 2]


@helper
def carried(a: Vec3, start: Vec3, end: Vec3) -> Vec3:
    """A vector at right angles to `start`, after the shortest rotation from `start` to `end`."""
    return plus(a, -inner(a, end) / (1 + inner(start, end)), plus(start, 1.0, end))
