"""Notice a camera that has moved since the rig was measured: it places an eye where another does not.

Two cameras' rays to an eye should meet. A camera that turns in the plane of both rays leaves them meeting,
but no longer at the distance that the size of the cornea gives. That size differs between people, so the
second test applies only to cameras that have been seen to agree about this subject.
"""

import math
import statistics
from collections import defaultdict, deque

import numpy as np

from gazerig_inference.eyemodel.forward import POSITION
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.screens import unit

_MISS_MM = 7.0  # Spectacles that are not yet known displace an eye by less.
_AGREED_MM, _DISAGREED_MM = 2.0, 4.5
_DEPTH_SHARE = {False: 0.005, True: 0.04}  # The error of one camera's distance, without and with spectacles.
_COMPARISONS, _ENOUGH = 11, 8
Pair = tuple[str, ...]


class Alignment:
    def __init__(self) -> None:
        self.fault: str | None = None  #: For people, while any two cameras disagree.
        self._gaps_mm: dict[Pair, deque[float]] = defaultdict(lambda: deque(maxlen=_COMPARISONS))
        self._misses_mm: dict[Pair, deque[float]] = defaultdict(lambda: deque(maxlen=_COMPARISONS))
        self._agreed: set[Pair] = set()
        self._settled = False

    def settle(self) -> None:
        """The subject's traits are fixed from now on."""
        self._settled = True
        self._agreed.clear()
        self._gaps_mm.clear()

    def compare(self, one: Sighting, other: Sighting, *, glasses: bool) -> None:
        """Take an eye as fitted from one camera alone, and from another."""
        pair = tuple(sorted(one.cameras + other.cameras))
        scale, miss_mm = triangulate(one, other)
        distance_mm = math.dist(one.centre_mm, one.views[0, POSITION : POSITION + 3])
        self._misses_mm[pair].append(miss_mm)
        self._gaps_mm[pair].append(max(miss_mm, (abs(scale - 1) - _DEPTH_SHARE[glasses]) * distance_mm))
        if self._settled and sum(gap < _AGREED_MM for gap in self._gaps_mm[pair]) >= _ENOUGH / 2:
            self._agreed.add(pair)
        faults = [
            f"{' and '.join(names)} disagree by {gap:.0f} mm"
            for names in self._misses_mm
            if (gap := self._gap_mm(names))
        ]
        self.fault = None
        if faults:
            self.fault = (
                f"A camera has moved since the rig was measured: {'; '.join(faults)}. "
                "Measure it again with `gazerig geometry`."
            )

    def _gap_mm(self, pair: Pair) -> float | None:
        gaps, limit = (
            (self._gaps_mm[pair], _DISAGREED_MM)
            if pair in self._agreed
            else (self._misses_mm[pair], _MISS_MM)
        )
        return statistics.median(gaps) if sum(gap > limit for gap in gaps) >= _ENOUGH else None


def triangulate(one: Sighting, other: Sighting) -> tuple[float, float]:
    """Where two cameras' rays to an eye meet, as a multiple of the distances they gave; and their miss."""
    starts_mm = [eye.views[0, POSITION : POSITION + 3] for eye in (one, other)]
    reaches_mm = [one.centre_mm - starts_mm[0], other.centre_mm - starts_mm[1]]
    system = np.column_stack([reaches_mm[0], -reaches_mm[1], unit(np.cross(reaches_mm[0], reaches_mm[1]))])
    first, second, miss_mm = np.linalg.lstsq(system, starts_mm[1] - starts_mm[0], rcond=None)[0].tolist()
    return (first + second) / 2, abs(miss_mm)
