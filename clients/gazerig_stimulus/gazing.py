"""Gaze as an experiment watches it: a bearing from the seat, whatever the head is doing."""

import math
from typing import NamedTuple

import numpy as np

from gazerig_protocol.directions import bearing
from gazerig_protocol.fields import viewing_distance_mm
from gazerig_protocol.messages.base import Vec3
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.rig import Rig

_NEAREST, _FARTHEST = 0.6, 1.4  # Shares of the viewing distance, beyond which a face is not the subject's.


class Sample(NamedTuple):
    t_s: float  #: Since the view's onset.
    gaze: complex | None  #: None when the eyes were not tracked.
    eye_mm: Vec3 | None


class Sampler:
    def __init__(self, rig: Rig) -> None:
        self._seat_mm, self._distance_mm = np.array(rig.subject_mm), viewing_distance_mm(rig)

    def sample(self, gaze: Gaze, onset_ns: int) -> Sample:
        """The classifier's `neither` is taken for straight ahead, which is between its fields."""
        t_s = (gaze.t_ns - onset_ns) / 1e9
        if not gaze.origin_mm:
            return Sample(t_s, None, None)
        from_seat_mm = gaze.origin_mm - self._seat_mm
        ahead_mm = self._distance_mm + from_seat_mm[2]
        if not _NEAREST < ahead_mm / self._distance_mm < _FARTHEST:
            return Sample(t_s, None, None)
        if not gaze.direction:
            return Sample(t_s, 0j, gaze.origin_mm)
        reach_mm = ahead_mm / max(-gaze.direction[2], math.cos(math.radians(60)))
        return Sample(t_s, bearing(from_seat_mm + reach_mm * np.array(gaze.direction)), gaze.origin_mm)
