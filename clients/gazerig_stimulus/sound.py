"""Short tunes, to call a child back to the screens."""

import functools
import logging
import random

import numpy as np
import pygame

log = logging.getLogger(__name__)

RATE_HZ = 22_050
_NOTE_S, _NOTES, _LOUDNESS = 0.14, 4, 0.25
_PENTATONIC_HZ = (523.3, 587.3, 659.3, 784.0, 880.0, 1046.5)


def tune(number: int) -> bytes:
    """Plucked notes, as 16-bit samples."""
    t_s = np.arange(round(_NOTE_S * RATE_HZ)) / RATE_HZ
    envelope = np.minimum(t_s / 0.005, 1) * (1 - t_s / _NOTE_S) ** 2
    notes = [
        envelope * np.sin(2 * np.pi * hz * t_s) for hz in random.Random(number).sample(_PENTATONIC_HZ, _NOTES)
    ]
    return (np.concatenate(notes) * _LOUDNESS * 32767).astype(np.int16).tobytes()


class Speaker:
    """The sound card is opened for the first tune, since most experiments have none."""

    def play(self, number: int) -> None:
        if self._works:
            pygame.mixer.Sound(buffer=tune(number)).play()

    @functools.cached_property
    def _works(self) -> bool:
        try:
            pygame.mixer.init(RATE_HZ, -16, 1, allowedchanges=0)
        except pygame.error as error:
            log.warning("There is no sound (%s), so the attention getters are silent.", error)
            return False
        return True
