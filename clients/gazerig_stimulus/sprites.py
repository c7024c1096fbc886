"""The few things that are drawn. Each has an odd size, so that its centre is a pixel."""

from typing import Any

import numpy as np
import pygame
from numpy.typing import NDArray

CURSOR_COLOUR = (255, 170, 0)
CIRCLE_COLOUR = (255, 0, 0)
_FINE = 4  # Samples across a pixel, for smooth edges.


def _coordinates(radius_px: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Fine samples of a square, in units of the radius."""
    size = 2 * radius_px + 1
    line = ((np.arange(size * _FINE) + 0.5) / _FINE - size / 2) / radius_px
    return line[None, :], line[:, None]


def _surface(colour: NDArray[Any], covered: NDArray[Any]) -> pygame.Surface:
    size = len(covered) // _FINE
    fine = np.dstack([np.broadcast_to(colour, (*covered.shape, 3)), 255 * covered])
    pixels = fine.reshape(size, _FINE, size, _FINE, 4).mean(axis=(1, 3)).round().astype(np.uint8)
    return pygame.image.frombytes(pixels.tobytes(), (size, size), "RGBA")


def target(radius_px: int) -> pygame.Surface:
    """A black disc with a white cross and a black centre, which shows on any background."""
    x, y = _coordinates(radius_px)
    distance = np.hypot(x, y)
    white = (np.minimum(abs(x), abs(y)) < 0.25) & (distance > 0.25)
    return _surface(255 * white[..., None], distance <= 1)


def circle(radius_px: int) -> pygame.Surface:
    """Red, with a dark centre to aim at: the circle alone is over a degree across."""
    distance = np.hypot(*_coordinates(radius_px))
    return _surface(np.array(CIRCLE_COLOUR) * (distance > 0.12)[..., None], distance <= 1)


def cursor(radius_px: int) -> pygame.Surface:
    distance = np.hypot(*_coordinates(radius_px))
    return _surface(np.array(CURSOR_COLOUR), (distance > 0.8) & (distance <= 1))


def label(text: str, height_px: int) -> pygame.Surface:
    font = pygame.font.Font(None, height_px)
    font.align = pygame.FONT_CENTER
    return font.render(text, True, "white")


def exactly(codes: NDArray[np.uint8]) -> pygame.Surface:
    """Rows of grey codes, or of red, green and blue."""
    surface = pygame.image.frombytes(codes.tobytes(), codes.shape[1::-1], "P" if codes.ndim == 2 else "RGB")
    if codes.ndim == 2:
        surface.set_palette([(code, code, code) for code in range(256)])
    return surface
