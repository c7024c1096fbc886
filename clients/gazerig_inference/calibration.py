"""Pick the fixation out of each look, and judge a model by its errors there."""

import bisect
import statistics
from collections import deque
from collections.abc import Sequence

import numpy as np

from gazerig_inference.eyemodel.sighting import Sighting
from gazerig_inference.models.base import Held, Model, Sample
from gazerig_inference.screens import Ray, unit
from gazerig_protocol.directions import angle_deg
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages.gaze import Look, PointError

MEMORY_S = 300
MAX_LOOKS = 500
_SPACING_NS = 30_000_000  # Samples closer than this add little to a fit.
_WINDOW_NS = 500_000_000  # The end of a look, by when the eyes have arrived and the head is still.
_STEADY_DEG = 1.0
_LEAST_SAMPLES, _JUDGED_SAMPLES = 3, 5
_UNSEEN_SHARE = 0.4  # A low lid can hide a whole row of targets from a camera above, and a fit needs few.
_SPARE_SHARE = 0.25  # Of the targets, which may be missed.


class History:
    """The last few minutes of sightings, and those of the looks last asked about, however old."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, Sample]] = deque()
        self._asked: dict[Look, Held] = {}

    def add(self, t_ns: int, sample: Sample) -> None:
        if (
            self._samples and t_ns < self._samples[-1][0] - 1_000_000_000
        ):  # A recording played from its start.
            self._samples.clear()
        if any(sample) and (not self._samples or t_ns - self._samples[-1][0] >= _SPACING_NS):
            self._samples.append((t_ns, sample))
            while self._samples[0][0] < t_ns - MEMORY_S * 1_000_000_000:
                self._samples.popleft()

    def held(self, looks: Sequence[Look], *, keep: bool = False) -> list[Held]:
        """One for each look; it has no samples if the eyes were not seen at rest."""
        if not 0 < len(looks) <= MAX_LOOKS:
            raise Refused(f"Give from 1 to {MAX_LOOKS} looks, not {len(looks)}.")
        times, samples = [t_ns for t_ns, _ in self._samples], [sample for _, sample in self._samples]
        found = []
        for look in looks:
            if look.end_ns <= look.start_ns:
                raise Refused(f"A look ends at {look.end_ns}, no later than it starts. Check its times.")
            # A blink at the very end must not cost the target, so reach back as far as the look's middle.
            first = bisect.bisect_left(
                times, min((look.start_ns + look.end_ns) // 2, max(look.start_ns, look.end_ns - _WINDOW_NS))
            )
            last = bisect.bisect_right(times, look.end_ns)
            if last > first:
                first = max(first, bisect.bisect_left(times, times[last - 1] - _WINDOW_NS))
            found.append(self._asked.get(look) or Held(look.target, _steady(samples[first:last])))
        if keep:
            self._asked = {look: held for look, held in zip(looks, found, strict=True) if held.samples}
        return found


def _steady(samples: Sequence[Sample]) -> list[Sample]:
    """Without the sightings that stray from their eye's median, and none if too few remain."""
    kept: list[list[list[Sighting]]] = [[[], []] for _ in samples]
    for side in (0, 1):
        for camera in {one.cameras[0] for sample in samples for one in sample[side]}:
            seen = [
                (n, one)
                for n, sample in enumerate(samples)
                for one in sample[side]
                if one.cameras[0] == camera
            ]
            middle = unit(np.median([one.direction for _, one in seen], 0))
            for n, one in seen:
                if angle_deg(one.direction, middle) < _STEADY_DEG:
                    kept[n][side].append(one)
    steady: list[Sample] = [sample for sample in kept if any(sample)]
    return steady if len(steady) >= max(_LEAST_SAMPLES, len(samples) / 2) else []


def measure(model: Model, held: Held) -> PointError:
    """The angle between the target and the mean gaze, for both eyes together and for each."""
    target_mm = model.screens.point_mm(held.target)
    both: list[Ray] = []
    each: tuple[list[Ray], list[Ray]] = ([], [])
    for sample in held.samples[:: max(len(held.samples) // _JUDGED_SAMPLES, 1)]:
        rays = []
        for side, sightings in enumerate(sample):
            if sightings and (ray := model.ray(side, sightings, stale=True)):
                rays.append(ray)
                each[side].append(ray)
        if rays:
            both.append(model.screens.combine(rays))

    def error_deg(rays: list[Ray]) -> float | None:
        if not rays:
            return None
        wanted = np.sum([unit(target_mm - ray.origin_mm) for ray in rays], 0)
        return angle_deg(unit(np.sum([ray.direction for ray in rays], 0)), unit(wanted))

    return PointError(held.target, error_deg(both), error_deg(each[0]), error_deg(each[1]))


def judge(
    points: Sequence[PointError], tolerance_deg: float, *, fitted: bool
) -> tuple[bool, float | None, str]:
    """Whether the errors are acceptable, their mean, and what to do about them.

    A fit sets aside a few targets that the subject missed. A check may not.
    """
    errors = [point.error_deg for point in points if point.error_deg is not None]
    if not errors:
        return (
            False,
            None,
            "The eyes were never seen at rest on a target. Check the camera views and try again.",
        )
    mean_deg = statistics.fmean(errors)
    bad = [
        n
        for n, point in enumerate(points, 1)
        if point.error_deg is None or point.error_deg > 2 * tolerance_deg
    ]
    counted = [error for error in errors if not fitted or error <= 2 * tolerance_deg]
    advice = f"Points to redo: {', '.join(map(str, bad))}." if bad else ""
    if counted and statistics.fmean(counted) > tolerance_deg:
        detail = (
            f"The mean error is {mean_deg:.2f} degrees and the limit is {tolerance_deg:g}. Calibrate again."
        )
        return False, mean_deg, f"{detail} {advice}".strip()
    unseen_share = _UNSEEN_SHARE if fitted else _SPARE_SHARE
    wrong = len(bad) - (len(points) - len(errors))
    if wrong > _SPARE_SHARE * len(errors) or len(bad) > unseen_share * len(points):
        return False, mean_deg, f"The subject missed {len(bad)} of {len(points)} targets. {advice}"
    return True, mean_deg, advice
