"""Measuring a rig: guide the captures from the live bus, and turn them into a rig file."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gazerig.client import Connection
from gazerig_inference.geometry.captures import CaptureFolder
from gazerig_inference.geometry.guide import Guide, Need
from gazerig_inference.geometry.report import describe
from gazerig_inference.geometry.solve import measure
from gazerig_inference.geometry.views import find_view
from gazerig_protocol.errors import FrameGone, GazerigError, NoAnswer
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import dump_rig

_HEADING = "# Measured by `gazerig geometry`. Measure again after moving a camera, lens, LED or screen.\n"


def capture(
    rig: Connection, path: Path, tell: Callable[[Need, str, float], None], more: bool = False
) -> None:
    """Keep the frames that add something, until nothing is missing. `tell` gets a need, advice and progress.

    With `more`, go through every need again, whatever the folder holds.
    """
    drawn, folder = rig.rig(), CaptureFolder(path)
    folder.begin(drawn)
    guide = Guide(drawn)
    for views in () if more else folder.read(drawn):
        guide.offer(views)
    patterns, lit, advice = rig.health().settings.led_patterns, None, ""
    bundles = rig.bundles(newest=True)
    try:
        while need := guide.need():
            if need.leds != lit:
                rig.set_leds(lit := need.leds)
            tell(need, advice, guide.progress)
            bundle = next(bundles)
            try:
                frames = dict(bundle.frames)
            except FrameGone:
                continue
            views = [v for name, frame in frames.items() if (v := find_view(drawn, name, frame, bundle.leds))]
            advice = guide.steer(need, views)
            if guide.offer(views):
                folder.add({view.camera: frames[view.camera] for view in views}, bundle.leds)
                advice = ""
    finally:
        with suppress(NoAnswer):  # A daemon that has gone starts again with its own pattern.
            rig.set_leds(*patterns)


def solve(path: Path, drawn: Rig | None, out: Path, board_mm: float) -> str:
    """Write the measured rig file, and return the table of residuals."""
    if out.exists():
        raise GazerigError(f"{out} exists, and is left as it is. Name another file with --out.")
    folder = CaptureFolder(path)
    drawn = drawn or folder.drawn_rig()
    measurement = measure(drawn, list(folder.read(drawn)), board_mm)
    try:
        out.write_text(_HEADING + dump_rig(measurement.rig))
    except OSError as error:
        raise GazerigError(f"Cannot write {out}: {error.strerror}. Name another file with --out.") from None
    return describe(drawn, measurement)
