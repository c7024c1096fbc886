"""One pass over a recording's pulses, into tallies whose size does not depend on its length."""

import math
from collections import Counter

import numpy as np

from gazerig_dataset.progress import Progress, tracked
from gazerig_dataset.pulses import Pulse, pulses
from gazerig_dataset.quality import TargetScorer, fixation_windows
from gazerig_dataset.recording import Recording
from gazerig_dataset.shelf import FOREVER_NS
from gazerig_protocol.directions import bearing
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.messages.gaze import Gaze

TIME_BINS = 1500
MAP_CELLS = 96  # Across each screen.
TRACES = ("yaw_deg", "pitch_deg", "left_mm", "right_mm", "valid")


class Spread:
    """A distribution, kept to three significant digits."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()

    def add(self, value_ns: int) -> None:
        self._counts[round(value_ns, 3 - len(str(abs(value_ns))))] += 1

    def quantile_ms(self, share: float) -> float:
        left = share * self._counts.total()
        for value_ns in sorted(self._counts):
            if (left := left - self._counts[value_ns]) <= 0:
                return value_ns / 1e6
        return math.nan


class Survey:
    def __init__(self, recording: Recording, progress: Progress) -> None:
        self.pulses = self.valid = self.calibrated = 0
        self.reasons: Counter[str] = Counter()
        self.models: set[str] = set()
        self.exposures_us: set[float] = set()
        self.jitter, self.uncertainty, self.bundle_latency, self.gaze_latency = (Spread() for _ in range(4))
        self.maps: dict[str, Counter[tuple[int, int]]] = {s.name: Counter() for s in recording.rig.screens}
        self._cell_px = {screen.name: screen.size_px[0] / MAP_CELLS for screen in recording.rig.screens}
        self._live = recording.manifest.source == "live"
        self._first_ns = recording.first_ns
        total = recording.count(Bundle)
        last_ns = recording.bundle(t_ns=FOREVER_NS).t_ns
        self.duration_s = max(0, last_ns - self._first_ns) / 1e9 + 1 / recording.manifest.rate_hz
        self._bins = max(1, min(TIME_BINS, total // 2))
        self._sums = {name: [0.0] * self._bins for name in TRACES}
        self._counts = {name: [0] * self._bins for name in TRACES}
        self._steps = self._stepped_ns = 0
        self._last: Bundle | None = None
        self._last_step_ns: int | None = None
        scorer = TargetScorer(recording.rig, fixation_windows(recording))
        for row in tracked(pulses(recording), "Measuring", total, progress):
            self._add(row)
            scorer.add(row)
        scorer.close_window()
        self.targets = scorer.scores

    @property
    def rate_hz(self) -> float:
        return 1e9 * self._steps / self._stepped_ns if self._stepped_ns else math.nan

    def trace(self, name: str) -> tuple[list[float], list[float]]:
        """Times in seconds, and the mean in each stretch of time; NaN where there is no sample."""
        times_s = (np.arange(self._bins) + 0.5) * self.duration_s / self._bins
        pairs = zip(self._sums[name], self._counts[name], strict=True)
        return times_s.tolist(), [total / count if count else math.nan for total, count in pairs]

    def _add(self, row: Pulse) -> None:
        self.pulses += 1
        place = min(
            max(int((row.t_ns - self._first_ns) / 1e9 / self.duration_s * self._bins), 0), self._bins - 1
        )
        self._note("valid", place, row.reason is None)
        if row.reason:
            self.reasons[row.reason] += 1
        if row.bundle:
            self._add_timing(row.bundle)
        if row.gaze:
            self._add_gaze(row.gaze, place)

    def _add_timing(self, bundle: Bundle) -> None:
        self.exposures_us.add(round(bundle.exposure_us))
        if self._live:
            self.uncertainty.add(bundle.t_uncertainty_ns)
            self.bundle_latency.add(bundle.sent_ns - bundle.t_ns)
        last, step_ns = self._last, None
        if last and (last.run, last.pulse + 1) == (bundle.run, bundle.pulse):
            step_ns = bundle.t_ns - last.t_ns
            if self._last_step_ns is not None:
                self.jitter.add(abs(step_ns - self._last_step_ns))
            if step_ns < 2 * (self._last_step_ns or 0):  # Not a time when the cameras were stopped.
                self._steps, self._stepped_ns = self._steps + 1, self._stepped_ns + step_ns
        self._last, self._last_step_ns = bundle, step_ns

    def _add_gaze(self, gaze: Gaze, place: int) -> None:
        self.models.add(gaze.model)
        if self._live:
            self.gaze_latency.add(gaze.sent_ns - gaze.t_ns)
        self._note("left_mm", place, gaze.left.pupil_mm)
        self._note("right_mm", place, gaze.right.pupil_mm)
        if gaze.valid:
            self.valid += 1
            self.calibrated += gaze.calibrated
            if gaze.direction:
                towards = bearing(gaze.direction)
                self._note("yaw_deg", place, towards.real)
                self._note("pitch_deg", place, towards.imag)
            if point := gaze.point:
                cell_px = self._cell_px[point.screen]
                self.maps[point.screen][int(point.x_px // cell_px), int(point.y_px // cell_px)] += 1

    def _note(self, name: str, place: int, value: float | None) -> None:
        if value is not None:
            self._sums[name][place] += value
            self._counts[name][place] += 1
