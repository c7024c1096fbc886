"""What is printed: the board, the mirror's frame, and a card for each corner of each screen.

A sheet's coordinates are millimetres from its top-left corner: x right, y down, z into the paper.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from gazerig_protocol.rig import Matrix, Rig, Screen
from gazerig_protocol.ring import Image

ART_PX_PER_MM = 10
PAPER_MM = 0.1  #: From the frame's print to the mirror's surface.
# A card is seen from twice the focused distance, so its cells must be far coarser than a sheet's.
_LARGEST_CARD_MM, _MARKER_SHARE = 90, 0.73
SHEET_CODES = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_100)
CARD_CODES = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_100)
CORNERS = {"top left": (-1, 1), "top right": (1, 1), "bottom right": (1, -1), "bottom left": (-1, -1)}


@dataclass(frozen=True)
class Sheet:
    """A ChArUco pattern."""

    name: str
    squares: tuple[int, int]
    square_mm: float
    marker_mm: float
    first_code: int

    @property
    def size_mm(self) -> tuple[float, float]:
        return self.squares[0] * self.square_mm, self.squares[1] * self.square_mm

    @cached_property
    def pattern(self) -> cv2.aruco.CharucoBoard:
        codes = self.first_code + np.arange(self.squares[0] * self.squares[1] // 2)
        return cv2.aruco.CharucoBoard(self.squares, self.square_mm, self.marker_mm, SHEET_CODES, codes)

    def art(self) -> Image:
        width, height = (round(mm * ART_PX_PER_MM) for mm in self.size_mm)
        return np.asarray(self.pattern.generateImage((width, height)), np.uint8)


BOARD = Sheet("board", (9, 7), 25.0, 17.5, 0)
MIRROR = Sheet("mirror", (13, 9), 20.0, 14.0, 40)
WINDOW_MM = (40.0, 40.0, 220.0, 140.0)  #: Left, top, right and bottom of what is cut out of the frame.


@dataclass(frozen=True)
class Card:
    screen: Screen
    corner: str
    code: int

    @property
    def name(self) -> str:
        return f"screen {self.screen.name}, {self.corner}"

    @property
    def size_mm(self) -> int:
        """Four must fit on the screen."""
        return min(_LARGEST_CARD_MM, int(min(self.screen.size_mm) / 2))

    @property
    def marker_mm(self) -> int:
        return 3 * round(_MARKER_SHARE * self.size_mm / 3)  # Six cells, each of whole pixels.

    def on_screen_mm(self, print_scale: float = 1.0) -> Matrix:
        """The card's middle in the screen's axes, with two of its edges on the picture's edges."""
        inset_mm = (np.array(self.screen.size_mm) - self.size_mm * print_scale) / 2
        return np.append(inset_mm * CORNERS[self.corner], PAPER_MM)

    def art(self) -> Image:
        marker = CARD_CODES.generateImageMarker(self.code, round(self.marker_mm * ART_PX_PER_MM))
        margin = round((self.size_mm - self.marker_mm) / 2 * ART_PX_PER_MM)
        return np.pad(np.asarray(marker, np.uint8), margin, constant_values=255)


def cards(rig: Rig) -> list[Card]:
    places = [(screen, corner) for screen in rig.screens for corner in CORNERS]
    return [Card(screen, corner, code) for code, (screen, corner) in enumerate(places)]
