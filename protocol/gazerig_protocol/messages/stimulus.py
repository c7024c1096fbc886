"""What the stimulus process publishes and accepts."""

from typing import Annotated, ClassVar

from msgspec import Meta

from gazerig_protocol.messages.base import Command, Message, Record, Result
from gazerig_protocol.messages.gaze import Calibration, ScreenPoint

MAX_POINTS = 9
MAX_SECONDS = 3600
Points = Annotated[int, Meta(ge=1, le=MAX_POINTS)]
Seconds = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]


class Stimulus(Message, frozen=True, kw_only=True):
    """The screens changed. `t_ns` is the onset: the flip that first showed it."""

    phase: str  #: Such as `calibration` or `targets`.
    target: ScreenPoint | None  #: None for blank screens.
    radius_px: float = 0.0
    background: float = 0.5  #: Grey level, 0 to 1.
    vsync: bool = False  #: Flips were measured to wait for the screen. If not, `t_ns` may be a refresh early.
    press: bool = False  #: The subject is to press a key or the box's button on seeing the target.
    patch: bool | None = None  #: Whether the patch under the photodiode is white, if the rig has one.


class Onset(Message, frozen=True, kw_only=True):
    """What the photodiode made of a change. `t_ns` is when the light came; the flip's time if none did."""

    stimulus_ns: int  #: The `t_ns` of the change's own message.
    lag_ns: int | None  #: From the flip of the photodiode's screen to the light. None if no light was seen.
    missed_flips: int  #: Refreshes by which it was later than usual.


class DisplayLag(Record, frozen=True):
    flips: int
    unseen: int
    missed: int  #: Flips that came a refresh or more late.
    median_ms: float
    least_ms: float
    most_ms: float


class TargetsShown(Record, frozen=True):
    captures: int
    recordings: tuple[str, ...]  #: More than one if a recording failed and another took over.


class StimulusCommand(Command[Result], frozen=True):
    """Answered when the screens are blank again."""

    service: ClassVar[str] = "stimulus"
    timeout_s: ClassVar[float] = 600.0


class RunCalibration(StimulusCommand[Calibration], frozen=True, tag="run_calibration"):
    """Show targets and have inference fit them. See `accepted` in the result."""

    points: Points = 5  #: On each screen.
    two_brightnesses: bool = False
    redo: tuple[int, ...] = ()  #: Show only these points of the calibration in force, counted from 1.


class RunValidation(StimulusCommand[Calibration], frozen=True, tag="run_validation"):
    points: Points = 4


class RunDriftCheck(StimulusCommand[Calibration], frozen=True, tag="run_drift_check"):
    pass


class RunTargets(StimulusCommand[TargetsShown], frozen=True, tag="run_targets"):
    """Zero the head, then capture a press at each of many random targets, in a recording of their own."""

    timeout_s: ClassVar[float] = 24.0 * MAX_SECONDS  # Pauses have no limit.

    seconds: Seconds = 1200.0  #: Not counting pauses.
    seed: int | None = None  #: Chooses the targets. Without it no two runs show the same.
    record: bool = True
    cursor: bool = False


class MeasureLag(StimulusCommand[DisplayLag], frozen=True, tag="measure_lag"):
    """Flash the patch under the photodiode."""

    flips: Annotated[int, Meta(ge=1, le=1000)] = 100


class Identify(StimulusCommand[None], frozen=True, tag="identify"):
    """Show each screen's name on it."""

    seconds: Annotated[float, Meta(gt=0, le=300)] = 10.0


class ShowCursor(StimulusCommand[None], frozen=True, tag="show_cursor"):
    """Whether idle screens show where the subject looks."""

    timeout_s: ClassVar[float] = 3.0

    on: bool = True


class Pause(StimulusCommand[None], frozen=True, tag="pause"):
    """Blank the screens, or go on with the view that the pause cut short."""

    timeout_s: ClassVar[float] = 3.0

    on: bool = True
    dark: bool = False  #: Black, instead of the view's own background.


class Announce(StimulusCommand[None], frozen=True, tag="announce"):
    """Publish what another program shows in its own window, so that it is recorded."""

    timeout_s: ClassVar[float] = 3.0

    shown: Stimulus


class Abort(StimulusCommand[None], frozen=True, tag="abort"):
    """End what is being shown. Whoever asked for it gets a refusal."""

    timeout_s: ClassVar[float] = 3.0


STIMULUS_COMMANDS = (
    RunCalibration,
    RunValidation,
    RunDriftCheck,
    RunTargets,
    MeasureLag,
    Identify,
    ShowCursor,
    Pause,
    Announce,
    Abort,
)
