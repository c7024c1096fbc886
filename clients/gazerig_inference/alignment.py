"""Notice a camera that has moved since the rig was measured: it places an eye where another does not."""

import statistics
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from gazerig_inference.eyemodel.forward import POSITION
from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.screens import unit

# One camera tells an eye's distance from the size of its cornea, so the test is sharper once that is known.
# Before then unknown spectacles, too, may displace the eye.
_LIMIT_MM = {False: 7.0, True: 3.0}
_DEPTH_SHARE = {False: 0.15, True: 0.008}
_OTHER_HEAD_MM = 90.0
_COMPARISONS, _ENOUGH = 11, 6


class Alignment:
    def __init__(self) -> None:
        self.fault: str | None = None  #: For people, while any two cameras disagree.
        self._calibrated = False
        self._gaps_mm: dict[tuple[str, ...], deque[float]] = defaultdict(lambda: deque(maxlen=_COMPARISONS))

    def sharpen(self) -> None:
        """The subject's eyes are now known."""
        self._calibrated = True
        self._gaps_mm.clear()

    def compare(self, ones: Sequence[Sighting], others: Sequence[Sighting]) -> None:
        """Take the eyes as fitted from one camera alone, and from another."""
        gaps_mm = [self._gap_mm(one, other) for one in ones for other in others]
        if min(gaps_mm, default=np.inf) > _OTHER_HEAD_MM:
            return
        self._gaps_mm[tuple(sorted(ones[0].cameras + others[0].cameras))].append(min(gaps_mm))
        faults = [
            f"{' and '.join(pair)} disagree by {statistics.median(gaps):.0f} mm"
            for pair, gaps in self._gaps_mm.items()
            if sum(gap > _LIMIT_MM[self._calibrated] for gap in gaps) >= max(_ENOUGH, 0.7 * len(gaps))
        ]
        self.fault = None
        if faults:
            self.fault = (
                f"A camera has moved since the rig was measured: {'; '.join(faults)}. "
                "Measure it again with `gazerig geometry`."
            )

    def _gap_mm(self, one: Sighting, other: Sighting) -> float:
        """How far the rays to the eye miss each other, or meet beyond what an error in depth explains."""
        starts_mm = [eye.views[0, POSITION : POSITION + 3] for eye in (one, other)]
        reaches_mm = [one.centre_mm - starts_mm[0], other.centre_mm - starts_mm[1]]
        across = unit(np.cross(*reaches_mm))
        *shares, miss_mm = np.linalg.solve(
            np.column_stack([reaches_mm[0], -reaches_mm[1], across]), starts_mm[1] - starts_mm[0]
        )
        astray = abs(np.mean(shares) - 1) - _DEPTH_SHARE[self._calibrated]
        return float(max(abs(miss_mm), astray * np.linalg.norm(reaches_mm[0])))
