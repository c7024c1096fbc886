"""What `gazerig.connect()` returns."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from gazerig_protocol.bus import STALE_NS, Closeable, Link, Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import NoAnswer
from gazerig_protocol.frames import FrameBundle, LazyFrames
from gazerig_protocol.inline import InlineSubscriber
from gazerig_protocol.messages import acquisition
from gazerig_protocol.messages.acquisition import Bundle, Health, Marker, Pose, Settings, Trigger
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.remote import Remote
from gazerig_protocol.ring import FrameReader
from gazerig_protocol.runtime import Runtime

if TYPE_CHECKING:
    from gazerig_protocol.rig import Rig

PATIENCE_S = 60.0  #: Long enough for the daemon to start or restart.

Item = TypeVar("Item")
Kind = TypeVar("Kind", bound=Message)


class Connection(Closeable):
    """One rig. It carries on through restarts of the rig's processes. Use it from one thread."""

    def __init__(self, key_file: Path | None = None) -> None:
        super().__init__()
        self._remote = self._resources.enter_context(Remote(key_file)) if key_file else None
        self._link: Link = self._remote or Runtime.find()
        self._commander = self._resources.enter_context(Commander(self._link))
        self._gaze = self._resources.enter_context(Subscriber(self._link, Gaze))
        self._latest_gaze: Gaze | None = None
        self._streams: set[Closeable] = set()
        self.missed: Counter[str] = Counter()  #: By topic: messages that this connection's streams skipped.

    def close(self) -> None:
        for stream in self._streams:
            stream.close()
        super().close()

    def bundles(
        self, *, newest: bool = False, inline: bool = False, timeout_s: float | None = PATIENCE_S
    ) -> Iterator[FrameBundle]:
        """Every bundle from now on or, for a reader slower than the cameras, only the `newest`.

        A frame is copied from shared memory when first asked for, and raises FrameGone if that is too
        late. With `inline`, and always from another host, the pixels come with the message.
        """
        if inline or self._remote:
            frames = InlineSubscriber(self._link)
            frames.missed = self.missed
            return self._stream(frames, frames.newest if newest else frames.receive, timeout_s, "bundle")
        reader = FrameReader()
        return (
            FrameBundle(bundle, LazyFrames(bundle.frames, partial(reader.copy_of, bundle)))
            for bundle in self.messages(Bundle, newest=newest, timeout_s=timeout_s)
        )

    def messages(
        self, *kinds: type[Kind], newest: bool = False, timeout_s: float | None = PATIENCE_S
    ) -> Iterator[Kind]:
        """Messages of these types from now on, such as `ImuSample` or `Trigger`."""
        subscriber = Subscriber(self._link, *kinds)
        subscriber.missed = self.missed
        receive = subscriber.newest if newest else subscriber.receive
        return self._stream(subscriber, receive, timeout_s, " or ".join(kind.__name__ for kind in kinds))

    def latest_gaze(self) -> Gaze | None:
        """The newest sample, without waiting. None if there has been none for half a second."""
        gaze = self._latest_gaze = self._gaze.newest(0) or self._latest_gaze
        return gaze if gaze and self.now_ns() - gaze.sent_ns < STALE_NS else None

    def mark(self, text: str, t_ns: int | None = None, *, capture: bool = False) -> Marker:
        """Put a marker on the bus, at this host's `time.monotonic_ns()` of `t_ns`, or else now."""
        t_ns = time.monotonic_ns() if t_ns is None else int(t_ns)
        return self._commander.call(acquisition.Mark(text, t_ns + self.clock_offset_ns, capture))

    def fire(self, label: str = "", *, width_us: int = 5000, at_pulse: int | None = None) -> Trigger:
        """Raise the stimulus TTL line, now or with a coming pulse. Returns the edge as the box stamped it."""
        return self._commander.call(acquisition.Fire(width_us, at_pulse, label))

    def zero_pose(self) -> Pose:
        """Take the head's present pose as facing the screens."""
        return self._commander.call(acquisition.ZeroPose())

    def new_subject(self, name: str) -> None:
        """Ends the last subject's calibration and head zero."""
        self._commander.call(acquisition.NameSubject(name))

    def start(self) -> Settings:
        """Returns once frames are flowing."""
        return self._commander.call(acquisition.Start())

    def stop(self) -> Settings:
        return self._commander.call(acquisition.Stop())

    def set_rate(self, rate_hz: float) -> Settings:
        return self._commander.call(acquisition.SetRate(float(rate_hz)))

    def set_exposure(self, exposure_us: float) -> Settings:
        return self._commander.call(acquisition.SetExposure(float(exposure_us)))

    def set_gain(self, gain_db: float) -> Settings:
        return self._commander.call(acquisition.SetGain(float(gain_db)))

    def set_leds(self, *patterns: Sequence[int]) -> Settings:
        """Each pattern lists the channels of one pulse, and the patterns repeat. `[]` is dark."""
        return self._commander.call(acquisition.SetLeds(tuple(tuple(map(int, p)) for p in patterns)))

    def health(self) -> Health:
        return self._commander.call(acquisition.Describe()).health

    def rig(self) -> "Rig":
        """The rig file that the daemon is running."""
        from gazerig_protocol.rigfile import parse_rig

        return parse_rig(self._commander.call(acquisition.Describe()).rig)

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

    def _stream(
        self,
        source: Closeable,
        receive: Callable[[float | None], Item | None],
        timeout_s: float | None,
        what: str,
    ) -> Iterator[Item]:
        def items() -> Iterator[Item]:
            with source:
                try:
                    while (item := receive(timeout_s)) is not None:
                        yield item
                finally:
                    self._streams.discard(source)
            raise NoAnswer(
                f"No {what} came from the rig at {self._link} for {timeout_s:g} s. Run `gazerig status`."
            )

        self._streams.add(source)  # It subscribes now, not at the first `next`.
        return items()
