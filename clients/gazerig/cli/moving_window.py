"""`gazerig stimulus moving-window`."""

from pathlib import Path
from typing import Annotated

import typer

import gazerig
from gazerig.cli.options import group
from gazerig.cli.stimulus import Offscreen, Window, display_mode

app = group()


@app.command()
def moving_window(
    text: Annotated[Path | None, typer.Argument(help="Plain text. An empty line starts a page.")] = None,
    left: Annotated[int, typer.Option(min=0, max=100, help="Letters shown to the left of gaze.")] = 4,
    right: Annotated[int, typer.Option(min=0, max=100, help="Letters shown to the right.")] = 14,
    seconds: Annotated[float, typer.Option(min=0.1, max=3600, help="The longest that a page stays.")] = 120,
    screen: Annotated[str | None, typer.Option(help="By default, the one straight ahead.")] = None,
    record: Annotated[bool, typer.Option(help="Have the recorder service record it.")] = True,
    mouse: Annotated[bool, typer.Option("--mouse", help="No rig: the mouse stands in for gaze.")] = False,
    key: Annotated[Path | None, typer.Option(help="The key file of a rig on another host.")] = None,
    window: Window = False,
    offscreen: Offscreen = False,
) -> None:
    """Read pages on which only the letters near gaze can be seen. Space turns the page."""
    import statistics
    from contextlib import ExitStack

    from gazerig.moving_window import SAMPLE_TEXT, Reading, paginate, pointer_px, read_text
    from gazerig_stimulus.display import open_display

    pages = paginate(read_text(text) if text else SAMPLE_TEXT)
    mode, display = display_mode(window or mouse, offscreen), None
    with ExitStack() as resources:
        rig = resources.enter_context(gazerig.connect(key=key, mouse=mouse and (lambda: pointer_px(display))))
        chosen = rig.screen(None if mouse else screen)
        display = resources.enter_context(open_display([chosen], mode))
        if record:
            print(f"Recording into {resources.enter_context(rig.recording('moving-window')).folder}")
        reading = Reading(rig, display, chosen, left, right)
        for number, lines in enumerate(pages, 1):
            if not mouse:
                reading.prepare()
            reading.read(number, lines, seconds)
    print(f"Showed {len(pages)} pages, and moved the window {len(reading.lags_ns)} times.")
    if lags_ms := [lag_ns / 1e6 for lag_ns in reading.lags_ns]:
        print(
            f"From exposure to flip: median {statistics.median(lags_ms):.1f} ms, most {max(lags_ms):.1f} ms."
        )
