"""Accuracy and precision at known targets, as Niehorster et al.'s ETDQualitizer defines them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gazerig_dataset.pulses import Pulse
from gazerig_dataset.recording import Recording
from gazerig_protocol.messages.gaze import EyeGaze, Gaze, Look, ScreenPoint
from gazerig_protocol.messages.stimulus import Stimulus
from gazerig_protocol.rig import Rig, Screen

EYES = ("both", "left", "right")
WINDOW_NS = 500_000_000
ARRIVAL_NS = 500_000_000  # What a subject needs to reach a target.
_BCEA_SHARE = 0.68
_LEAST_SAMPLES = 3


@dataclass(frozen=True)
class Quality:
    """One eye at one target. Angles are NaN if it gave too few samples."""

    accuracy_deg: float
    rms_s2s_deg: float
    std_deg: float
    bcea_deg2: float
    invalid_share: float
    offset_deg: tuple[float, float]  #: Rightwards and downwards from the target.


def fixation_windows(recording: Recording) -> Iterator[Look]:
    """The last half second of each target. A calibration's own targets would flatter it, and are left out."""
    for shown, following in itertools.pairwise(recording.messages(Stimulus)):
        lasted_ns = following.t_ns - shown.t_ns
        if shown.target and shown.phase != "calibration" and lasted_ns >= ARRIVAL_NS + WINDOW_NS:
            yield Look(shown.target, following.t_ns - WINDOW_NS, following.t_ns)


class TargetScorer:
    """Feed it every pulse in order, and it scores each window as that closes."""

    def __init__(self, rig: Rig, windows: Iterator[Look]) -> None:
        self.scores: list[tuple[Look, dict[str, Quality]]] = []
        self._rig, self._windows = rig, windows
        self._window = next(windows, None)
        self._samples: list[Gaze | None] = []

    def add(self, row: Pulse) -> None:
        while self._window and row.t_ns > self._window.end_ns:
            self.close_window()
        if self._window and row.t_ns >= self._window.start_ns:
            self._samples.append(row.gaze)

    def close_window(self) -> None:
        if self._window and self._samples:
            target, samples = self._window.target, self._samples
            screen = self._rig.screen(target.screen)
            scores = {
                eye: measure(screen, target, [getattr(gaze, eye, gaze) for gaze in samples]) for eye in EYES
            }
            self.scores.append((self._window, scores))
        self._window, self._samples = next(self._windows, None), []


def measure(screen: Screen, target: ScreenPoint, samples: Sequence[Gaze | EyeGaze | None]) -> Quality:
    """Angles are those of the gaze's point on the target's screen, seen from the eye's mean place.

    So a head that moves while the eyes hold the target adds nothing to them.
    """
    rays = np.full((len(samples), 2, 3), np.nan)
    for row, sample in zip(rays, samples, strict=True):
        if sample and not sample.reason and sample.origin_mm and sample.direction:
            row[:] = sample.origin_mm, sample.direction
    valid = ~np.isnan(rays[:, 0, 0])
    invalid_share = float(1 - valid.mean())
    if valid.sum() < _LEAST_SAMPLES:
        return Quality(math.nan, math.nan, math.nan, math.nan, invalid_share, (math.nan, math.nan))
    axes = screen.rotation * (1, -1, -1)  # Right, down and into the screen.
    origins, directions = (rays[:, 0] - screen.centre_mm) @ axes, rays[:, 1] @ axes
    eye = origins[valid].mean(0)
    reach = np.abs(origins[:, 2:] / np.maximum(np.abs(directions[:, 2:]), 1e-9))
    seen = origins + reach * directions - eye
    seen /= np.linalg.norm(seen, axis=1, keepdims=True)
    wanted = (screen.point_mm(target.x_px, target.y_px) - screen.centre_mm) @ axes - eye
    mean = seen[valid].mean(0)
    accuracy_deg = math.degrees(math.atan2(np.linalg.norm(np.cross(mean, wanted)), mean @ wanted))
    x, y, z = np.vstack([seen, mean, wanted]).T
    *fick, centre, aim = np.degrees([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]).T
    angles = np.array(fick)
    steps = np.square(np.diff(angles, axis=0)).sum(1)[valid[1:] & valid[:-1]]
    spread = np.cov(angles[valid].T)
    return Quality(
        accuracy_deg,
        math.sqrt(steps.mean()) if len(steps) else math.nan,
        math.sqrt(angles[valid].var(0).sum()),
        -2 * math.pi * math.log(1 - _BCEA_SHARE) * math.sqrt(max(0, np.linalg.det(spread))),
        invalid_share,
        (float(centre[0] - aim[0]), float(centre[1] - aim[1])),
    )
