"""`gazerig stimulus`: the screens, calibration and experiments."""

import os
import shlex
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer

import gazerig
from gazerig.cli.gaze import describe
from gazerig.cli.options import SYSTEM_RIG_FILE, Config, Frames, Json, group, load_config
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.messages.acuity import MAX_AGE_MONTHS, MAX_WEEKS_EARLY, Procedure
from gazerig_protocol.messages.gaze import Eyes

if TYPE_CHECKING:
    from gazerig_protocol.messages.base import Command, Result
    from gazerig_protocol.messages.gaze import Calibration
    from gazerig_stimulus.display import Mode

app = group("Show targets: calibration and experiments.")

Window = Annotated[bool, typer.Option("--window", help="Scale all screens into one window.")]
Offscreen = Annotated[bool, typer.Option("--offscreen", help="Show nothing: for the simulator.")]
Points = Annotated[int, typer.Option(min=1, max=9, help="Targets on each screen.")]
Seconds = Annotated[float, typer.Option(min=1, max=3600, help="How long it runs.")]
Cursor = Annotated[bool, typer.Option("--cursor", help="Show where the subject looks.")]


@app.command()
def serve(window: Window = False, offscreen: Offscreen = False, cursor: Cursor = False) -> None:
    """Keep the windows open for other processes to use."""
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import Runtime
    from gazerig_stimulus.script import Aborted
    from gazerig_stimulus.stage import Stage, await_rig

    runtime, mode = Runtime.find(), display_mode(window, offscreen)
    with (
        stop_on_signals() as stop,
        suppress(Aborted),
        Stage(runtime, await_rig(runtime, stop), mode, stop) as stage,
    ):
        stage.set_idle_cursor(cursor)
        stage.serve()


@app.command()
def identify(
    config: Config = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=300, help="How long the labels stay.")] = 10,
) -> None:
    """Label every output with its name. The outputs are checked against the rig file."""
    from gazerig_protocol.commands import Commander
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.messages.stimulus import Identify
    from gazerig_protocol.runtime import Runtime
    from gazerig_stimulus.display import identify_outputs
    from gazerig_stimulus.outputs import bind, find_outputs
    from gazerig_stimulus.stage import await_rig

    runtime = Runtime.find()
    if runtime.is_running("stimulus") and not config:
        with Commander(runtime) as commander:
            return commander.call(Identify(seconds))
    with stop_on_signals() as stop:
        if runtime.is_running("daemon") and not config:
            screens = await_rig(runtime, stop).screens
        else:
            screens = (
                load_config(config or SYSTEM_RIG_FILE).screens if config or SYSTEM_RIG_FILE.exists() else ()
            )
        print(*identify_outputs(screens, seconds, stop.wait), sep="\n")
    bind(screens, find_outputs())
    return None


@app.command()
def calibrate(
    points: Points = 5,
    two_brightnesses: Annotated[
        bool, typer.Option("--two-brightnesses", help="On dark, then on bright.")
    ] = False,
    redo: Annotated[list[int] | None, typer.Option(metavar="N", help="Show only this point again.")] = None,
    window: Window = False,
    offscreen: Offscreen = False,
    as_json: Json = False,
) -> None:
    """Calibrate the subject. Bad points are shown again."""
    from gazerig_protocol.messages.stimulus import RunCalibration

    _tell(
        run_on_screens(RunCalibration(points, two_brightnesses, tuple(redo or ())), window, offscreen),
        as_json,
    )


@app.command()
def validate(
    points: Points = 4, window: Window = False, offscreen: Offscreen = False, as_json: Json = False
) -> None:
    """Measure the error at new targets."""
    from gazerig_protocol.messages.stimulus import RunValidation

    _tell(run_on_screens(RunValidation(points), window, offscreen), as_json)


@app.command()
def drift_check(window: Window = False, offscreen: Offscreen = False, as_json: Json = False) -> None:
    """Measure the error at one target straight ahead."""
    from gazerig_protocol.messages.stimulus import RunDriftCheck

    _tell(run_on_screens(RunDriftCheck(), window, offscreen), as_json)


@app.command()
def targets(
    seconds: Seconds = 1200,
    seed: Annotated[int | None, typer.Option(help="Show the same targets as another run.")] = None,
    record: Annotated[bool, typer.Option(help="Have the recorder service record it.")] = True,
    cursor: Cursor = False,
    window: Window = False,
    offscreen: Offscreen = False,
) -> None:
    """Collect training data. The subject looks at each red circle and presses. P pauses, Esc ends it."""
    from gazerig_protocol.messages.stimulus import RunTargets

    shown = run_on_screens(RunTargets(seconds, seed, record, cursor), window, offscreen)
    print(
        f"Captured {shown.captures} presses.",
        *(f"Recorded in {folder}" for folder in shown.recordings),
        sep="\n",
    )


