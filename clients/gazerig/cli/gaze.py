"""Commands that run gaze models."""

from pathlib import Path
from typing import Annotated

import typer

import gazerig
from gazerig.cli.options import MODEL_HELP, Model, group
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.gaze import Calibration, Eyes, SwitchModel

app = group()


@app.command()
def infer(
    model: Model = "geometric",
    eyes: Annotated[
        Eyes, typer.Option(case_sensitive=False, help="The open eye of a patched subject.")
    ] = "both",
    calibrations: Annotated[
        Path | None, typer.Option(help="Where subjects' calibrations are saved.", file_okay=False)
    ] = None,
) -> None:
    """Publish gaze, fixations, saccades and blinks."""
    from gazerig_inference.catalogue import locate
    from gazerig_inference.service import serve
    from gazerig_inference.store import Store, default_folder
    from gazerig_protocol.runtime import Runtime

    serve(Runtime.find(), Store(calibrations or default_folder()), locate(model), eyes)


@app.command("model")
def switch_model(name: Annotated[str, typer.Argument(metavar="NAME_OR_FILE", help=MODEL_HELP)]) -> None:
    """Switch the running inference to another gaze model. It starts uncalibrated."""
    with gazerig.connect() as rig:
        rig.call(SwitchModel(str(Path(name).resolve()) if Path(name).is_file() else name))
    print(f"Gaze now comes from the {name} model.")


@app.command()
def calibration(
    load: Annotated[
        bool, typer.Option("--load", help="First restore the named subject's saved one.")
    ] = False,
) -> None:
    """Show the calibration in force. Its latest validation and drift check follow."""
    with gazerig.connect() as rig:
        if load:
            rig.load_calibration()
        outcomes = rig.calibrations()
    if not outcomes:
        raise GazerigError("The subject is not calibrated. Run `gazerig stimulus calibrate`.")
    print("\n\n".join(map(describe, outcomes)))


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
