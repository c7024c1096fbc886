"""Reading through a moving window (McConkie and Rayner, 1975): only the letters near gaze can be seen.

It reaches the rig through `gazerig.connect()` alone, so it is a pattern for experiments of your own.
"""

import re
import textwrap
import time
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pygame
from pygame._sdl2.video import Texture

from gazerig.client import Connection
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Screen
from gazerig_stimulus.display import Display, Key
from gazerig_stimulus.script import Aborted, View

COLUMNS, LINES = 70, 8
MARGIN = 0.1  # Of the screen, on each side. Calibration reaches as far.
MAX_TEXT_BYTES = 1 << 20
SAMPLE_TEXT = """\
When you read, your eyes do not glide along the line. They rest for about a quarter of a second, and then
jump some eight letters ahead. You take in almost nothing during the jump.

This page shows only the letters around the place where you look. If the window is wide enough, you will read
at your usual speed and hardly notice it. Press the space bar when you are done."""

_POLL_S = 0.001
_GAZE_PATIENCE_S = 3.0
_PAPER, _INK = "gray50", "black"


class Place(NamedTuple):
    line: int
    column: int


@dataclass(frozen=True)
class Grid:
    """Where letters go, in a screen's pixels."""

    screen: Screen

    def box_px(self, line: int, first: int, end: int) -> pygame.FRect:
        width, height = self.screen.size_px
        column_px, line_px = (1 - 2 * MARGIN) * width / COLUMNS, (1 - 2 * MARGIN) * height / LINES
        left, top = MARGIN * width + first * column_px, MARGIN * height + line * line_px
        return pygame.FRect(left, top, (end - first) * column_px, line_px)

    def place(self, point: ScreenPoint | None, lines: int) -> Place | None:
        if point is None or point.screen != self.screen.name:
            return None
        cell = self.box_px(0, 0, 1)
        line, column = (point.y_px - cell.top) // cell.height, (point.x_px - cell.left) // cell.width
        return Place(int(line), int(column)) if 0 <= line < lines else None


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise GazerigError(f"{path} is over {MAX_TEXT_BYTES >> 20} MiB. Give a shorter text.")
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or not text.strip():
        raise GazerigError(f"{path} is empty, or is not Unicode text. Save it as plain text in UTF-8.")
    return text


def paginate(text: str) -> list[list[str]]:
    """An empty line starts a new page."""
    paragraphs = re.split(r"\n\s*\n", "\n".join(unicodedata.normalize("NFC", text).splitlines()))
    wrapped = [textwrap.wrap(" ".join(paragraph.split()), COLUMNS) for paragraph in paragraphs]
    return [lines[top : top + LINES] for lines in wrapped for top in range(0, len(lines), LINES)]


def masked(line: str) -> str:
    return "".join(("X" if letter.isupper() else "x") if letter.isalnum() else letter for letter in line)


def pointer_px(display: Display | None) -> tuple[float, float] | None:
    """The pixel of the screen, which the window shows scaled. None while the right button is down."""
    if not (display and pygame.display.get_init()) or pygame.mouse.get_pressed()[2]:
        return None
    (x, y), scale = pygame.mouse.get_pos(), display.canvases[0].panes[0].scale
    return x / scale, y / scale


class Reading:
    def __init__(self, rig: Connection, display: Display, screen: Screen, left: int, right: int) -> None:
        self.lags_ns: list[int] = []  #: From the exposure that moved the window to the flip that showed it.
        self._rig, self._display, self._grid = rig, display, Grid(screen)
        self._canvas, self._left, self._right = display.canvases[0], left, right
        self._scale = self._canvas.panes[0].scale
        # Matplotlib, which the reports need, ships a fixed-width font. Its letters are 0.6 of its size wide.
        fonts = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent / "mpl-data/fonts/ttf"
        self._font = pygame.font.Font(
            fonts / "DejaVuSansMono.ttf", int(self._in_window(0, 0, 1).width / 0.62)
        )

    def prepare(self) -> None:
        """Calibrate, unless the subject is calibrated and has not drifted."""
        rig, draw, screen = self._rig, self._draw_target, self._grid.screen.name
        if not (rig.calibrations() and rig.drift_check(draw=draw, screen=screen).accepted):
            rig.calibrate(draw=draw, screen=screen)

    def read(self, number: int, lines: Sequence[str], seconds: float) -> None:
        """Show one page until a key is pressed, or the time is up."""
        clear, mask = self._render(lines), self._render([masked(line) for line in lines])
        onset_ns = self._flip(clear, mask, None)
        self._rig.mark(f"page {number}", t_ns=onset_ns)
        for row, line in enumerate(lines):
            box = " ".join(f"{px:.1f}" for px in self._grid.box_px(row, 0, len(line)))
            self._rig.mark(f"line {row} {box} {line}", t_ns=onset_ns)
        shown, heard_s = None, time.monotonic()
        end_s = heard_s + seconds
        while time.monotonic() < end_s and "press" not in self._keys():
            gaze, place = self._rig.latest_gaze(), shown
            if gaze is None and time.monotonic() > heard_s + _GAZE_PATIENCE_S:
                raise NoAnswer("Gaze has stopped coming, so the reading was ended. Run `gazerig status`.")
            if gaze:
                heard_s = time.monotonic()
                place = (
                    self._grid.place(gaze.point, len(lines)) if gaze.valid else shown
                )  # It stays put in a blink.
            if gaze and place != shown:
                flip_ns, shown = self._flip(clear, mask, place), place
                self.lags_ns.append(flip_ns + self._rig.clock_offset_ns - gaze.t_ns)
                self._rig.mark(
                    f"window {place.line} {place.column}" if place else "window none", t_ns=flip_ns
                )
            elif self._canvas.drawn is None:  # Another window has uncovered ours.
                self._flip(clear, mask, shown)
            time.sleep(_POLL_S)
        self._rig.mark(f"page {number} end", t_ns=self._display.present(View("idle")).first_ns)

    def _flip(self, clear: Texture, mask: Texture, place: Place | None) -> int:
        self._canvas.renderer.set_viewport(None)
        mask.draw()
        if place:
            window = self._in_window(place.line, place.column - self._left, place.column + self._right + 1)
            if window := window.clip(clear.get_rect()):
                clear.draw(window, window)
        self._canvas.drawn = mask, place
        return self._canvas.flip()

    def _render(self, lines: Sequence[str]) -> Texture:
        page = pygame.Surface(self._canvas.panes[0].area.size)
        page.fill(_PAPER)
        for row, line in enumerate(lines):
            for column, letter in enumerate(line):
                glyph = self._font.render(letter, True, _INK)
                page.blit(glyph, glyph.get_rect(center=self._in_window(row, column, column + 1).center))
        return Texture.from_surface(self._canvas.renderer, page)

    def _in_window(self, line: int, first: int, end: int) -> pygame.Rect:
        box = self._grid.box_px(line, first, end)
        left, top, right, bottom = (round(px * self._scale) for px in (*box.topleft, *box.bottomright))
        return pygame.Rect(left, top, right - left, bottom - top)

    def _draw_target(self, view: View) -> None:
        self._keys()
        self._display.present(view)

    def _keys(self) -> set[Key]:
        if "abort" in (keys := self._display.read_keys()):
            raise Aborted("The reading was stopped with Esc.")
        return keys
