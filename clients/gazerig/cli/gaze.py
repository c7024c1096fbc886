"""Commands that run gaze models."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import MODEL_HELP, Model
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations, LoadCalibration, SwitchModel
from gazerig_protocol.runtime import Runtime

app = typer.Typer()


class Eyes(str, Enum):
    both = "both"
    left = "left"
    right = "right"


@app.command()
def infer(
    model: Model = "geometric",
    eyes: Annotated[
        Eyes, typer.Option(case_sensitive=False, help="The open eye of a patched subject.")
    ] = Eyes.both,
    calibrations: Annotated[
        Path | None, typer.Option(help="Where subjects' calibrations are saved.", file_okay=False)
    ] = None,
) -> None:
    """Find the eyes in every bundle, and publish gaze, fixations, saccades and blinks."""
    from gazerig_inference.catalogue import locate
    from gazerig_inference.service import serve
    from gazerig_inference.store import Store, default_folder

    serve(Runtime.find(), Store(calibrations or default_folder()), locate(model), eyes.value)


@app.command("model")
def switch_model(name: Annotated[str, typer.Argument(metavar="NAME_OR_FILE", help=MODEL_HELP)]) -> None:
    """Switch the running inference to another gaze model, which starts uncalibrated."""
    with Commander(Runtime.find()) as commander:
        commander.call(SwitchModel(str(Path(name).resolve()) if Path(name).is_file() else name))
    typer.echo(f"Gaze now comes from the {name} model.")


@app.command()
def calibration(
    load: Annotated[
        bool, typer.Option("--load", help="First restore the named subject's saved one.")
    ] = False,
) -> None:
    """Show the calibration in force, and its latest validation and drift check."""
    with Commander(Runtime.find()) as commander:
        if load:
            commander.call(LoadCalibration())
        outcomes = commander.call(CurrentCalibrations())
    if not outcomes:
        raise GazerigError("The subject is not calibrated. Run `gazerig stimulus calibrate`.")
    typer.echo("\n\n".join(map(describe, outcomes)))


def describe(outcome: Calibration) -> str:
    def degrees(*errors: float | None) -> str:
        return "".join("       -" if error is None else f"{error:8.2f}" for error in errors)

    kind = outcome.kind.replace("_", " ").capitalize()
    verdict = "accepted" if outcome.accepted else "failed"
    lines = [
        f"{kind} ({outcome.model}): {verdict}. {outcome.detail}".strip(),
        f"{'':>4}  {'screen':<10}{'x':>6}{'y':>6}{'both':>8}{'left':>8}{'right':>8}  (degrees)",
    ]
    for number, point in enumerate(outcome.points, 1):
        place = f"{point.target.screen:<10}{point.target.x_px:6.0f}{point.target.y_px:6.0f}"
        lines.append(f"{number:>4}  {place}{degrees(point.error_deg, point.left_deg, point.right_deg)}")
    return "\n".join([*lines, f"{'mean':<28}{degrees(outcome.error_deg)}"])
