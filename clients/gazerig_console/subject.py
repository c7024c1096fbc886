"""Where the subject sits and looks, in the form that the page draws."""

from collections.abc import Iterable, Sequence
from typing import Literal

from gazerig_protocol.directions import bearing
from gazerig_protocol.messages.base import Record, Vec3
from gazerig_protocol.messages.gaze import Gaze, ScreenPoint
from gazerig_protocol.rig import Rig

SEATED_MM = 50  #: On each axis: well inside the cameras' view and depth of field.
_FACING_DEG = 30  # A head that turns farther swings the eyes out of the seat, though the body stays.
_BLINK_NS = 600_000_000
_MOVES = (("right", "left"), ("up", "down"), ("back", "forward"))  # From the negative side, and the positive.


class Seating(Record, frozen=True):
    offset_mm: Vec3  #: From the rig file's seat to midway between the eyes.
    eyes_mm: dict[str, Vec3]  #: Likewise to each eye that is seen.
    verdict: Literal["seated", "off", "turned"]
    advice: str  #: In the subject's own directions.


class TracePoint(Record, frozen=True, array_like=True):
    sent_s: float
    azimuth_deg: float | None  #: Positive to the subject's right.
    elevation_deg: float | None
    point: ScreenPoint | None


def seating(rig: Rig, gazes: Sequence[Gaze]) -> Seating | None:
    """None if the eyes have not been placed in space for longer than a blink."""
    gaze = next((gaze for gaze in reversed(gazes) if gaze.origin_mm), None)
    # A model that does not measure the eyes' place gives the seat itself.
    if not gaze or gazes[-1].t_ns - gaze.t_ns > _BLINK_NS or gaze.origin_mm in (None, rig.subject_mm):
        return None

    def from_seat(point_mm: Vec3) -> Vec3:
        x, y, z = (here - seat for here, seat in zip(point_mm, rig.subject_mm, strict=True))
        return x, y, z

    offset_mm = from_seat(gaze.origin_mm or rig.subject_mm)
    eyes = {"left": gaze.left.origin_mm, "right": gaze.right.origin_mm}
    eyes_mm = {side: from_seat(origin_mm) for side, origin_mm in eyes.items() if origin_mm}
    moves = [
        f"{abs(mm) / 10:.0f} cm {words[mm > 0]}"
        for mm, words in zip(offset_mm, _MOVES, strict=True)
        if abs(mm) > SEATED_MM
    ]
    if not moves:
        return Seating(offset_mm, eyes_mm, "seated", "Well seated")
    if abs(_angles_deg(gaze.direction)[0] or 0) > _FACING_DEG:
        return Seating(offset_mm, eyes_mm, "turned", "Turned aside")
    return Seating(offset_mm, eyes_mm, "off", f"Move {', '.join(moves)}")


def trace(gazes: Iterable[Gaze], after_s: float) -> list[TracePoint]:
    return [
        TracePoint(gaze.sent_ns / 1e9, *_angles_deg(gaze.direction), gaze.point)
        for gaze in gazes
        if gaze.sent_ns / 1e9 > after_s
    ]


def _angles_deg(direction: Vec3 | None) -> tuple[float | None, float | None]:
    if direction is None:
        return None, None
    towards = bearing(direction)
    return towards.real, towards.imag
