"""What the stimulus process publishes and accepts."""

from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import ScreenPoint


class Stimulus(Message, frozen=True, kw_only=True):
    """The screens changed. `t_ns` is the onset: the flip that first showed it."""

    phase: str  #: Such as `calibration` or `targets`.
    target: ScreenPoint | None  #: None for blank screens.
    radius_px: float = 0.0
    background: float = 0.5  #: Grey level, 0 to 1.
