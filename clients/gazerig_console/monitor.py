"""What the bus has lately said of a rig. It does no I/O: it takes messages and times.

Ages are measured from `sent_ns`, so a backlog never passes for fresh data, and a replay is judged as live.
"""

import statistics
from collections import Counter, deque
from collections.abc import Sequence
from typing import Literal, TypeVar

from gazerig_protocol.messages.acquisition import Bundle, Health
from gazerig_protocol.messages.acuity import Acuity
from gazerig_protocol.messages.base import Message
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.messages.recording import RecorderStatus
from gazerig_protocol.messages.stimulus import Stimulus

SERVICES = ("daemon", "inference", "recorder", "stimulus")
WINDOW_NS = 5_000_000_000  #: Of the bundles and gaze that are kept.
RATE_WINDOW_NS = 2_000_000_000
STALE_NS = 1_000_000_000
_NEWS_NS = 30_000_000_000
#: How long a healthy service may say nothing. The recorder is quiet while it tries the disk.
PATIENCE_NS = {"daemon": 2_000_000_000, "inference": 2_000_000_000, "recorder": 4_000_000_000}

#: `died` left its socket behind. `silent` is there, and has stopped reporting.
ServiceState = Literal["running", "silent", "died", "off"]
Kind = TypeVar("Kind", bound=Message)


class Monitor:
    def __init__(self, how_to_start: dict[str, str]) -> None:
        self.how_to_start = how_to_start
        self.health: Health | None = None
        self.recorder: RecorderStatus | None = None
        self.stimulus: Stimulus | None = None
        self.acuity: Acuity | None = None  #: The test in hand.
        self.bundles: deque[Bundle] = deque()
        self.gazes: deque[Gaze] = deque()
        self.recordings: list[str] = []  #: Every folder that was being recorded into.
        self.cut_short: str | None = None  #: A recording whose recorder died, until another begins.
        self.flowing_since_ns = 0  #: Since when the daemon has said that it is running.
        self._found: dict[str, tuple[ServiceState, int]] = dict.fromkeys(SERVICES, ("off", 0))
        self._heard_ns = dict.fromkeys(SERVICES, 0)

    def take(self, message: Message) -> None:
        match message:
            case Bundle():
                self.bundles.append(message)
            case Gaze():
                self.gazes.append(message)
                self._heard_ns["inference"] = message.sent_ns
            case Health():
                if not (self.health and self.health.state == "running" and self.health.run == message.run):
                    self.flowing_since_ns = message.sent_ns
                self.health, self._heard_ns["daemon"] = message, message.sent_ns
            case RecorderStatus():
                self._follow_recorder(message)
            case Stimulus():
                self.stimulus = message
            case Acuity():
                self.acuity = None if message.ending else message

    def found(self, service: str, state: ServiceState, now_ns: int) -> None:
        """What a service's socket shows: `running`, `died` or `off`."""
        if state == self._found[service][0]:
            return
        self._found[service] = state, now_ns
        if service == "stimulus" and state != "running":
            self.stimulus = self.acuity = None
        if service == "recorder" and state != "running" and self.recorder:  # A crash may clean up too.
            self.cut_short = self.recorder.folder or self.cut_short

    def forget_old(self, now_ns: int) -> None:
        for recent in (self.bundles, self.gazes):
            while recent and now_ns - recent[0].sent_ns > WINDOW_NS:
                recent.popleft()

    def state(self, service: str, now_ns: int) -> ServiceState:
        state, since_ns = self._found[service]
        if state != "running" or service not in PATIENCE_NS:
            return state
        since_ns = max(since_ns, self._heard_ns[service])
        if service == "inference":  # It speaks only of bundles.
            since_ns = next((bundle.sent_ns for bundle in self.bundles if bundle.sent_ns > since_ns), now_ns)
        return "silent" if now_ns - since_ns > PATIENCE_NS[service] else state

    def just_ended(self, service: str, now_ns: int) -> bool:
        state, since_ns = self._found[service]
        return state == "off" and since_ns > 0 and now_ns - since_ns < _NEWS_NS

    def heard(self, service: str) -> bool:
        return self._heard_ns[service] > 0

    def flowing(self, now_ns: int) -> bool:
        return bool(self.bundles) and now_ns - self.bundles[-1].sent_ns < STALE_NS

    def fresh_gaze(self, now_ns: int) -> Gaze | None:
        """The newest sample, unless it is old or is of an old bundle."""
        if not self.gazes or not self.flowing(now_ns):
            return None
        return self.gazes[-1] if abs(self.bundles[-1].t_ns - self.gazes[-1].t_ns) < STALE_NS else None

    def gaze_overdue(self, now_ns: int) -> bool:
        """Whether a bundle has waited too long for its gaze."""
        done_ns = self.gazes[-1].t_ns
        return any(bundle.t_ns > done_ns and now_ns - bundle.sent_ns > STALE_NS for bundle in self.bundles)

    def newest_pair(self, now_ns: int) -> tuple[Bundle, Gaze | None]:
        """The newest bundle that has its gaze or, with no fresh gaze, the newest of all."""
        if gaze := self.fresh_gaze(now_ns):
            for bundle in reversed(self.bundles):
                if (bundle.run, bundle.pulse) == (gaze.bundle_run, gaze.pulse):
                    return bundle, gaze
        return self.bundles[-1], None

    def camera_rates_hz(self, now_ns: int) -> dict[str, float]:
        """Of the frames that arrived, for the cameras that gave any."""
        bundles = _lately(self.bundles, now_ns)
        counts = Counter(camera for bundle in bundles for camera in bundle.frames)
        return {camera: rate_hz(bundles, now_ns) * count / len(bundles) for camera, count in counts.items()}

    def gaze_latency_ms(self, now_ns: int) -> float | None:
        """The median from the middle of the exposure to published gaze. A replay has none."""
        delays_ns = [gaze.sent_ns - gaze.t_ns for gaze in _lately(self.gazes, now_ns)]
        median_ns = statistics.median(delays_ns or [-1])
        return median_ns / 1e6 if 0 <= median_ns < WINDOW_NS else None

    def _follow_recorder(self, status: RecorderStatus) -> None:
        last, self.recorder, self._heard_ns["recorder"] = self.recorder, status, status.sent_ns
        if last and last.folder:  # Either it saw the recording out, or it was restarted.
            self.cut_short = None if last.run == status.run else last.folder
        if status.folder:
            self.cut_short = None
            if status.folder not in self.recordings:
                self.recordings.append(status.folder)


def rate_hz(messages: Sequence[Message], now_ns: int) -> float:
    recent = _lately(messages, now_ns)
    if len(recent) < 2 or now_ns - recent[-1].sent_ns > STALE_NS:
        return 0.0
    return 1e9 * (len(recent) - 1) / max(1, recent[-1].t_ns - recent[0].t_ns)


def _lately(messages: Sequence[Kind], now_ns: int) -> list[Kind]:
    return [message for message in messages if now_ns - message.sent_ns < RATE_WINDOW_NS]
