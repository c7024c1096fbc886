"""Commands that find eyes in pictures and measure the rig."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer

from gazerig_protocol.errors import GazerigError

app = typer.Typer()


@app.command()
def detect(paths: Annotated[list[Path], typer.Argument(metavar="IMAGE_OR_DIR...")]) -> None:
    """Print the pupil and glints in pictures of one eye, as CSV. A shut eye's cells are empty."""
    from gazerig_inference.features import detect_eye
    from gazerig_inference.features.table import COLUMNS, list_pictures, read_picture, table_row

    pictures, faults = list_pictures(paths), []
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(COLUMNS)
    for path in pictures:
        try:
            table.writerow(table_row(path, detect_eye(read_picture(path))))
        except GazerigError as error:
            faults.append(str(error))
    if faults:
        raise GazerigError("\n  ".join([f"Left out {len(faults)} of {len(pictures)} files:", *faults]))
