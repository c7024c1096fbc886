"""What the daemon and a camera's process say to each other."""

from gazerig_daemon.child import Note
from gazerig_protocol.messages.acquisition import Frame


class Setup(Note, frozen=True):
    """What cannot change while the camera streams."""

    sdk: str
    serial: str
    sensor_px: tuple[int, int]
    offset_px: tuple[int, int]
    size_px: tuple[int, int]
    trigger_line: str


class Apply(Note, frozen=True):
    exposure_us: float
    gain_db: float
    ring: str  #: Created if it does not exist.
    slots: int


class Limits(Note, frozen=True):
    description: str
    max_rate_hz: float
    max_gain_db: float


class Applied(Note, frozen=True):
    """The answer to `Apply`, with the values as the camera rounded them."""

    request: Apply
    exposure_us: float
    gain_db: float
    limits: Limits


class Grabbed(Note, frozen=True):
    frame: Frame
    whole: bool


class Counters(Note, frozen=True):
    counts: dict[str, int]
