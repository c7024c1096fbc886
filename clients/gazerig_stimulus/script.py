"""An experiment is a generator: it yields what should happen next, and is sent what came of it.

It touches no clock, socket or window, so a test can play a whole session in an instant.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.base import Command, Message, Result
from gazerig_protocol.messages.gaze import ScreenPoint
from gazerig_stimulus.artwork import Artwork
from gazerig_stimulus.gazing import Sample

GREY = 0.5


class StimulusError(GazerigError):
    """The screens cannot be used, or an experiment cannot go on."""


class Aborted(StimulusError):
    """Thrown into an experiment that someone ended. It may still yield, to tidy up."""


@dataclass(frozen=True)
class View:
    """What is on the screens."""

    phase: str
    target: ScreenPoint | None = None
    radius_px: float = 0.0
    background: float = GREY
    cursor: bool = False
    labels: bool = False  #: Each screen shows its name.
    press: bool = False  #: The target is a red circle, and a key or the box's button ends the view.
    prompt: str = ""  #: Shown under the target.
    artwork: Artwork | None = None  #: Takes the background's place.

    def grey_code(self, screen: str) -> int:
        return self.artwork.backgrounds.get(screen, 0) if self.artwork else round(255 * self.background)


class Show(NamedTuple):
    """Hold a view for a time from its onset. Answered with `Shown`. After a pause it is shown anew."""

    view: View
    seconds: float


class Watch(NamedTuple):
    """Hold a view until a watcher, given each sample of gaze, has seen enough. A pause ends it for good."""

    view: View
    seconds: float  #: At most.
    watcher: Callable[[Sample], bool]


class Shown(NamedTuple):
    onset_ns: int
    end_ns: int
    press_ns: int | None = None
    watched_ns: int | None = None  #: Of the last gaze that a watcher was given.


class Publish(NamedTuple):
    message: Message


class Ask(NamedTuple):
    """Send a command. Answered with its result, or with its error thrown in."""

    command: Command[Any]


class CheckRecorder(NamedTuple):
    """Answered with the recorder's current status, or with None if it is gone or silent."""


class AwaitOnsets(NamedTuple):
    """Answered with the latest `Onset` messages, once no change is waiting for the photodiode."""


Step = Show | Watch | Publish | Ask | CheckRecorder | AwaitOnsets
Outcome = TypeVar("Outcome")
Script = Generator[Step, Any, Outcome]


def show(view: View, seconds: float) -> Script[Shown]:
    return cast(Shown, (yield Show(view, seconds)))


def watch(view: View, seconds: float, watcher: Callable[[Sample], bool]) -> Script[Shown]:
    return cast(Shown, (yield Watch(view, seconds, watcher)))


def ask(command: Command[Result]) -> Script[Result]:
    return cast(Result, (yield Ask(command)))


def relay(script: Script[Outcome], handle: Callable[[Any], Script[Any]]) -> Script[Outcome]:
    """A script whose every step goes through `handle`. Its result is sent in, or its error thrown in."""
    resume: Any = script.send
    answer = None
    while True:
        try:
            step = resume(answer)
        except StopIteration as end:
            return cast(Outcome, end.value)
        try:
            answer, resume = (yield from handle(step)), script.send
        except GazerigError as error:
            answer, resume = error, script.throw


def play(script: Script[Outcome], perform: Callable[[Any], Any]) -> Outcome:
    """Run a script to its end, with `perform` doing each step."""

    def at_once(step: Step) -> Script[Any]:
        yield from ()
        return perform(step)

    try:
        next(relay(script, at_once))
    except StopIteration as end:
        return cast(Outcome, end.value)
    raise AssertionError("No step is passed on.")
