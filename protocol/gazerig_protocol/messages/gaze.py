"""What inference publishes and accepts."""

from typing import ClassVar, Literal

from gazerig_protocol.messages.base import Command, Message, Record, Result, Vec3

CLASSIFIER = "preferential"  #: The model that tells only left, right or neither.
Eyes = Literal["both", "left", "right"]


class ScreenPoint(Record, frozen=True):
    screen: str
    x_px: float
    y_px: float


class EyeView(Record, frozen=True):
    """What one camera saw of one eye, in the frame's pixels."""

    camera: str
    box_px: tuple[int, int, int, int]  #: x, y, width and height of a region that holds the eye.
    pupil_px: tuple[float, float, float, float, float] | None  #: x, y, both semi-axes, angle in degrees.
    glints_px: tuple[tuple[float, float], ...]


class EyeGaze(Record, frozen=True):
    """One eye, named as the subject would name it."""

    reason: str | None  #: Why the eye is invalid; None when it is valid.
    point: ScreenPoint | None = None
    origin_mm: Vec3 | None = None
    direction: Vec3 | None = None
    pupil_mm: float | None = None
    confidence: float = 0.0
    views: tuple[EyeView, ...] = ()


class Gaze(Message, frozen=True, kw_only=True):
    """One sample for each bundle, with the bundle's time."""

    bundle_run: str
    pulse: int
    model: str
    calibrated: bool
    reason: str | None  #: Why the sample is invalid; None when it is valid.
    point: ScreenPoint | None  #: Both eyes combined. None when invalid or off every screen.
    origin_mm: Vec3 | None
    direction: Vec3 | None
    confidence: float
    left: EyeGaze
    right: EyeGaze
    side: Literal["left", "right", "neither"] | None = None  #: The answer of the left/right classifier.

    @property
    def valid(self) -> bool:
        return self.reason is None


class EyeEvent(Message, frozen=True, kw_only=True):
    """A fixation, saccade or blink that began at `t_ns`. Sent as it starts, and again when it ends."""

    kind: Literal["fixation", "saccade", "blink"]
    end_ns: int | None
    point: ScreenPoint | None = None  #: A fixation's mean, or where a saccade landed.
    amplitude_deg: float | None = None


class Look(Record, frozen=True):
    """A target, and the time in which the subject is taken to have looked at it."""

    target: ScreenPoint
    start_ns: int
    end_ns: int


class PointError(Record, frozen=True):
    """The error at one target. None where the eye gave too little data."""

    target: ScreenPoint
    error_deg: float | None
    left_deg: float | None
    right_deg: float | None


class Calibration(Message, frozen=True, kw_only=True):
    """The outcome of a calibration, validation or drift check."""

    kind: Literal["calibration", "validation", "drift_check"]
    subject: str
    model: str
    accepted: bool
    detail: str  #: Why it was not accepted, and what to do.
    error_deg: float | None
    points: tuple[PointError, ...]
    parameters: dict[str, list[float]]  #: What was fitted: enough to apply it again.
    looks: tuple[Look, ...] = ()


class InferenceCommand(Command[Result], frozen=True):
    service: ClassVar[str] = "inference"
    timeout_s: ClassVar[float] = 60.0


class Calibrate(InferenceCommand[Calibration], frozen=True, tag="calibrate"):
    """Fit the subject to recent looks. To redo a point, send the list again with its new look."""

    looks: tuple[Look, ...]


class Validate(InferenceCommand[Calibration], frozen=True, tag="validate"):
    looks: tuple[Look, ...]


class DriftCheck(InferenceCommand[Calibration], frozen=True, tag="drift_check"):
    look: Look


class CurrentCalibrations(InferenceCommand[tuple[Calibration, ...]], frozen=True, tag="current_calibrations"):
    """The calibration in force, then its latest validation and drift check. Empty when uncalibrated."""

    timeout_s: ClassVar[float] = 5.0


class LoadCalibration(InferenceCommand[Calibration], frozen=True, tag="load_calibration"):
    """Put the named subject's saved calibration back in force."""


class SwitchModel(InferenceCommand[None], frozen=True, tag="switch_model"):
    """Publish gaze from another model, which starts uncalibrated."""

    model: str


class Tracking(Record, frozen=True):
    model: str
    eyes: Eyes


class UseEyes(InferenceCommand[Tracking], frozen=True, tag="use_eyes"):
    """Name a patched subject's open eye, or both. A change ends the calibration. Answered with how it was."""

    eyes: Eyes


INFERENCE_COMMANDS = (
    UseEyes,
    Calibrate,
    Validate,
    DriftCheck,
    CurrentCalibrations,
    LoadCalibration,
    SwitchModel,
)
