"""`gazerig demo`."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.console import Browser, open_in_browser
from gazerig.cli.options import Config, Json, Seed, group, load_config

TOUR_S = 35

app = group()


@app.command()
def demo(
    seconds: Annotated[
        float | None,
        typer.Option(min=1, max=3600, help="How long it runs: 35 s, or with --console until Ctrl-C."),
    ] = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the recording and picture go.", file_okay=False)
    ] = None,
    config: Config = None,
    as_json: Json = False,
    console: Annotated[
        bool, typer.Option("--console", help="Watch it on the operator's page, then take over.")
    ] = False,
    browser: Browser = True,
) -> None:
    """Run the whole system on the simulator. It calibrates, shows targets, records and scores the gaze."""
    from gazerig.demo import session
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime

    def announce(address: str, runtime: Runtime) -> None:
        fault = f"{ENVIRONMENT_VARIABLE}={runtime.folder} gazerig sim fault unplug box --seconds 5"
        print(f"The console is at {address}\nTo see a fault on it: {fault}", file=sys.stderr)
        if browser:
            open_in_browser(address)

    tour_s, visit = seconds or TOUR_S, None
    if console:
        tour_s = min(tour_s, TOUR_S)
        visit = session.Visit(announce, (seconds or math.inf) - tour_s)
    if config:
        load_config(config)
    dated = time.strftime("gazerig-demo-%Y%m%d-%H%M%S")
    folder = (Path(dated) if out is None else out / dated if any(out.glob("*")) else out).absolute()
    with stop_on_signals() as stop, _progress() as progress:
        session.run(folder, tour_s, seed, config, progress, stop, visit)
        progress("Scoring against the simulator's truth", None)
        from gazerig.demo import picture, score
        from gazerig_dataset import Recording

        with Recording(folder) as recording:
            result = score.score(recording)
            picture.draw(recording, result, folder / "demo.png")
    summary = {
        "bundles": result.bundles,
        "lost": result.lost,
        "rate_hz": round(result.rate_hz, 1),
        "gaze_valid_share": round(result.gaze_valid_share, 4),
        "gaze_error_deg": round(result.gaze_error_deg, 3),
        "recording": str(folder),
        "picture": str(folder / "demo.png"),
        "simulated": True,
    }
    print(
        json.dumps(summary)
        if as_json
        else "All figures are simulated.\n"
        f"  bundles     {result.bundles} at {result.rate_hz:.0f} Hz, {result.lost} lost\n"
        f"  valid gaze  {result.gaze_valid_share:.1%} of open-eyed bundles\n"
        f"  mean error  {result.gaze_error_deg:.2f} degrees after calibration\n"
        f"  recording   {summary['recording']}\n"
        f"  picture     {summary['picture']}"
    )


@contextmanager
def _progress() -> Iterator[Callable[[str, float | None], None]]:
    """A bar on a terminal, and otherwise a line for each step."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("", total=None)

        def show(doing: str, done: float | None) -> None:
            if bar.disable and doing != bar.tasks[0].description:
                print(doing, file=sys.stderr)
            bar.update(task, description=doing, total=None if done is None else 1.001, completed=done)

        yield show
