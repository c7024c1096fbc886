"""How a Grasshopper3 answers its trigger input."""

import random
from collections import Counter
from typing import NamedTuple

from gazerig_protocol.rig import Camera as CameraSpec
from gazerig_sim.devices.box import Flash
from gazerig_sim.devices.camera_nodes import CameraNodes
from gazerig_sim.devices.oscillator import Oscillator

#: What can go wrong with a single frame.
MISHAPS = ("miss", "late", "lose", "incomplete", "stamp_jump", "zero_stamp", "repeat_stamp")

_SKEW = 150e-6
_TRIGGER_LATENCY_NS = 4000
_STAMP_JITTER_NS = 1000
_STAMP_WRAP_NS = 128_000_000_000
_DEAF_TRIGGERS, _DEAF_TRIGGERS_AFTER_POWER_UP = 2, 5


class Exposure(NamedTuple):
    start_ns: int
    end_ns: int
    read_out_ns: int  #: When the last row has left the camera.
    frame_id: int
    stamp_ns: int
    lit_share: float  #: Of the exposure that the flash overlapped.
    fate: str  #: `whole`, `incomplete` or `lose`.


class Camera:
    def __init__(self, spec: CameraSpec, rng: random.Random, now_ns: int) -> None:
        self.spec = spec
        self.mishaps: Counter[str] = Counter()  #: Each strikes that many of the coming frames.
        self._rng = rng
        self._skew = rng.uniform(-_SKEW, _SKEW)
        self.power_on(now_ns)

    def power_on(self, now_ns: int) -> None:
        self.nodes = CameraNodes(self.spec)
        self._clock = Oscillator(self._rng, now_ns, self._skew, self._rng.randrange(10**12))
        self._frame_id = self._rng.randrange(1000)
        self._deaf_after_begin = _DEAF_TRIGGERS_AFTER_POWER_UP
        self._deaf = self._end_ns = self._read_out_ns = self._stamp_ns = 0

    def begin(self) -> None:
        self.nodes.acquiring = True
        self._deaf, self._deaf_after_begin = self._deaf_after_begin, _DEAF_TRIGGERS

    def trigger(self, flash: Flash) -> list[Exposure]:
        """Usually one exposure. None leaves a gap in the ids, and a trigger held too long gives two."""
        nodes = self.nodes
        if (
            not nodes.acquiring
            or nodes["TriggerMode"] != "On"
            or nodes["TriggerSource"] != self.spec.trigger_line
        ):
            return []
        if self._deaf:
            self._deaf -= 1
            return []
        if self._strikes("miss"):
            return []
        on_falling_edge = nodes["TriggerActivation"] == "FallingEdge" or self._strikes("late")
        t_ns = flash.t_ns + _TRIGGER_LATENCY_NS + on_falling_edge * flash.trigger_ns
        overlap = nodes["TriggerOverlap"] == "ReadOut"
        if t_ns < (self._end_ns if overlap else self._read_out_ns):
            return []
        exposures = [self._expose(t_ns, flash)]
        if overlap and flash.t_ns + flash.trigger_ns > self._end_ns:
            exposures.append(self._expose(self._end_ns, flash))
        return exposures

    def _expose(self, t_ns: int, flash: Flash) -> Exposure:
        exposure_ns = round(1000 * self.nodes["ExposureTime"])
        start_ns = max(t_ns, self._read_out_ns - exposure_ns)  # It cannot end during the last readout.
        self._end_ns = start_ns + exposure_ns
        self._read_out_ns = self._end_ns + round(self.nodes.readout_ns / (1 + self._skew))
        self._frame_id = (self._frame_id + 1) % 2**32
        if not self._strikes("repeat_stamp"):
            self._stamp_ns = self._clock.read_ns(self._end_ns) + self._rng.randrange(_STAMP_JITTER_NS)
        stamp_ns = self._stamp_ns
        if stamp_ns % _STAMP_WRAP_NS > _STAMP_WRAP_NS - 60_000 or self._strikes("stamp_jump"):
            stamp_ns += _STAMP_WRAP_NS
        lit_ns = min(self._end_ns, flash.t_ns + flash.flash_ns) - start_ns
        return Exposure(
            start_ns,
            self._end_ns,
            self._read_out_ns,
            self._frame_id,
            0 if self._strikes("zero_stamp") else stamp_ns,
            max(0.0, lit_ns / exposure_ns),
            next(filter(self._strikes, ("lose", "incomplete")), "whole"),
        )

    def _strikes(self, mishap: str) -> bool:
        if struck := self.mishaps[mishap] > 0:
            self.mishaps[mishap] -= 1
        return struck
