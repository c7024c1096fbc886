"""What `gazerig.connect()` returns."""

import time
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import asdict

from gazerig import CalibrationRefused
from gazerig.clocks import checked_ns
from gazerig.stream import Newest, Stream
from gazerig_protocol.bus import STALE_NS, Closeable, Link, Subscriber
from gazerig_protocol.commands import Commander, how_to_start
from gazerig_protocol.errors import GazerigError, Refused
from gazerig_protocol.frames import FrameBundle, LazyFrames
from gazerig_protocol.inline import InlineSubscriber
from gazerig_protocol.messages import acquisition
from gazerig_protocol.messages.acquisition import Bundle, Health, Marker, Pose, Settings, Trigger
from gazerig_protocol.messages.base import Command, Message, Result
from gazerig_protocol.messages.gaze import Calibration, CurrentCalibrations, EyeEvent, Gaze, LoadCalibration
from gazerig_protocol.messages.recording import (
    FrameMode,
    RecordingSaved,
    RecordingStarted,
    StartRecording,
    StopRecording,
)
from gazerig_protocol.messages.stimulus import RunCalibration, RunDriftCheck, RunValidation
from gazerig_protocol.remote import Remote
from gazerig_protocol.ring import FrameReader
from gazerig_protocol.topics import TOPIC_OF

if TYPE_CHECKING:
    from gazerig.calibrating import Draw, Screens
    from gazerig_protocol.rig import Rig, Screen
    from gazerig_stimulus.calibration import Order

PATIENCE_S = 60.0  #: Long enough for the daemon to start or restart.
GAZE_PATIENCE_S = 10.0

Item = TypeVar("Item")
Kind = TypeVar("Kind", bound=Message)


class AgedGaze(Gaze, frozen=True, kw_only=True):
    age_ns: int  #: From the middle of its exposure to the call that returned it.


