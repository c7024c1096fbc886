"""The windows: one full-screen on each output, or all screens scaled into one, seen or unseen."""

import functools
import logging
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import pygame
from pygame._sdl2.video import Renderer, Texture

from gazerig_protocol.bus import Closeable
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_protocol.rig import Screen
from gazerig_stimulus import sprites
from gazerig_stimulus.outputs import REFRESH_TOLERANCE, Output, bind, find_outputs
from gazerig_stimulus.script import StimulusError, View

log = logging.getLogger(__name__)

Mode = Literal["screens", "window", "offscreen"]
Key = Literal["press", "pause", "blank", "abort"]

PREVIEW_PX = (1440, 600)
CURSOR_RADIUS_PX = 30
_GAP_PX = 6
_SMALLEST_RADIUS_PX = 5
_TIMED_FLIPS = 16
_SETTLE_S = 3.0
_KEYS: dict[int, Key] = {
    pygame.K_SPACE: "press",
    pygame.K_RETURN: "press",
    pygame.K_KP_ENTER: "press",
    pygame.K_p: "pause",
    pygame.K_b: "blank",
    pygame.K_ESCAPE: "abort",
}


@dataclass(frozen=True)
class Pane:
    """Where one screen's picture goes in a window."""

    screen: str
    label: str
    area: pygame.Rect
    scale: float = 1.0


class Patch(NamedTuple):
    """The square under the photodiode."""

    screen: str
    corner: str
    size_px: int
    white: bool


class Flips(NamedTuple):
    first_ns: int  #: The target's, if its window changed.
    patch_ns: int | None


