"""`gazerig acuity`: the infant test's classifier, gamma tables and results."""

import os
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gazerig.cli.options import SYSTEM_RIG_FILE, Json
from gazerig.cli.stimulus import Offscreen, Window, run_on_screens
from gazerig_protocol.errors import GazerigError

if TYPE_CHECKING:
    from gazerig_dataset import Recording
    from gazerig_protocol.messages.acuity import Acuity

app = typer.Typer(
    help="The infant acuity test: its classifier, gamma tables and results.", no_args_is_help=True
)

Recordings = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Recordings.")]


class Features(str, Enum):
    paper = "paper"
    gazerig = "gazerig"


class Rejection(str, Enum):
    field = "field"
    eq12 = "eq12"


@app.command()
def gamma(
    screen: Annotated[str, typer.Argument(help="Its name in the rig file.")],
    config: Annotated[
        Path, typer.Option(metavar="RIG.yaml", help="The rig file to change.")
    ] = SYSTEM_RIG_FILE,
    readings: Annotated[
        Path | None,
        typer.Option(metavar="TABLE.csv", help="Rows of a grey code and its cd/m², taken earlier."),
    ] = None,
) -> None:
    """Show greys on a screen, ask for a photometer's reading of each, and enter them in the rig file."""
    from gazerig_protocol.rigfile import load_rig
    from gazerig_protocol.runtime import Runtime
    from gazerig_stimulus.acuity import gamma as curves
    from gazerig_stimulus.acuity import photometry

    screens = {one.name: one for one in load_rig(config).screens}
    if screen not in screens:
        raise GazerigError(f"{config} has no screen {screen[:40]!r}. Choose from {', '.join(screens)}.")
    if not os.access(config, os.W_OK):
        raise GazerigError(f"You cannot write to {config}. Measure into a copy, and install that.")
    if not readings and Runtime.find().is_running("stimulus"):
        raise GazerigError("The stimulus process has the screens. Stop it while you measure.")
    darker = [-1.0]

    def ask(code: int) -> float:
        while (cd_m2 := photometry.number(typer.prompt(f"cd/m² at code {code}"))) is None or cd_m2 <= darker[
            -1
        ]:
            print(f"Give a number above {max(darker[-1], 0):g}.")
        darker.append(cd_m2)
        return cd_m2

    taken = photometry.read_table(readings) if readings else photometry.take_readings(screens[screen], ask)
    photometry.enter(config, screen, taken)
    light = curves.light_cd_m2(measured := load_rig(config).screen(screen))
    code = curves.backgrounds({screen: light})[screen]
    print(f"{screen}: {light[0]:.2f} to {light[-1]:.1f} cd/m², with mid-grey at code {code}.")
    print(
        curves.objection([measured])
        or "Restart the daemon and the stimulus process, which read the rig file."
    )


@app.command()
def collect(
    per_side: Annotated[int, typer.Option(min=1, max=100, help="Looks to each side.")] = 10,
    window: Window = False,
    offscreen: Offscreen = False,
) -> None:
    """Record one cooperative person looking at targets to the left and right, to train the classifier."""
    from gazerig_protocol.messages.acuity import CollectLooks

    collected = run_on_screens(CollectLooks(per_side), window, offscreen)
    print(
        f"Showed {collected.looks} targets.",
        *(f"Recorded in {path}" for path in collected.recordings),
        sep="\n",
    )


@app.command()
def train(
    folders: Recordings,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="By default, where `--model preferential` looks.")
    ] = None,
    features: Annotated[
        Features, typer.Option(case_sensitive=False, help="Whose detectors find the pupil and glints.")
    ] = Features.paper,
    rejection: Annotated[
        Rejection,
        typer.Option(case_sensitive=False, help="eq12 is the paper's, which accepts most looks away."),
    ] = Rejection.field,
    eye_finder: Annotated[Path | None, typer.Option(metavar="FILE.json", help="From `train-eyes`.")] = None,
) -> None:
    """Train the left/right classifier on three or more people's recordings from `collect`."""
    from gazerig.looks import train_classifier
    from gazerig_inference.preferential import files
    from gazerig_inference.preferential.finder import shipped_finder
    from gazerig_inference.preferential.tracker import default_path

    _check_new(out)
    finder = files.load(eye_finder, files.Finder) if eye_finder else shipped_finder()
    rig, trained, share = train_classifier(folders, features.value, finder, rejection.value)
    files.save(path := out or default_path(rig), trained)
    print(f"Trained on {trained.people} people, and right on {share:.1%} of their frames. Saved as {path}")


@app.command()
def train_eyes(
    out: Annotated[Path, typer.Option(metavar="FILE.json")],
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="Recordings; else rendered people.")
    ] = None,
) -> None:
    """Train the paper's eye finder on your own recordings of whole frames."""
    from gazerig import looks
    from gazerig_deploy.rigs import INFANT, REFERENCE
    from gazerig_inference.preferential import files
    from gazerig_protocol.rigfile import load_rig

    _check_new(out)
    rigs = [load_rig(INFANT), load_rig(REFERENCE)]
    files.save(out, looks.finder_from_recordings(folders) if folders else looks.finder_from_renderings(rigs))
    print(f"Saved as {out}. Give it to `gazerig acuity train --eye-finder`.")


@app.command()
def score(folders: Recordings, as_json: Json = False) -> None:
    """Judge recorded tests again from the recorded gaze, and print their results."""
    import msgspec

    from gazerig_dataset.acuity.wording import describe
    from gazerig_stimulus.acuity.rescore import rescore

    recordings, tests = _tests(folders)
    for test in tests:
        again = rescore(test, recordings)
        print(msgspec.json.encode(again).decode() if as_json else describe(again))
        if changed := sum(old != new for old, new in zip(test.trials, again.trials, strict=True)):
            typer.echo(
                f"{changed} of its trials were judged otherwise at the time. Is a recording missing?",
                err=True,
            )


@app.command()
def report(
    folders: Recordings, out: Annotated[Path, typer.Option(metavar="PAGE.html")] = Path("acuity.html")
) -> None:
    """Write a page to print, of one child's tests: give each eye's recording."""
    from gazerig_dataset.access import create_file, refuse_taken
    from gazerig_dataset.acuity import render

    refuse_taken(out)
    page = render(_tests(folders)[1])
    with os.fdopen(create_file(out), "w", encoding="utf-8") as file:
        file.write(page)
    print(f"Wrote {out}")


def _tests(folders: list[Path]) -> tuple[list["Recording"], list["Acuity"]]:
    from gazerig_dataset import Recording
    from gazerig_dataset.acuity import tests_in

    recordings = [Recording(folder) for folder in folders]
    if not (tests := tests_in(*recordings)):
        raise GazerigError(f"There is no acuity test in {', '.join(map(str, folders))}. Check the path.")
    return recordings, tests


def _check_new(out: Path | None) -> None:
    from gazerig_dataset.access import refuse_taken

    if out and out.suffix != ".json":
        raise GazerigError(f"{out} must end in .json, by which gazerig knows the kind of file.")
    if out:
        refuse_taken(out)
