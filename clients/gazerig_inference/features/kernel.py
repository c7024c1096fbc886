"""How the per-pixel loops are compiled, and the two that they all use."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
Floats = NDArray[np.float64]
Levels = NDArray[np.float32]

_RING_X, _RING_Y = (wave(np.pi * np.arange(16) / 8) for wave in (np.cos, np.sin))
_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    compiler = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
    return cast(_Function, compiler(function))


def frozen(image: Image) -> Image:
    """Numba compiles once for each kind of array, so every picture enters as the same kind."""
    if image.dtype != np.uint8 or image.ndim != 2:
        raise ValueError(f"Expected a grey 8-bit picture, not {image.dtype} of shape {image.shape}.")
    view = np.ascontiguousarray(image).view()
    view.flags.writeable = False
    return view


@kernel
def sample(image: Image, x: float, y: float) -> float:
    """Bilinear interpolation; beyond the border, the border's level."""
    x = min(max(x, 0.0), image.shape[1] - 1.001)
    y = min(max(y, 0.0), image.shape[0] - 1.001)
    left, top = np.uint32(x), np.uint32(y)  # Unsigned, so that Numba leaves out its wrap-around.
    right, bottom = np.uint32(left + 1), np.uint32(top + 1)
    across, down = x - left, y - top
    upper = image[top, left] * (1 - across) + image[top, right] * across
    lower = image[bottom, left] * (1 - across) + image[bottom, right] * across
    return float(upper + (lower - upper) * down)


@kernel
def quantile(values: Floats, share: float) -> float:
    """By bisection, to a 4000th of the range: quicker than sorting, to compile and to run."""
    low, high = 1e30, -1e30
    for i in range(len(values)):
        low, high = min(low, values[i]), max(high, values[i])
    for _ in range(12):
        middle, below = (low + high) / 2, 0
        for i in range(len(values)):
            below += values[i] <= middle
        if below < share * len(values):
            low = middle
        else:
            high = middle
    return high


@kernel
def ring_level(image: Image, x: float, y: float, radius: float, share: float) -> float:
    """A quantile of the levels on a circle."""
    levels = np.empty(16)
    for i in range(16):
        levels[i] = sample(image, x + radius * _RING_X[i], y + radius * _RING_Y[i])
    return quantile(levels, share)
