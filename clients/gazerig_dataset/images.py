"""Picture files that users bring, as grey pixels."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gazerig_dataset.errors import RecordingError
from gazerig_protocol.ring import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
MAX_BYTES = 256 * 1024**2


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


def read_grey(path: Path) -> NDArray[Any]:
    """At the file's own depth."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise RecordingError(f"{path} is over {MAX_BYTES // 1024**2} MiB. Give a smaller picture.")
        as_stored = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), as_stored)
    except OSError as error:
        raise RecordingError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from None
    except cv2.error:
        pixels = None
    if pixels is None:
        raise RecordingError(f"{path} is damaged or is not a picture. Save it again as PNG, or remove it.")
    return pixels


def eight_bits(pixels: NDArray[Any], peak: float | None = None) -> Image:
    """Deeper pictures are scaled to a peak, by default their own, since 12 bits are often saved as 16."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / (peak or float(pixels.max()) or 1)), np.uint8)


def read_image(path: Path) -> Image:
    return eight_bits(read_grey(path))
