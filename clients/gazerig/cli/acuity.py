"""`gazerig acuity`: the infant test's classifier, gamma tables and results."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gazerig.cli.options import SYSTEM_RIG_FILE, Json, group
from gazerig.cli.stimulus import Offscreen, Window, run_on_screens
from gazerig_protocol.errors import GazerigError

if TYPE_CHECKING:
    from gazerig_dataset import Recording
    from gazerig_protocol.messages.acuity import Acuity

app = group("Prepare and score the infant acuity test.")

Recordings = Annotated[list[Path], typer.Argument(metavar="DIR...", help="Recordings.")]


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
    """Enter a photometer's readings in the rig file. It shows each grey and asks for its light."""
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
        prompt = f"cd/m² at code {code}"
        while (cd_m2 := photometry.number(typer.prompt(prompt))) is None or cd_m2 <= darker[-1]:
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
    """Record one adult's looks, to train the classifier."""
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
        Literal["paper", "gazerig"],
        typer.Option(case_sensitive=False, help="Whose detectors find the pupil and glints."),
    ] = "paper",
    rejection: Annotated[
        Literal["field", "eq12"],
        typer.Option(case_sensitive=False, help="eq12 is the paper's, which accepts most looks away."),
    ] = "field",
    eye_finder: Annotated[Path | None, typer.Option(metavar="FILE.json", help="From `train-eyes`.")] = None,
) -> None:
    """Train the left/right classifier. It takes three or more people's recordings from `collect`."""
    from gazerig.looks import train_classifier
    from gazerig_inference.preferential import files
    from gazerig_inference.preferential.finder import shipped_finder
    from gazerig_inference.preferential.tracker import default_path

    _check_new(out)
    finder = files.load(eye_finder, files.Finder) if eye_finder else shipped_finder()
    rig, trained, share = train_classifier(folders, features, finder, rejection)
    files.save(path := out or default_path(rig), trained)
    print(f"Trained on {trained.people} people, and right on {share:.1%} of their frames. Saved as {path}")


@app.command()
def train_eyes(
    out: Annotated[Path, typer.Option(metavar="FILE.json", help="A new file.")],
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[DIR]...", help="Recordings; else rendered people.")
    ] = None,
) -> None:
    """Train the paper's eye finder. It takes your own recordings of whole frames."""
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
    """Judge recorded tests again, from the recorded gaze."""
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
    folders: Recordings,
    out: Annotated[Path, typer.Option(metavar="PAGE.html", help="A new file.")] = Path("acuity.html"),
) -> None:
    """Write a page to print, of one child's tests. Give each eye's recording."""
    from gazerig_dataset.acuity import render
    from gazerig_dataset.report import write_page

    write_page(out, lambda: render(_tests(folders)[1]))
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