@app.command()
def acuity(
    age: Annotated[
        float,
        typer.Option(
            min=0, max=MAX_AGE_MONTHS, prompt="Age since birth, in months", help="In months since birth."
        ),
    ],
    weeks_early: Annotated[
        float,
        typer.Option(
            min=0,
            max=MAX_WEEKS_EARLY,
            prompt="Born how many weeks early (0 for at term)",
            help="Before term.",
        ),
    ],
    eye: Annotated[
        Eyes,
        typer.Option(
            case_sensitive=False, prompt="Tested eye, with the other patched", help="The eye left unpatched."
        ),
    ],
    procedure: Annotated[
        Literal["auto", Procedure],
        typer.Option(case_sensitive=False, help="auto takes the patch where it can be used."),
    ] = "auto",
    seconds: Annotated[
        float | None, typer.Option(min=5, max=900, help="At most. By default 180, or 240 for sides.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Chooses the gratings' places.")] = None,
    record: Annotated[bool, typer.Option(help="Have the recorder service record it.")] = True,
    frames: Frames = "captures",
    window: Window = False,
    offscreen: Offscreen = False,
    as_json: Json = False,
) -> None:
    """Measure an infant's grating acuity, with no calibration. Exits 1 if there is no result."""
    import msgspec

    from gazerig_protocol.messages.acuity import RunAcuity

    print(
        "Stripes can provoke seizures: ask about the child's history. P pauses, B blanks, Esc stops.",
        file=sys.stderr,
    )
    done = run_on_screens(
        RunAcuity(age, weeks_early, eye, procedure, seconds, seed, record, frames),
        window,
        offscreen,
    )
    page = [f"For a page to print: gazerig acuity report {shlex.join(done.recordings)}"] * bool(
        done.recordings
    )
    print(msgspec.json.encode(done).decode() if as_json else "\n".join([done.summary, *page]))
    raise typer.Exit(done.acuity.score.kind == "no_result")


@app.command()
def demo(
    seconds: Seconds = 40,
    seed: Annotated[int, typer.Option(help="Chooses the targets.")] = 0,
    offscreen: Offscreen = False,
) -> None:
    """Calibrate briefly, then show targets and gaze. It uses one window, if there is a display."""
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import Runtime
    from gazerig_stimulus import experiments
    from gazerig_stimulus.script import StimulusError
    from gazerig_stimulus.stage import Stage, await_rig

    runtime = Runtime.find()
    visible = not offscreen and any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    with stop_on_signals() as stop:
        rig = await_rig(runtime, stop, "inference")
        try:
            stage = Stage(runtime, rig, "window" if visible else "offscreen", stop)
        except StimulusError:  # The display is named but cannot be opened.
            stage = Stage(runtime, rig, "offscreen", stop)
        with stage:
            stage.play(experiments.demo(rig, seconds, seed))


@app.command()
def lag(
    flips: Annotated[int, typer.Option(min=1, max=1000, help="How many times the patch changes.")] = 100,
    window: Window = False,
    offscreen: Offscreen = False,
    as_json: Json = False,
) -> None:
    """Measure the display's lag and missed flips. It needs the photodiode."""
    import msgspec

    from gazerig_protocol.messages.stimulus import MeasureLag

    found = run_on_screens(MeasureLag(flips), window, offscreen)
    print(
        msgspec.json.encode(found).decode()
        if as_json
        else f"The display lags by {found.median_ms:.1f} ms ({found.least_ms:.1f} to {found.most_ms:.1f}). "
        f"Of {found.flips} flips, {found.missed} came a refresh or more late and {found.unseen} never."
    )


@app.command()
def pause(dark: Annotated[bool, typer.Option("--dark", help="Make them black.")] = False) -> None:
    """Blank the screens until `resume`."""
    from gazerig_protocol.messages.stimulus import Pause

    _send(Pause(dark=dark))


@app.command()
def resume() -> None:
    """Go on after a pause."""
    from gazerig_protocol.messages.stimulus import Pause

    _send(Pause(on=False))


@app.command()
def abort() -> None:
    """End what the screens are showing."""
    from gazerig_protocol.messages.stimulus import Abort

    _send(Abort())


def _send(command: "Command[None]") -> None:
    with gazerig.connect() as rig:
        rig.call(command)


def display_mode(window: bool, offscreen: bool) -> "Mode":
    from gazerig_stimulus.outputs import find_outputs

    if window and offscreen:
        raise typer.BadParameter("Give either --window or --offscreen.")
    if not (window or offscreen):
        try:
            find_outputs()  # Say that there is no display now, not once the daemon has come.
        except GazerigError as error:
            raise GazerigError(f"{error} With the simulator, --offscreen will do.") from None
    return "window" if window else "offscreen" if offscreen else "screens"


def run_on_screens(command: "Command[Result]", window: bool, offscreen: bool) -> "Result":
    """On the serving process if there is one, and otherwise in windows of our own."""
    from gazerig_protocol.commands import Commander
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.messages.acquisition import Describe
    from gazerig_protocol.messages.stimulus import Abort
    from gazerig_protocol.rigfile import parse_rig
    from gazerig_protocol.runtime import Runtime

    runtime = Runtime.find()
    with Commander(runtime) as commander:
        if runtime.is_running("stimulus"):
            try:
                return commander.call(command)
            except KeyboardInterrupt:
                with suppress(NoAnswer):
                    commander.call(Abort())
                raise
        mode, rig = display_mode(window, offscreen), parse_rig(commander.call(Describe()).rig)
    from gazerig_stimulus.repertoire import script_for
    from gazerig_stimulus.stage import Stage

    with stop_on_signals() as stop, Stage(runtime, rig, mode, stop) as stage:
        return cast("Result", stage.play(script_for(command, rig, mode)))


def _tell(result: "Calibration", as_json: bool) -> None:
    import msgspec

    print(msgspec.json.encode(result).decode() if as_json else describe(result))
    if not result.accepted:
        raise GazerigError(f"The {result.kind.replace('_', ' ')} failed. {result.detail}")
