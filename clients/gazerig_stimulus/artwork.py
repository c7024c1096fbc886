"""Pictures that go to a screen code for code, on a plain background."""

import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.messages.acuity import Drawn, Picture
from gazerig_protocol.messages.gaze import ScreenPoint

Codes = NDArray[np.uint8]


class Figure(ABC):
    """A square with an odd number of pixels to a side, which may change as it is shown."""

    half_px: int
    ramp_s: float = 0.0

    @abstractmethod
    def frame_at(self, elapsed_s: float) -> int:
        """Which frame is due."""

    @abstractmethod
    def pixels(self, frame: int) -> Codes:
        """Rows of grey codes, or of red, green and blue."""

    @functools.cached_property
    def packed(self) -> bytes:
        """At full contrast. Green stands for a colour's brightness."""
        codes = self.pixels(self.frame_at(self.ramp_s))
        return zlib.compress((codes if codes.ndim == 2 else codes[..., 1]).tobytes(), 1)


class Artwork(NamedTuple):
    backgrounds: Mapping[str, int]  #: Each screen's grey code. The others are black.
    figure: Figure | None = None
    centre: ScreenPoint = ScreenPoint("", 0, 0)
    tune: int | None = None  #: Which sound to play at the onset.

    @property
    def box_px(self) -> tuple[int, int, int, int]:
        half = self.figure.half_px if self.figure else 0
        return round(self.centre.x_px) - half, round(self.centre.y_px) - half, 2 * half + 1, 2 * half + 1

    def drawn(self, t_ns: int) -> Drawn:
        figure = self.figure
        return Drawn(
            t_ns=t_ns,
            backgrounds=dict(self.backgrounds),
            picture=Picture(self.centre.screen, self.box_px, figure.packed) if figure else None,
            ramp_s=figure.ramp_s if figure else 0.0,
            sound=self.tune is not None,
        )