class Connection(Closeable):
    """One rig. It carries on through restarts of the rig's processes. Use it from one thread."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self._remote = self._resources.enter_context(link) if isinstance(link, Remote) else None
        self._commander = self._resources.enter_context(Commander(link))
        self._gaze = self._resources.enter_context(Newest(link, Gaze))
        weakref.finalize(
            self, self._gaze.close
        )  # Its thread would outlive a connection that is just dropped.
        self._streams: weakref.WeakSet[Closeable] = weakref.WeakSet()
        self._closed = False
        self.missed: Counter[str] = Counter()  #: By topic: messages that this connection's streams skipped.

    def close(self) -> None:
        self._closed = True
        for stream in self._streams:
            stream.close()
        super().close()

    def call(self, command: Command[Result]) -> Result:
        """Send any command of `gazerig_protocol.messages`, and return its result."""
        self._require_open()
        return self._commander.call(command)

    # Reading

    def latest_gaze(self) -> AgedGaze | None:
        """The newest sample, without waiting. None if there has been none for half a second."""
        self._require_open()
        gaze, now_ns = self._gaze.get(), self.now_ns()
        if gaze is None or now_ns - gaze.sent_ns >= STALE_NS:
            return None
        return AgedGaze(**asdict(gaze), age_ns=now_ns - gaze.t_ns)

    def samples(self, *, timeout_s: float | None = GAZE_PATIENCE_S) -> Stream[Gaze]:
        """Every gaze sample from now on, valid or not."""
        return self.messages(Gaze, timeout_s=timeout_s)

    def events(self, *, timeout_s: float | None = GAZE_PATIENCE_S) -> Stream[EyeEvent]:
        """Fixations, saccades and blinks from now on. It waits for as long as gaze samples keep coming."""

        def only_events(message: Message) -> EyeEvent | None:
            return message if isinstance(message, EyeEvent) else None

        both: Subscriber[Message] = self._subscribe(EyeEvent, Gaze)
        return self._stream(Stream(both, both.receive, timeout_s, self._silence(Gaze), only_events))

    def messages(
        self, *kinds: type[Kind], newest: bool = False, timeout_s: float | None = PATIENCE_S
    ) -> Stream[Kind]:
        """Messages of these types from now on, such as `ImuSample` or `Trigger`."""
        subscriber = self._subscribe(*kinds)
        receive = subscriber.newest if newest else subscriber.receive
        return self._stream(Stream(subscriber, receive, timeout_s, self._silence(*kinds), lambda one: one))

    def bundles(
        self, *, newest: bool = False, inline: bool = False, timeout_s: float | None = PATIENCE_S
    ) -> Stream[FrameBundle]:
        """Every bundle from now on or, for a reader slower than the cameras, only the `newest`.

        A frame is copied from shared memory when first asked for, and raises FrameGone if that is too
        late. With `inline`, and always from another host, the pixels come with the message.
        """
        silence = self._silence(Bundle)
        if inline or self._remote:
            frames = InlineSubscriber(self._link)
            frames.missed = self.missed
            receive = frames.newest if newest else frames.receive
            return self._stream(Stream(frames, receive, timeout_s, silence, lambda bundle: bundle))
        headers, reader = self._subscribe(Bundle), FrameReader()

        def with_frames(header: Bundle) -> FrameBundle:
            return FrameBundle(header, LazyFrames(header.frames, partial(reader.copy_of, header)))

        receive_header = headers.newest if newest else headers.receive
        return self._stream(Stream(headers, receive_header, timeout_s, silence, with_frames))

    # Calibrating

    def calibrate(
        self,
        points: int = 5,
        *,
        two_brightnesses: bool = False,
        redo: Sequence[int] = (),
        draw: "Draw | None" = None,
        screen: "Screens" = None,
    ) -> Calibration:
        """Show targets and fit the subject. Raises CalibrationRefused, which holds the result, if it fails.

        The targets appear on all the rig's screens, unless `draw` shows them in the caller's own window
        on a `screen` or several. `draw` is given a `View` again and again, and should return at each flip.
        """
        order = RunCalibration(points, two_brightnesses, tuple(map(int, redo)))
        result = self._show_targets(order, draw, screen)
        if not result.accepted:
            raise CalibrationRefused(result)
        return result

    def validate(
        self, points: int = 4, *, draw: "Draw | None" = None, screen: "Screens" = None
    ) -> Calibration:
        """Measure the error at new targets. See `accepted` in the result."""
        return self._show_targets(RunValidation(points), draw, screen)

    def drift_check(self, *, draw: "Draw | None" = None, screen: "Screens" = None) -> Calibration:
        """Measure the error at one central target. See `accepted` in the result."""
        return self._show_targets(RunDriftCheck(), draw, screen)

    def calibrations(self) -> tuple[Calibration, ...]:
        """The calibration in force, then its latest validation and drift check. Empty when uncalibrated."""
        return self.call(CurrentCalibrations())

    def load_calibration(self) -> Calibration:
        """Put the named subject's saved calibration back in force."""
        return self.call(LoadCalibration())

    # Recording

    def start_recording(
        self, task: str = "", *, frames: FrameMode = "eyes", expected_s: float | None = None
    ) -> RecordingStarted:
        """Returns once data is on the disk. Refused if the disk has no room for `expected_s`."""
        return self.call(StartRecording(task=task, frames=frames, expected_s=expected_s))

    def stop_recording(self) -> RecordingSaved:
        """Returns once everything is on the disk. Raises, with the reason, if the recording failed."""
        return self.call(StopRecording())

    @contextmanager
    def recording(
        self, task: str = "", *, frames: FrameMode = "eyes", expected_s: float | None = None
    ) -> Iterator[RecordingStarted]:
        """Record a block, however that ends."""
        started = self.start_recording(task, frames=frames, expected_s=expected_s)
        try:
            yield started
        except BaseException:
            with suppress(GazerigError):  # The block's own error is the one to see.
                self.stop_recording()
            raise
        self.stop_recording()

    def mark(self, text: str, t_ns: int | None = None, *, capture: bool = False) -> Marker:
        """Put a marker on the bus, at this host's `time.monotonic_ns()` of `t_ns`, or else now."""
        t_ns = time.monotonic_ns() if t_ns is None else checked_ns(t_ns)
        return self.call(acquisition.Mark(str(text), t_ns + self.clock_offset_ns, capture))

    def fire(self, label: str = "", *, width_us: int = 5000, at_pulse: int | None = None) -> Trigger:
        """Raise the stimulus TTL line, now or with a coming pulse. Returns the edge as the box stamped it."""
        return self.call(acquisition.Fire(width_us, at_pulse, label))

    # Setting up

    def zero_pose(self) -> Pose:
        """Take the head's present pose as facing the screens."""
        return self.call(acquisition.ZeroPose())

    def new_subject(self, name: str) -> None:
        """Ends the last subject's calibration and head zero."""
        self.call(acquisition.NameSubject(str(name)))

    def start(self) -> Settings:
        """Returns once frames are flowing."""
        return self.call(acquisition.Start())

    def stop(self) -> Settings:
        return self.call(acquisition.Stop())

    def set_rate(self, rate_hz: float) -> Settings:
        return self.call(acquisition.SetRate(float(rate_hz)))

    def set_exposure(self, exposure_us: float) -> Settings:
        return self.call(acquisition.SetExposure(float(exposure_us)))

    def set_gain(self, gain_db: float) -> Settings:
        return self.call(acquisition.SetGain(float(gain_db)))

    def set_leds(self, *patterns: Sequence[int]) -> Settings:
        """Each pattern lists the channels of one pulse, and the patterns repeat. `[]` is dark."""
        if not all(isinstance(pattern, Iterable) for pattern in patterns):
            raise Refused("Give each pattern as a list of channels, such as set_leds([0, 1]).")
        return self.call(acquisition.SetLeds(tuple(map(tuple, patterns))))

    def health(self) -> Health:
        return self.call(acquisition.Describe()).health

    def rig(self) -> "Rig":
        """The rig file that the daemon is running."""
        from gazerig_protocol.rigfile import parse_rig

        return parse_rig(self.call(acquisition.Describe()).rig)

    def screen(self, name: str | None = None) -> "Screen":
        """One of the rig's screens, by default the one straight ahead."""
        from gazerig.calibrating import choose_screen

        return choose_screen(self.rig(), name)

    def now_ns(self) -> int:
        """The time on the rig's clock, which all messages use."""
        return self._link.now_ns()

    @property
    def clock_offset_ns(self) -> int:
        """The rig's clock less this host's `time.monotonic_ns()`: 0 on the rig's own host."""
        return self._remote.offset_ns if self._remote else 0

    @property
    def clock_error_ns(self) -> int:
        """A bound on the error of `clock_offset_ns`."""
        return self._remote.error_ns if self._remote else 0

    def _show_targets(self, order: "Order", draw: "Draw | None", screen: "Screens") -> Calibration:
        from gazerig import calibrating

        if draw:
            return calibrating.in_own_window(self._link, self.call, order, draw, self.rig(), screen)
        if screen:
            raise GazerigError("`screen` says where your own window is, so pass `draw` too, or neither.")
        return calibrating.on_rig_screens(self._link, self.call, order)

    def _subscribe(self, *kinds: type[Kind]) -> Subscriber[Kind]:
        self._require_open()
        if not kinds or not TOPIC_OF.keys() >= set(kinds):
            known = ", ".join(kind.__name__ for kind in TOPIC_OF)
            raise GazerigError(f"Give types from gazerig_protocol.messages: {known}.")
        subscriber = Subscriber(self._link, *kinds)
        subscriber.missed = self.missed
        return subscriber

    def _stream(self, stream: Stream[Item]) -> Stream[Item]:
        self._streams.add(stream)
        return stream

    def _silence(self, *kinds: type[Message]) -> str:
        what = " or ".join(TOPIC_OF[kind].name for kind in kinds)
        starts = " and ".join(sorted({how_to_start(self._link)[TOPIC_OF[kind].service] for kind in kinds}))
        return f"No {what} came from the rig at {self._link}. It needs {starts}. See `gazerig status`."

    def _require_open(self) -> None:
        if self._closed:
            raise GazerigError("The connection is closed. Use it inside its `with` block, or connect again.")
