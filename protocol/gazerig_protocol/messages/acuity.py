"""The infant acuity test: what starts it, what it draws, and what it finds."""

import math
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from gazerig_protocol.messages.base import Message, Record
from gazerig_protocol.messages.gaze import Eyes, ScreenPoint
from gazerig_protocol.messages.recording import FrameMode
from gazerig_protocol.messages.stimulus import MAX_SECONDS, StimulusCommand

MAX_AGE_MONTHS = 216
MAX_WEEKS_EARLY = 18
LOOKS_PHASE = "looks"  #: Of the targets that `CollectLooks` shows.
WEEKS_IN_MONTH = 365.25 / 12 / 7

Procedure = Literal["patch", "sides"]
Response = Literal["hit", "wrong", "none", "void"]
Ending = Literal["precise", "time", "inattentive", "stopped", "not_begun"]


class Child(Record, frozen=True):
    age_months: float  #: Since birth.
    weeks_early: float = 0.0  #: Born this long before term.
    eye: Eyes = "both"  #: With one named, the other is patched.

    @property
    def corrected_months(self) -> float:
        return self.age_months - self.weeks_early / WEEKS_IN_MONTH


class Trial(Record, frozen=True):
    """One grating, shown at one of several equally likely places."""

    onset_ns: int
    end_ns: int  #: Of the last gaze that was judged.
    places: tuple[ScreenPoint, ...]
    target: int  #: Which of the places had the grating.
    start: int | None  #: The place that the child was looking at, if it was one of them.
    zone_deg: float  #: Gaze this near to a place was on it.
    period_px: float
    cpd: float  #: From where the child's eyes were tracked.
    distance_mm: float
    offset_deg: tuple[float, float]  #: Taken off the tracked gaze: rightwards and upwards.
    response: Response  #: The child looked at the grating, at another place, or at none; or was not tracked.


class Score(Record, frozen=True):
    """What some trials say. Acuity is the frequency that an attentive child sees half the time."""

    kind: Literal["measured", "at_least", "no_result"]
    summary: str  #: The result in a sentence, or why there is none.
    cpd: float | None = None  #: For `at_least`, the finest grating that the screen could draw.
    low_cpd: float | None = None  #: The 95% credible interval, which is open above for `at_least`.
    high_cpd: float | None = None
    logmar: float | None = None
    verdict: Literal["normal", "below_normal", "undecided"] = "undecided"
    age_limit_cpd: float | None = None  #: The norms' lower limit at the corrected age.
    lapse_rate: float | None = None
    guess_chance: float = 1.0  #: At most this share of children who see nothing would do as well.


class Acuity(Message, frozen=True, kw_only=True):
    """A test so far. Each message holds all of it, so the last one is the result."""

    began_ns: int  #: Names the test.
    wall_ns: int  #: Unix time at `began_ns`.
    subject: str
    child: Child
    procedure: Procedure
    model: str  #: The gaze model.
    simulated: bool
    score: Score
    ending: Ending | None  #: None while it runs.
    seconds: float = 0.0  #: Without the operator's pauses.
    limit_cpd: float = 0.0  #: The finest grating that the screen could draw at the child's distance.
    trials: tuple[Trial, ...] = ()


class Picture(Record, frozen=True):
    """Grey codes as they were sent to a screen, at full contrast."""

    screen: str
    box_px: tuple[int, int, int, int]  #: x, y, width and height.
    codes: bytes  #: A byte a pixel, row by row, compressed with zlib.


class Drawn(Message, frozen=True, kw_only=True):
    """The pixels of an acuity test, from their onset."""

    backgrounds: dict[str, int]  #: Each screen's grey code.
    picture: Picture | None
    ramp_s: float = 0.0  #: How long its contrast takes to rise.
    sound: bool = False


class AcuityDone(Record, frozen=True):
    acuity: Acuity
    recordings: tuple[str, ...]
    summary: str  #: The result with its verdict and cautions.


class LooksCollected(Record, frozen=True):
    looks: int
    recordings: tuple[str, ...]


class RunAcuity(StimulusCommand[AcuityDone], frozen=True, tag="run_acuity"):
    """Measure an infant's acuity. Stripes can provoke seizures: ask about the child's history first.

    After `Abort` it is answered with the trials so far.
    """

    timeout_s: ClassVar[float] = 24.0 * MAX_SECONDS  # Pauses have no limit.

    age_months: Annotated[float, Meta(ge=0, le=MAX_AGE_MONTHS)]
    weeks_early: Annotated[float, Meta(ge=0, le=MAX_WEEKS_EARLY)] = 0.0
    eye: Eyes = "both"
    procedure: Literal["auto", "patch", "sides"] = (
        "auto"  #: The patch, where the model and the screens allow.
    )
    seconds: Annotated[float, Meta(ge=5, le=900)] | None = None  #: At most. By default 180, or 240 for sides.
    seed: int | None = None
    record: bool = True
    frames: FrameMode = "captures"  #: Gaze is enough to score it again, and shows no face.


class CollectLooks(StimulusCommand[LooksCollected], frozen=True, tag="collect_looks"):
    """Record a cooperative person looking left and right, to train the classifier."""

    per_side: Annotated[int, Meta(ge=1, le=100)] = 10
    seed: int | None = None


ACUITY_COMMANDS = (RunAcuity, CollectLooks)


def logmar(cpd: float) -> float:
    return math.log10(30 / cpd)
