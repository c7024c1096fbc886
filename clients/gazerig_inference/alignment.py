"""Notice a camera that has moved since the rig was measured: its rays to a pupil no longer meet another's."""

import statistics
from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from gazerig_inference.eyemodel.sighting import Sighting, Viewpoint
from gazerig_inference.screens import unit
from gazerig_protocol.rig import Vector

LIMIT_MM = 3.5  #: About a third of a degree at the usual distance.
_DEPTH_SHARE = 0.07  # How far glints alone may misplace an eye, as a share of its distance.
_OTHER_HEAD_MM = 90.0
_COMPARISONS, _ENOUGH = 9, 5
Pupils = tuple[Viewpoint, Sequence[tuple[float, float]]]


class Alignment:
    def __init__(self) -> None:
        self._gaps_mm: dict[tuple[str, ...], deque[float]] = defaultdict(lambda: deque(maxlen=_COMPARISONS))
        self.fault: str | None = None  #: For people, while any two cameras disagree.

    def compare(self, pupils: Sequence[Pupils], sightings: Sequence[Sighting]) -> None:
        """Take the pupils that two cameras show, and the eyes as they were fitted."""
        (one, one_px), (other, other_px) = pupils
        gaps_mm = [
            _gap_mm(
                one, one.point_mm(*a, eye.centre_mm), other, other.point_mm(*b, eye.centre_mm), eye.centre_mm
            )
            for eye in sightings
            for a in one_px
            for b in other_px
        ]
        if min(gaps_mm, default=np.inf) > _OTHER_HEAD_MM:
            return
        self._gaps_mm[tuple(sorted((one.name, other.name)))].append(min(gaps_mm))
        faults = [
            f"{' and '.join(pair)} disagree by {statistics.median(gaps):.0f} mm"
            for pair, gaps in self._gaps_mm.items()
            if len(gaps) >= _ENOUGH and statistics.median(gaps) > LIMIT_MM
        ]
        self.fault = None
        if faults:
            self.fault = (
                f"A camera has moved since the rig was measured: {'; '.join(faults)}. "
                "Measure it again with `gazerig geometry`."
            )


def _gap_mm(
    one: Viewpoint, on_one_mm: Vector, other: Viewpoint, on_other_mm: Vector, eye_mm: Vector
) -> float:
    """How far two rays miss each other, or by how much their meeting lies beyond any error in depth."""
    first, second = unit(on_one_mm - one.position_mm), unit(on_other_mm - other.position_mm)
    across = unit(np.cross(first, second))
    along, _, miss_mm = np.linalg.solve(
        np.column_stack([first, -second, across]), other.position_mm - one.position_mm
    )
    astray_mm = np.linalg.norm(one.position_mm + along * first - eye_mm) - _DEPTH_SHARE * along
    return float(max(abs(miss_mm), astray_mm))
