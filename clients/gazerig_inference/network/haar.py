"""The paper's way to the eyes: OpenCV's Haar cascades for the face, then for the eyes within it."""

import functools
from pathlib import Path

import cv2

from gazerig_protocol.ring import Image

Square = tuple[float, float, float]  #: The middle and the side, in pixels.
_FACE_PX, _SMALLEST_FACE = 320, 0.2  # What a frame and a face are reduced to; a share of the frame.


@functools.cache
def _cascade(name: str) -> cv2.CascadeClassifier:
    return cv2.CascadeClassifier(str(Path(cv2.__file__).with_name("data") / f"haarcascade_{name}.xml"))


def _find(name: str, image: Image, smallest: float, largest: float) -> list[Square]:
    scale = _FACE_PX / image.shape[1]
    reduced = cv2.equalizeHist(cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    sizes = [(round(share * min(reduced.shape[1], _FACE_PX)),) * 2 for share in (smallest, largest)]
    boxes = _cascade(name).detectMultiScale(reduced, 1.1, 3, minSize=sizes[0], maxSize=sizes[1])
    return [((x + side / 2) / scale, (y + side / 2) / scale, side / scale) for x, y, side, _ in boxes]


def find_eyes(frame: Image) -> list[Square] | None:
    """The subject's left eye and their right, in the largest face."""
    if not (faces := _find("frontalface_default", frame, _SMALLEST_FACE, 1)):
        return None
    x, y, side = max(faces, key=lambda face: face[2])
    left, top = (max(round(at - side / 2), 0) for at in (x, y))
    upper = frame[top : top + round(0.65 * side), left : left + round(side)]  # Nostrils pass for eyes.
    eyes = [(left + u, top + v, size) for u, v, size in _find("eye", upper, 0.15, 0.4)]
    halves = [[eye for eye in eyes if (eye[0] > x) == on_the_right] for on_the_right in (True, False)]
    return [max(half, key=lambda eye: eye[2]) for half in halves] if all(halves) else None
