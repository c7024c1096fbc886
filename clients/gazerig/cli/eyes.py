"""Commands that find eyes in pictures and measure the rig."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Config, group, load_config
from gazerig_protocol.errors import GazerigError

app = group()
geometry = group("Measure the rig: `print`, then `capture`, then `solve`.")
app.add_typer(geometry, name="geometry")

Captures = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of captures.")]


@app.command()
def detect(paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_DIR...")]) -> None:
    """Print the pupil and glints in pictures of one eye, as CSV. A shut eye's cells are empty."""
    from gazerig_dataset.images import read_image
    from gazerig_inference.features import detect_eye
    from gazerig_inference.features.table import COLUMNS, list_pictures, table_row

    pictures, faults = list_pictures(paths), []
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(COLUMNS)
    for path in pictures:
        try:
            table.writerow(table_row(path, detect_eye(read_image(path))))
        except GazerigError as error:
            faults.append(str(error))
    if faults:
        raise GazerigError("\n  ".join([f"Left out {len(faults)} of {len(pictures)} files:", *faults]))


@geometry.command("print")
def print_sheets(
    out: Annotated[Path, typer.Argument(metavar="OUT.pdf")] = Path("gazerig-sheets.pdf"),
    config: Config = None,
) -> None:
    """Write the board, the mirror's frame and the screens' cards. By default, the running rig's."""
    import gazerig
    from gazerig_dataset.access import refuse_taken
    from gazerig_inference.geometry.printing import write_pdf

    if out.suffix.lower() != ".pdf":
        raise GazerigError(f"{out} does not end in .pdf. To name a rig file, use --config.")
    refuse_taken(out)
    if config:
        rig = load_config(config)
    else:
        with gazerig.connect() as connection:
            rig = connection.rig()
    pages = write_pdf(rig, out)
    print(f"Wrote {pages} pages to {out}. Print them at 100% on a laser printer: most inks are clear in NIR.")


@geometry.command()
def capture(
    folder: Captures,
    more: Annotated[bool, typer.Option("--more", help="Ask for every view again, adding to DIR.")] = False,
) -> None:
    """Be guided through the captures on the running rig. Stop at any time: it carries on where it was."""
    import gazerig
    from gazerig import measuring
    from gazerig_inference.geometry.guide import Need

    said = ["", ""]

    def tell(need: Need, advice: str, progress: float) -> None:
        if need.text != said[0]:
            bell = "\a" if sys.stdout.isatty() else ""  # The operator's eyes are on the board.
            print(f"{bell}[{progress:4.0%}] {need.text}", flush=True)
        elif advice and advice != said[1]:
            print(f"       {advice}", flush=True)
        said[:] = need.text, advice

    with gazerig.connect() as connection:
        measuring.capture(connection, folder, tell, more)
    print(f"All is captured. Next: gazerig geometry solve {folder} --board-mm WIDTH")


@geometry.command()
def solve(
    folder: Captures,
    board_mm: Annotated[
        float, typer.Option(min=100, max=450, help="The printed board's width, by a steel rule.")
    ],
    out: Annotated[Path | None, typer.Option(metavar="RIG.yaml", help="Default: DIR/measured.yaml.")] = None,
    config: Config = None,
) -> None:
    """Report the residuals and write the measured rig file. It starts from the rig that was captured."""
    from gazerig import measuring

    out = out or folder / "measured.yaml"
    print(measuring.solve(folder, load_config(config) if config else None, out, board_mm))
    print(f"Wrote {out}. Put it in place of the rig file, and restart the daemon.")
