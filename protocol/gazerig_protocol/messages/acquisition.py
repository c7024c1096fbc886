"""What the daemon publishes and accepts."""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from gazerig_protocol.messages.base import Command, Message, Quaternion, Record, Result, Vec3

MAX_TEXT = 4096
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]

#: Why a bundle has no frame from a camera. Each names the stage that lost it.
Absence = Literal[
    "missed_trigger",  # The camera never exposed it.
    "lost_in_transfer",  # It was exposed, and never reached the host.
    "incomplete",  # Part of it reached the host.
    "bad_stamp",  # Its timestamp fits no pulse.
    "timed_out",  # The camera was silent for too long to wait.
    "camera_offline",
    "unidentified",  # The camera is back, but the pulse train has yet to prove which frame is which.
    "pulse_report_lost",  # The box's report of the pulse was lost, so its time is an estimate.
    "not_stored",  # Only from a recording, which did not keep it.
]


class Frame(Record, frozen=True):
    """Where a frame's pixels are, and what the camera said of it."""

    ring: str  #: A file in /dev/shm.
    slot: int
    stamp: int  #: The slot holds this frame for as long as it bears this stamp.
    width: int
    height: int
    frame_id: int  #: The camera's own count.
    camera_ns: int  #: The camera's own timestamp, untouched.
    arrival_ns: int  #: When the SDK handed it over.
    late_ns: int = 0  #: How long after the bundle's time this camera exposed; 0 unless it triggered late.


class Pose(Record, frozen=True):
    """The head's orientation. All zero when facing the screens."""

    quaternion: Quaternion  #: Takes the head's axes into the rig frame.
    yaw_deg: float  #: Positive to the subject's left.
    pitch_deg: float  #: Positive upwards.
    roll_deg: float  #: Positive towards the left shoulder.
    zeroed_ns: int | None  #: When the pose was last zeroed. Until then yaw has an arbitrary origin.
    relative_to: Literal["earth", "platform"] = "earth"


class Bundle(Message, frozen=True, kw_only=True):
    """One trigger pulse. `t_ns` is the middle of its exposure."""

    pulse: int  #: Counts every pulse of the run from 0. Each has a bundle, even if it has no frames.
    t_uncertainty_ns: int
    frames: dict[str, Frame]
    absent: dict[str, Absence]
    pose: Pose | None
    leds: tuple[int, ...]  #: The channels that were lit.
    exposure_us: float
    gain_db: float
    box_ticks: int  #: The box's own stamp of the pulse, untouched.
    simulated: bool


class ImuSample(Message, frozen=True, kw_only=True):
    """One message from an IMU, in the sensor's own axes. `t_ns` is when the motion happened."""

    imu: Literal["head", "platform"]
    packet_counter: int | None
    sample_time_fine: int
    status: int | None
    quaternion: Quaternion | None  #: Takes the sensor's axes into East-North-Up.
    acceleration_m_s2: Vec3 | None
    rate_of_turn_rad_s: Vec3 | None
    pose: Pose | None  #: The head's pose at this sample.
    missed: int = 0  #: Samples that the link lost just before this one.


class Trigger(Message, frozen=True, kw_only=True):
    """An edge on one of the box's lines, stamped by the box."""

    line: Literal["stimulus", "button", "photodiode"]
    level: bool
    t_uncertainty_ns: int
    box_ticks: int
    label: str = ""


class Marker(Message, frozen=True, kw_only=True):
    text: str
    capture: bool = False  #: Asks a `--frames captures` recording to keep the nearest bundle's frames.


class Subject(Message, frozen=True, kw_only=True):
    """A new subject sat down. Calibration and head zero end here."""

    subject: str


class DeviceEvent(Message, frozen=True, kw_only=True):
    """A device went away or came back."""

    device: str  #: `box`, `imu`, `platform_imu`, `camera:NAME` or `ring:NAME`.
    online: bool
    detail: str


class Settings(Record, frozen=True):
    rate_hz: float
    exposure_us: float
    gain_db: float
    led_patterns: tuple[tuple[int, ...], ...]  #: Channels to light, pulse after pulse, in a cycle.


class DeviceHealth(Record, frozen=True):
    online: bool
    detail: str
    counters: dict[str, int]


class Health(Message, frozen=True, kw_only=True):
    state: Literal["stopped", "priming", "running"]
    settings: Settings
    subject: str
    bundles: int
    lost: dict[str, int]  #: Frames absent so far, by reason.
    devices: dict[str, DeviceHealth]
    t_uncertainty_ns: int | None
    wall_ns: int  #: Unix time at `t_ns`.
    simulated: bool
    warnings: tuple[str, ...] = ()


class Description(Record, frozen=True):
    run: str
    rig: dict[str, Any]  #: The rig file, for `parse_rig`.
    health: Health


class DaemonCommand(Command[Result], frozen=True):
    service: ClassVar[str] = "daemon"


class SettingCommand(DaemonCommand[Settings], frozen=True):
    """Answered with the settings as read back, once they are in force."""

    timeout_s: ClassVar[float] = 15.0


class Describe(DaemonCommand[Description], frozen=True, tag="describe"):
    pass


class Start(SettingCommand, frozen=True, tag="start"):
    pass


class Stop(SettingCommand, frozen=True, tag="stop"):
    pass


class SetExposure(SettingCommand, frozen=True, tag="set_exposure"):
    exposure_us: float


class SetGain(SettingCommand, frozen=True, tag="set_gain"):
    gain_db: float


class SetRate(SettingCommand, frozen=True, tag="set_rate"):
    rate_hz: float


class SetLeds(SettingCommand, frozen=True, tag="set_leds"):
    led_patterns: tuple[tuple[int, ...], ...]


class ZeroPose(DaemonCommand[Pose], frozen=True, tag="zero_pose"):
    pass


class Fire(DaemonCommand[Trigger], frozen=True, tag="fire"):
    """Raise the stimulus TTL line, now or with a coming pulse. Answered once it has risen."""

    timeout_s: ClassVar[float] = 15.0

    width_us: Annotated[int, Meta(ge=100, le=1_000_000)] = 5000
    at_pulse: int | None = None
    label: Text = ""


class Mark(DaemonCommand[Marker], frozen=True, tag="mark"):
    text: Text
    t_ns: Nanoseconds | None = None
    capture: bool = False


class NameSubject(DaemonCommand[Subject], frozen=True, tag="name_subject"):
    subject: Text


class RecallSubject(DaemonCommand[None], frozen=True, tag="recall_subject"):
    """Tell a daemon that restarted whose calibration is in force. A name given since then stays."""

    subject: Text


DAEMON_COMMANDS = (
    Describe,
    Start,
    Stop,
    SetExposure,
    SetGain,
    SetRate,
    SetLeds,
    ZeroPose,
    Fire,
    Mark,
    NameSubject,
    RecallSubject,
)