class Canvas:
    """One window."""

    def __init__(self, window: pygame.Window, panes: Sequence[Pane], *, vsync: bool) -> None:
        self.window, self.panes, self._vsync = window, panes, vsync
        self.renderer = Renderer(window, accelerated=-1 if vsync else 0, vsync=vsync)
        self.drawn: object = None
        self._texture = functools.cache(self._make_texture)

    def shows(self, point: ScreenPoint | Patch | None) -> bool:
        return point is not None and any(pane.screen == point.screen for pane in self.panes)

    def draw(
        self, view: View, cursor: ScreenPoint | None = None, patch: Patch | None = None, frame: int = 0
    ) -> None:
        self.renderer.set_viewport(None)
        self.renderer.draw_color = pygame.Color("black")
        self.renderer.clear()
        for pane in self.panes:
            self.renderer.set_viewport(pane.area)
            self.renderer.draw_color = pygame.Color([view.grey_code(pane.screen)] * 3)
            self.renderer.fill_rect(((0, 0), pane.area.size))
            if (artwork := view.artwork) and artwork.figure and artwork.centre.screen == pane.screen:
                picture = Texture.from_surface(self.renderer, sprites.exactly(artwork.figure.pixels(frame)))
                picture.draw(dstrect=[round(px * pane.scale) for px in artwork.box_px])
            if view.labels:
                text = self._texture(sprites.label, pane.label, pane.area.height // 6)
                text.draw(dstrect=text.get_rect(center=(pane.area.width // 2, pane.area.height // 2)))
            if view.prompt and view.target and view.target.screen == pane.screen:
                text = self._texture(sprites.label, view.prompt, max(pane.area.height // 24, 14))
                text.draw(dstrect=text.get_rect(center=(pane.area.width // 2, pane.area.height * 2 // 3)))
            self._stamp(pane, sprites.circle if view.press else sprites.target, view.target, view.radius_px)
            if patch and patch.screen == pane.screen:
                self._draw_patch(pane, patch)
            self._stamp(
                pane, sprites.cursor, cursor, max(CURSOR_RADIUS_PX, 2 * _SMALLEST_RADIUS_PX / pane.scale)
            )

    def flip(self) -> int:
        """Show what was drawn, and return when it appeared."""
        self.renderer.present()
        if self._vsync:  # A driver only queues a flip, but reading from the next picture must wait for it.
            self.renderer.clear()
            self.renderer.to_surface(pygame.Surface((1, 1), depth=32), pygame.Rect(0, 0, 1, 1))
        return time.monotonic_ns()

    def close(self) -> None:
        self._texture.cache_clear()
        del self.renderer
        self.window.destroy()

    def _stamp(
        self, pane: Pane, sprite: Callable[[int], pygame.Surface], point: ScreenPoint | None, radius_px: float
    ) -> None:
        if point and point.screen == pane.screen:
            radius = max(_SMALLEST_RADIUS_PX, round(radius_px * pane.scale))
            x, y = (round(px * pane.scale) - radius for px in (point.x_px, point.y_px))
            self._texture(sprite, radius).draw(dstrect=(x, y, 2 * radius + 1, 2 * radius + 1))

    def _draw_patch(self, pane: Pane, patch: Patch) -> None:
        square, corner = pygame.Rect(0, 0, *[patch.size_px * pane.scale] * 2), patch.corner.replace("-", "")
        setattr(square, corner, getattr(pygame.Rect((0, 0), pane.area.size), corner))
        self.renderer.draw_color = pygame.Color("white" if patch.white else "black")
        self.renderer.fill_rect(square)

    def _make_texture(self, sprite: Callable[..., pygame.Surface], *arguments: object) -> Texture:
        return Texture.from_surface(self.renderer, sprite(*arguments))


class Display(Closeable):
    def __init__(self, mode: Mode) -> None:
        super().__init__()
        self.canvases: list[Canvas] = []
        self.vsync = False
        os.environ.update(
            SDL_NO_SIGNAL_HANDLERS="1",
            SDL_VIDEO_MINIMIZE_ON_FOCUS_LOSS="0",  # The operator works in another window.
            # Outputs have names and places only under X11, which Wayland desktops also offer.
            SDL_VIDEODRIVER={"screens": "x11", "window": "x11,wayland", "offscreen": "dummy"}[mode],
            SDL_FRAMEBUFFER_ACCELERATION="0",
        )
        if mode == "offscreen":
            os.environ["SDL_AUDIODRIVER"] = "dummy"
        try:
            pygame.display.init()
        except pygame.error as error:
            raise StimulusError(
                f"There is no display ({error}). Use a desktop login, or --offscreen."
            ) from None
        pygame.font.init()
        self._resources.callback(pygame.quit)

    def present(
        self,
        view: View,
        cursor: ScreenPoint | None = None,
        patch: Patch | None = None,
        elapsed_s: float = 0.0,
    ) -> Flips:
        """Bring the windows up to date, for so long after the view's onset."""
        flips_ns, patch_ns = [], None
        figure, centre = (view.artwork.figure, view.artwork.centre) if view.artwork else (None, None)
        frame = figure.frame_at(elapsed_s) if figure else 0
        for canvas in sorted(self.canvases, key=lambda canvas: not canvas.shows(view.target or centre)):
            target = view.target, view.radius_px, view.press, view.prompt
            placed = [
                what
                for what, at in (
                    (target, view.target),
                    (cursor, cursor),
                    (patch, patch),
                    ((figure, centre, frame), centre),
                )
                if canvas.shows(at)
            ]
            greys = [view.grey_code(pane.screen) for pane in canvas.panes]
            if (content := (greys, view.labels, placed)) != canvas.drawn:
                canvas.drawn = content
                canvas.draw(view, cursor, patch, frame)
                flips_ns.append(canvas.flip())
                patch_ns = flips_ns[-1] if canvas.shows(patch) else patch_ns
        return Flips(flips_ns[0] if flips_ns else time.monotonic_ns(), patch_ns)

    def read_keys(self) -> set[Key]:
        """Handle the windows' events. Closing one counts as Esc."""
        events = pygame.event.get()
        if any(event.type == pygame.WINDOWEXPOSED for event in events):
            for canvas in self.canvases:
                canvas.drawn = None
        down = {event.key for event in events if event.type == pygame.KEYDOWN}
        down |= {pygame.K_ESCAPE for event in events if event.type == pygame.WINDOWCLOSE}
        return {_KEYS[key] for key in down if key in _KEYS}

    def add_preview(self, screens: Sequence[Screen]) -> None:
        """All screens side by side in one window."""
        gaps_px = _GAP_PX * (len(screens) - 1)
        width_px, height_px = sum(s.size_px[0] for s in screens), max(s.size_px[1] for s in screens)
        scale = min(1, (PREVIEW_PX[0] - gaps_px) / width_px, PREVIEW_PX[1] / height_px)
        panes, left = [], 0
        for screen in sorted(screens, key=lambda screen: screen.centre_mm[0]):
            area = pygame.Rect(left, 0, round(screen.size_px[0] * scale), round(screen.size_px[1] * scale))
            panes.append(Pane(screen.name, f"{screen.name}\n{screen.output}", area, scale))
            left = area.right + _GAP_PX
        size = left - _GAP_PX, round(height_px * scale)
        self._add(Canvas(pygame.Window("gazerig", size), panes, vsync=False))

    def add_output(self, output: Output, name: str) -> Canvas:
        """Cover one output, pixel for pixel."""
        place = output.size_px, output.position_px
        window = pygame.Window(f"gazerig {output.name}", *place, borderless=True, always_on_top=True)
        # A monitor defined with `xrandr --setmonitor` is part of what SDL takes for one display.
        if output.mode_px:
            window.set_fullscreen(desktop=True)
        label = f"{name}\n{output.name}, {output.size_px[0]} x {output.size_px[1]}"
        canvas = self._add(
            Canvas(window, [Pane(name, label, pygame.Rect((0, 0), output.size_px))], vsync=True)
        )
        deadline_s = time.monotonic() + _SETTLE_S
        while (tuple(window.size), tuple(window.position)) != place:
            if time.monotonic() > deadline_s:
                raise StimulusError(
                    f"The desktop put the window for {output.name} at {window.position} with {window.size} "
                    "pixels. Turn off its display scaling and window tiling."
                )
            pygame.event.pump()
            time.sleep(0.02)
        pygame.mouse.set_visible(False)
        return canvas

    def _add(self, canvas: Canvas) -> Canvas:
        self.canvases.append(canvas)
        self._resources.callback(canvas.close)
        return canvas


def open_display(screens: Sequence[Screen], mode: Mode) -> Display:
    outputs = bind(screens, find_outputs()) if mode == "screens" else []
    display = Display(mode)
    try:
        if mode == "screens":
            canvases = [
                display.add_output(output, s.name) for output, s in zip(outputs, screens, strict=True)
            ]
            display.vsync = all(map(_waits_for_refresh, canvases, screens))
        else:
            display.add_preview(screens)
    except BaseException:
        display.close()
        raise
    return display


def _waits_for_refresh(canvas: Canvas, screen: Screen) -> bool:
    """A driver may ignore our request for vsync, so time some flips."""
    flips_ns = []
    for _ in range(_TIMED_FLIPS):
        canvas.draw(View("idle"))
        flips_ns.append(canvas.flip())
    rate_hz = 1e9 / statistics.median(map(int.__sub__, flips_ns[1:], flips_ns))
    if not (locked := abs(rate_hz / screen.refresh_hz - 1) < REFRESH_TOLERANCE):
        log.warning(
            "%s flips at %.0f Hz, not %g Hz, so its onset times are marked as without vsync. "
            "Turn on vertical sync in the graphics driver.",
            *(screen.output, rate_hz, screen.refresh_hz),
        )
    return locked


def identify_outputs(
    screens: Sequence[Screen], seconds: float, stopped: Callable[[float], bool]
) -> list[str]:
    """Label every output with its name and the screen that the rig file takes it for. Returns the same."""
    outputs, names = find_outputs(), {screen.output: screen.name for screen in screens}
    with Display("screens") as display:
        for output in sorted(
            outputs, key=lambda output: -output.size_px[0]
        ):  # A part goes on top of its whole.
            display.add_output(output, names.get(output.name, "not in the rig file"))
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s and "abort" not in display.read_keys() and not stopped(0.02):
            display.present(View("identify", background=0.2, labels=True))
        return [": ".join(reversed(canvas.panes[0].label.splitlines())) for canvas in display.canvases]
