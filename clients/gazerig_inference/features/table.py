"""Pictures of eyes on disk, as rows of the table that `gazerig detect` prints."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from gazerig_inference.features.detector import Eye
from gazerig_inference.features.kernel import Image
from gazerig_protocol.errors import GazerigError

COLUMNS = ("file", "pupil_x", "pupil_y", "axis_a", "axis_b", "angle_deg", "confidence", "glints")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
MAX_BYTES = 256 * 1024**2


def list_pictures(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and the pictures in each folder and below it, by name."""
    pictures: list[Path] = []
    for path in paths:
        if not path.exists():
            raise GazerigError(f"{path} does not exist. Check the path.")
        found = sorted(filter(_is_picture, path.rglob("*"))) if path.is_dir() else [path]
        if not found:
            raise GazerigError(f"{path} holds no pictures ({', '.join(SUFFIXES)}). Check the path.")
        pictures += found
    return pictures


def read_picture(path: Path) -> Image:
    """As 8-bit grey. Deeper pictures are scaled to their own peak, since 12 bits are often saved as 16."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise GazerigError(f"{path} is over {MAX_BYTES // 1024**2} MiB. Cut it down to the eye.")
        picture = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise GazerigError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except cv2.error:
        picture = None
    if picture is None:
        raise GazerigError(f"{path} is damaged or is not a picture. Save it again as PNG.")
    if picture.dtype != np.uint8:
        picture = cv2.convertScaleAbs(picture, alpha=255 / (float(picture.max()) or 1))
    return np.asarray(picture, np.uint8)


def table_row(path: Path, eye: Eye) -> list[str]:
    pupil = [f"{value:.3f}" for value in eye.pupil] if eye.pupil else [""] * 5
    glints = ";".join(f"{x:.3f} {y:.3f}" for x, y, _, _ in eye.glints.tolist())
    # A spreadsheet would take a name that starts like a formula for one.
    name = f"./{path}" if str(path).startswith(("=", "+", "-", "@", "\t", "\r")) else str(path)
    return [name, *pupil, f"{eye.confidence:.2f}", glints]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()
