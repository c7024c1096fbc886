"""Pictures of eyes on disk, as rows of the table that `gazerig detect` prints."""

from collections.abc import Iterable
from pathlib import Path

from gazerig_dataset.images import SUFFIXES, is_image
from gazerig_inference.features.detector import Eye
from gazerig_protocol.errors import GazerigError

COLUMNS = ("file", "pupil_x", "pupil_y", "axis_a", "axis_b", "angle_deg", "confidence", "glints")


def list_pictures(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the pictures in each folder and below it, by name."""
    pictures: list[Path] = []
    for path in paths:
        if not path.exists():
            raise GazerigError(f"{path} does not exist. Check the path.")
        found = sorted(filter(is_image, path.rglob("*"))) if path.is_dir() else [path]
        if not found:
            raise GazerigError(f"{path} holds no pictures ({', '.join(SUFFIXES)}). Check the path.")
        pictures += found
    return pictures


def table_row(path: Path, eye: Eye) -> list[str]:
    pupil = [f"{value:.3f}" for value in eye.pupil] if eye.pupil else [""] * 5
    glints = ";".join(f"{x:.3f} {y:.3f}" for x, y, _, _ in eye.glints.tolist())
    # A spreadsheet would take a name that starts like a formula for one.
    name = f"./{path}" if str(path).startswith(("=", "+", "-", "@", "\t", "\r")) else str(path)
    return [name, *pupil, f"{eye.confidence:.2f}", glints]
