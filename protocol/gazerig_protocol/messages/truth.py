"""What only the simulator knows."""

from gazerig_protocol.messages.base import Message, Quaternion, Record, Vec3
from gazerig_protocol.messages.gaze import ScreenPoint


class TrueEye(Record, frozen=True):
    origin_mm: Vec3
    direction: Vec3  #: The visual axis.
    pupil_mm: float


class Truth(Message, frozen=True, kw_only=True):
    """The subject at the true middle of one exposure. Match it to a bundle by time."""

    eyes_open: bool
    fixating: bool
    point: ScreenPoint | None
    origin_mm: Vec3  #: Midway between the eyes.
    direction: Vec3
    left: TrueEye
    right: TrueEye
    head_mm: Vec3
    head_quaternion: Quaternion
