"""Where a child looked. Each watcher takes samples in order, and answers whether it has seen enough."""

from collections import deque
from collections.abc import Sequence

from gazerig_protocol.messages.acuity import Procedure, Response
from gazerig_protocol.messages.base import Vec3
from gazerig_stimulus.gazing import Sample

LARGEST_OFFSET_DEG = 11.0  #: One eye's kappa, with room to spare.
_STEADY_S, _STEADY_DEG = 0.2, 1.8
_AGREEING, _AGREE_DEG, _REMEMBERED = 3, 2.5, 12
_LONGEST_GAP_S = 0.35  # A blink. A look could hide in a longer one.
# From straight ahead. A look at another screen must not void a trial, or only misses would be voided.
_ASTRAY_DEG = 45.0


class Offset:
    """The child's own error of gaze: what most of the latest looks at attention getters agree on."""

    def __init__(self) -> None:
        self.degrees, self.settled = 0j, False
        self._errors: deque[complex] = deque(maxlen=_REMEMBERED)

    def learn(self, error: complex) -> None:
        if abs(error) < LARGEST_OFFSET_DEG:
            self._errors.append(error)
            groups = (
                [other for other in self._errors if abs(other - one) < _AGREE_DEG] for one in self._errors
            )
            most = max(groups, key=len)
            self.degrees, self.settled = sum(most) / len(most), len(most) >= _AGREEING


class Lure:
    """Waits for a steady look near an attention getter."""

    def __init__(self, expected: complex, within_deg: float, least_s: float) -> None:
        self.caught = False
        self.fixation: complex | None = None  #: The latest steady gaze, wherever it was.
        self.eye_mm: Vec3 | None = None
        self._expected, self._within_deg, self._least_s = expected, within_deg, least_s
        self._mean, self._count, self._since_s = 0j, 0, 0.0

    def __call__(self, sample: Sample) -> bool:
        t_s, gaze, eye_mm = sample
        if gaze is None:
            return False
        if not self._count or abs(gaze - self._mean) > _STEADY_DEG:
            self._mean, self._count, self._since_s = gaze, 0, t_s
        self._count += 1
        self._mean += (gaze - self._mean) / self._count
        if t_s >= self._least_s and t_s - self._since_s >= _STEADY_S and self._count > 2:
            self.fixation, self.eye_mm = self._mean, eye_mm
            self.caught = abs(self._mean - self._expected) < self._within_deg
        return self.caught


class Judge:
    """The first place to hold the child's gaze is their choice.

    It is not told which place is the target, so a child who sees nothing is right by pure chance.
    """

    def __init__(
        self,
        procedure: Procedure,
        places: Sequence[complex],
        zone_deg: float,
        offset_deg: complex,
        on_one: bool,
    ) -> None:
        """`on_one` says that the child starts at one of the places, and needs time to leave it."""
        self._places, self._zone_deg = [place + offset_deg for place in places], zone_deg
        self._from_s = 0.5 if on_one else 0.0
        self._lead_s = 0.9 if on_one else 0.3 if procedure == "patch" else 0.5
        self._left_s = 2.25 if procedure == "patch" else 3.0  # Of tracked time.
        self.longest_s = 2 * self._left_s
        self.eye_mm: Vec3 | None = None
        self._dwells_s = [0.0] * len(places)
        self._latest_s = self._tracked_s = 0.0
        self._choice: int | None = None

    def __call__(self, sample: Sample) -> bool:
        t_s, gaze, eye_mm = sample
        step_s, self._latest_s = t_s - self._latest_s, t_s
        if t_s - self._tracked_s > _LONGEST_GAP_S:
            return True
        if gaze is None or abs(gaze) > _ASTRAY_DEG:
            return False
        nearest = min(distances := [abs(gaze - place) for place in self._places])
        self._tracked_s, self._left_s, self.eye_mm = t_s, self._left_s - step_s, self.eye_mm or eye_mm
        if nearest < self._zone_deg and t_s > self._from_s:
            place, dwells_s = distances.index(nearest), self._dwells_s
            dwells_s[place] += step_s
            if dwells_s[place] - sorted(dwells_s)[-2] >= self._lead_s:
                self._choice = place
        return self._choice is not None or self._left_s <= 0

    def response(self, target: int) -> Response:
        if self._choice is None:
            return "none" if self._left_s <= 0 else "void"
        return "hit" if self._choice == target else "wrong"
