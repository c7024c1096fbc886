"""Commands that make, train and score gaze networks."""

from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Config, Workers, load_config
from gazerig.cli.progress import progress_bar

app = typer.Typer()


@app.command()
def synthesize(
    out: Annotated[Path, typer.Argument(help="A new folder for the recordings.")],
    people: Annotated[int, typer.Option(min=1, max=1000)] = 8,
    captures: Annotated[int, typer.Option(min=1, max=1_000_000, help="Of all people together.")] = 31_507,
    seed: Annotated[int, typer.Option(min=0, help="Chooses how the rig stands, and the first person.")] = 0,
    skip: Annotated[int, typer.Option(min=0, help="People to pass over, for new ones on the same rig.")] = 0,
    config: Config = None,
    workers: Workers = None,
) -> None:
    """Write recordings of simulated people doing `gazerig stimulus targets`, faster than real time."""
    from gazerig.synthetic import record, volunteers
    from gazerig_dataset.pool import spread

    jobs = volunteers(
        load_config(config or Path("reference")), out, seed, range(skip, skip + people), captures
    )
    with progress_bar() as progress:
        runs = sum(map(len, spread(record, jobs, "People", workers, progress)))
    print(f"Wrote {captures} captures of {len(jobs)} simulated people, as {runs} recordings in {out}")
