"""Turn pulses, frames and poses into bundles: one for every counted pulse, in order."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from gazerig_daemon.timing.clock import ClockFit
from gazerig_daemon.timing.matcher import Matcher, Pulse, Train
from gazerig_daemon.timing.pose import HeadPose
from gazerig_protocol.messages.acquisition import Absence, Bundle, Frame, Settings
from gazerig_protocol.wire.box import CHANNELS

FRAME_PATIENCE_NS = 700_000_000  # What the SDK's buffers can hold back at full rate.
POSE_PATIENCE_NS = 150_000_000
_TRIGGER_LATENCY_DOUBT_NS = 20_000  # From the box's edge to the sensor, through an opto-isolator.


class _Open(NamedTuple):
    pulse: Pulse
    fit: ClockFit
    settings: Settings


class Bundler:
    def __init__(self, cameras: Iterable[str], pose: HeadPose | None, simulated: bool) -> None:
        self.seen = 0  #: Pulses so far, priming included.
        self.issued = 0  #: Pulses counted so far, which is the next pulse's number.
        self.published = 0
        self.lost: Counter[str] = Counter()
        self.waiting_for_pose = False
        self._cameras = tuple(cameras)
        self._pose = pose
        self._simulated = simulated
        self._train = Train()
        self._matchers: dict[str, Matcher] = {}  # Of the cameras that are online.
        self._silent: set[str] = set()  # Not worth holding up the other cameras for.
        self._open: deque[_Open] = deque()
        self._last_t_ns = 0

    @property
    def idle(self) -> bool:
        return not self._open

    @property
    def unidentified(self) -> list[str]:
        return [name for name, matcher in self._matchers.items() if not matcher.identified]

    @property
    def needs_rhythm(self) -> bool:
        """Whether some camera is sending frames that only an irregular train can identify."""
        return any(matcher.waiting and not matcher.identified for matcher in self._matchers.values())

    def new_train(self) -> None:
        """Identity does not outlive a pause: an exposure change moves the stamps, and clocks drift."""
        self._train = Train()
        for name in self._matchers:
            self.camera_online(name)

    def camera_online(self, name: str) -> None:
        self._matchers[name] = Matcher(name, self._train)
        self._silent.discard(name)

    def camera_offline(self, name: str) -> None:
        self._matchers.pop(name, None)

    def add_pulse(self, pulse: Pulse, fit: ClockFit, settings: Settings | None) -> None:
        """A pulse without settings is for priming, and gets no bundle."""
        self._train.append(pulse)
        self.seen += 1
        if settings:
            self._open.append(_Open(pulse, fit, settings))
            self.issued += 1
        for matcher in self._matchers.values():
            if matcher.waiting:
                matcher.match()

    def add_frame(self, name: str, frame: Frame, whole: bool) -> None:
        self._silent.discard(name)
        self._matchers[name].add(frame, whole)

    def finished(self, now_ns: int) -> list[Bundle]:
        """The bundles that are complete, or have waited long enough."""
        bundles = []
        self.waiting_for_pose = False
        while self._open:
            pulse, fit, settings = self._open[0]
            waited_ns = now_ns - pulse.t_ns
            absent = {} if len(pulse.frames) == len(self._cameras) else self._absences(pulse, waited_ns)
            if absent is None:
                break
            t_ns = max(fit.to_host(pulse.box_ns) + round(settings.exposure_us * 500), self._last_t_ns + 1)
            pose = self._pose
            if pose and t_ns > pose.newest_ns > now_ns - POSE_PATIENCE_NS:
                self.waiting_for_pose = True
                break
            frames = {name: pulse.frames[name] for name in self._cameras if name not in absent}
            uncertainty_ns = fit.uncertainty_ns(pulse.box_ns) + _TRIGGER_LATENCY_DOUBT_NS
            if not pulse.reported:
                frames, absent = {}, dict.fromkeys(self._cameras, "pulse_report_lost")
                uncertainty_ns += round(1e9 / settings.rate_hz)
            if absent:
                self.lost.update(absent.values())
            bundles.append(
                Bundle(
                    t_ns=t_ns,
                    pulse=self.published,
                    t_uncertainty_ns=uncertainty_ns,
                    frames=frames,
                    absent=absent,
                    pose=pose.at(t_ns) if pose else None,
                    leds=CHANNELS[pulse.leds],
                    exposure_us=settings.exposure_us,
                    gain_db=settings.gain_db,
                    box_ticks=pulse.ticks,
                    simulated=self._simulated,
                )
            )
            self._open.popleft()
            self.published += 1
            self._last_t_ns = t_ns
        return bundles

    def _absences(self, pulse: Pulse, waited_ns: int) -> dict[str, Absence] | None:
        """Why each missing frame is missing, or None if one may still come."""
        absent: dict[str, Absence] = {}
        for name in self._cameras:
            if name in pulse.frames:
                continue
            matcher = self._matchers.get(name)
            if name in pulse.absent:
                absent[name] = pulse.absent[name]
            elif matcher is None:
                absent[name] = "camera_offline"
            elif not matcher.identified:
                absent[name] = "unidentified"
            elif waited_ns > FRAME_PATIENCE_NS or name in self._silent:
                self._silent.add(name)
                absent[name] = "timed_out"
            else:
                return None
        return absent
