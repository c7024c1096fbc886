"""`gazerig demo`."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Config, Json, Seed, load_config

app = typer.Typer()


@app.command()
def demo(
    seconds: Annotated[
        float, typer.Option(min=1, max=3600, help="How long the subject looks at targets.")
    ] = 35,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the recording and picture go.", file_okay=False)
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Run the whole system on the simulator: calibrate, follow targets, record, and score the gaze."""
    from gazerig.demo import session
    from gazerig_protocol.lifecycle import stop_on_signals

    if config:
        load_config(config)
    dated = time.strftime("gazerig-demo-%Y%m%d-%H%M%S")
    folder = (Path(dated) if out is None else out / dated if any(out.glob("*")) else out).absolute()
    with stop_on_signals() as stop, _progress() as progress:
        session.run(folder, seconds, seed, config, progress, stop)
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
