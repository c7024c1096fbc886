"""From grey codes to light, through a screen's own curve, and from light to what an infant can see."""

import math
import zlib
from typing import NamedTuple

import numpy as np
from scipy import fft

from gazerig_protocol.messages.acuity import Picture
from gazerig_protocol.rig import Rig, Vector

PHOTOMETER_ERROR = 0.003
_READ_CODES = (*range(0, 255, 15), 255)
_BANDS_IN_OCTAVE = 12
_REMEMBERED = 512


class Pattern(NamedTuple):
    """The light of a picture, as contrast against its background."""

    peak: float
    cycles_per_px: Vector
    power: Vector  #: The share of its energy at each frequency.

    def visibility(self, px_per_deg: float, acuity_cpd: float, peak_sensitivity: float) -> float:
        """Above 1 it is seen. Log sensitivity falls linearly with frequency, to nothing at the acuity."""
        if not acuity_cpd:
            return 0.0
        decay = -2 * math.log(peak_sensitivity) * px_per_deg / acuity_cpd
        return self.peak * peak_sensitivity * math.sqrt(self.power @ np.exp(decay * self.cycles_per_px))


class Panels:
    """What a rig's screens really emit, which its rig file can only claim to know."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rng = rng = np.random.default_rng([seed, 11])
        drive = np.linspace(0, 1, 256)
        self.cd_m2: dict[str, Vector] = {}
        for screen in rig.screens:
            bent = drive + rng.normal(0, 0.008) * np.sin(math.tau * drive)  # No panel is a pure power law.
            self.cd_m2[screen.name] = rng.uniform(0.2, 0.5) + rng.uniform(180, 260) * bent ** rng.uniform(
                2, 2.4
            )
        self._patterns: dict[tuple[str, int, bytes], Pattern] = {}

    def measured(self, rig: Rig) -> Rig:
        """With a photometer's readings for each screen that has none. Others' stay, even if wrong."""
        screens = []
        for screen in rig.screens:
            read = self.cd_m2[screen.name][list(_READ_CODES)]
            read = (read * self._rng.normal(1, PHOTOMETER_ERROR, len(read))).round(2)
            readings = screen.luminance or tuple(zip(_READ_CODES, read.tolist(), strict=True))
            screens.append(screen.model_copy(update={"luminance": readings}))
        return rig.model_copy(update={"screens": tuple(screens)})

    def pattern(self, picture: Picture, background: int) -> Pattern:
        key = picture.screen, background, picture.codes
        if key not in self._patterns:
            if len(self._patterns) >= _REMEMBERED:
                self._patterns.clear()
            codes = np.frombuffer(zlib.decompress(picture.codes), np.uint8).reshape(picture.box_px[:1:-1])
            curve = self.cd_m2[picture.screen]
            self._patterns[key] = _analyse((curve / curve[background] - 1).astype(np.float32)[codes])
        return self._patterns[key]


def _analyse(contrast: "np.typing.NDArray[np.float32]") -> Pattern:
    size = fft.next_fast_len(max(contrast.shape), real=True)
    energy = np.abs(fft.rfft2(contrast, (size, size))) ** 2
    energy[:, 1:] *= 2  # Each stands for its mirror image too.
    down, across = (f(size).astype(np.float32) ** 2 for f in (fft.fftfreq, fft.rfftfreq))
    # The lowest bin stands for all that is coarser than the picture.
    cycles = np.maximum(size * np.sqrt(down[:, None] + across), np.float32(0.3))
    bands = (_BANDS_IN_OCTAVE * np.log2(cycles / np.float32(0.3)) + 0.5).astype(np.intp)
    power = np.bincount(bands.ravel(), energy.ravel())
    cycles_per_px = 0.3 * 2 ** (np.arange(len(power)) / _BANDS_IN_OCTAVE) / size
    return Pattern(float(np.abs(contrast).max()), cycles_per_px, power / max(power.sum(), 1e-30))
