"""Commands that make, train and score gaze networks."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Config, Json, Model, Workers, group, load_config
from gazerig.cli.progress import progress_bar
from gazerig_inference.network.choices import Architecture, CameraChoice, Device, Finder, Threshold
from gazerig_protocol.errors import GazerigError

app = group()

DatasetFolder = Annotated[Path, typer.Argument(metavar="DATASET", help="From `gazerig dataset`.")]


@app.command()
def synthesize(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder for the recordings.")],
    people: Annotated[int, typer.Option(min=1, max=1000, help="How many take part.")] = 8,
    captures: Annotated[int, typer.Option(min=1, max=1_000_000, help="Of all people together.")] = 31_507,
    seed: Annotated[int, typer.Option(min=0, help="Chooses how the rig stands, and the first person.")] = 0,
    skip: Annotated[int, typer.Option(min=0, help="People to pass over, for new ones on the same rig.")] = 0,
    config: Config = None,
    workers: Workers = None,
) -> None:
    """Write recordings of simulated people. They do `gazerig stimulus targets`, faster than real time."""
    from gazerig.synthetic import record, volunteers
    from gazerig_dataset.pool import spread

    jobs = volunteers(
        load_config(config or Path("reference")), out, seed, range(skip, skip + people), captures
    )
    with progress_bar() as progress:
        runs = sum(map(len, spread(record, jobs, "People", workers, progress)))
    print(f"Wrote {captures} captures of {len(jobs)} simulated people, as {runs} recordings in {out}")


@app.command()
def dataset(
    recordings: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Recordings, or folders of them.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder for the dataset.")],
    finder: Annotated[
        Finder, typer.Option(case_sensitive=False, help="What finds the paper's crops.")
    ] = "gazerig",
    camera: Annotated[
        CameraChoice,
        typer.Option(
            case_sensitive=False, help="Crop from the camera of the gaze's screen, or the target's."
        ),
    ] = "gaze",
    workers: Workers = None,
) -> None:
    """Make a training set. It takes recordings of `gazerig stimulus targets`."""
    from gazerig_inference.network.building import build
    from gazerig_inference.network.card import Preprocessing

    with progress_bar() as progress:
        made = build(recordings, out, Preprocessing(finder, camera), workers, progress)
    fates = sorted(total := made.counts(), key=lambda fate: (fate != "kept", fate))
    people = [(name, made.counts(name)) for name in made.names] + [("all", total)]
    _print_table(["person", *fates], [[name, *(counts[fate] for fate in fates)] for name, counts in people])
    print(f"Look at {out / 'contact-sheet.png'}, and list more to leave out in {out / 'exclude.csv'}.")


@app.command()
def train(
    dataset: DatasetFolder,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", dir_okay=False, help="Give it again to resume.")],
    model: Annotated[
        Architecture, typer.Option(case_sensitive=False, help="Ours, or one of the paper's three.")
    ] = "ours",
    epochs: Annotated[int | None, typer.Option(min=1, help="30 for ours; up to 600 for the paper's.")] = None,
    threshold: Annotated[
        Threshold, typer.Option(case_sensitive=False, help="For purkinje and head.")
    ] = "truncate",
    level: Annotated[int, typer.Option(min=1, max=255, help="The threshold's grey level.")] = 200,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="PERSON", help="Do not train on them.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32, help="Chooses the first weights and the batches.")
    ] = 0,
    device: Annotated[
        Device, typer.Option(case_sensitive=False, help="auto takes a GPU if there is one.")
    ] = "auto",
) -> None:
    """Train a gaze network on a dataset."""
    from gazerig_inference.network.dataset import Dataset
    from gazerig_inference.network.recipe import Recipe

    captures, recipe = (
        Dataset(dataset),
        Recipe(model, epochs, threshold, level, tuple(hold_out or ()), seed, device),
    )
    try:
        from gazerig_inference.network import training
    except ModuleNotFoundError as error:
        raise GazerigError(f"Training needs {error.name}. Install it: pip install '.[train]'") from None
    with progress_bar() as progress:
        card = training.train(captures, recipe, out, progress)
    print(f"{card.epochs} epochs of {card.captures} captures took {card.minutes} min ({card.hardware}).")
    print(f"Wrote {out}{' in int8' * card.int8}, and its curves in {out}.png")


@app.command()
def evaluate(
    dataset: DatasetFolder,
    model: Model = "geometric",
    maps: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", dir_okay=False, help="The error maps; else in the dataset."),
    ] = None,
    as_json: Json = False,
    workers: Workers = None,
) -> None:
    """Score a gaze model on a dataset. The paper's 70/30 split and people it never met count apart."""
    from gazerig_dataset.access import refuse_taken, replacing
    from gazerig_inference.catalogue import locate
    from gazerig_inference.network import evaluation, figures
    from gazerig_inference.network.dataset import Dataset

    captures, located = Dataset(dataset), locate(model)
    if maps:
        refuse_taken(maps)
    with progress_bar() as progress:
        groups = evaluation.evaluate(located, captures, workers, progress)
    titled = {evaluation.GROUPS[group]: errors for group, errors in groups.items()}
    with replacing(maps := maps or dataset / f"errors-{Path(located).stem}.png") as file:
        figures.error_maps(captures, titled).savefig(file, dpi=120)
    summaries = {group: errors.summary() for group, errors in groups.items()}
    if as_json:
        print(json.dumps({**summaries, "simulated": captures.contents.simulated, "maps": str(maps)}))
        return
    rows = [[evaluation.GROUPS[group], *summary.values()] for group, summary in summaries.items()]
    _print_table(["simulated" * captures.contents.simulated, *next(iter(summaries.values()))], rows)
    if captures.contents.preprocessing.camera == "target":
        print("The paper's crops were chosen by the target's screen, which a live model cannot know.")
    print(f"The error maps are in {maps}")


def _print_table(headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [headings, *(["-" if cell is None else str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
