"""The box's stamps and counts, as host times and an unbroken list of pulses."""

from gazerig_daemon.timing.clock import ClockFit, Unwrapper
from gazerig_daemon.timing.matcher import Pulse
from gazerig_protocol.wire import box

PING_INTERVAL_NS = (20_000_000, 30_000_000)  #: Random, so that sync edges never lock to the IMU's samples.

_WINDOW_NS = 7_000_000_000
_MAX_SKEW = 0.01
_JUMP_NS = 200_000_000
_READY_NS = 300_000_000
_PING_WIRE_NS, _PONG_WIRE_NS, _PULSED_WIRE_NS = (box.WIRE_NS[k] for k in (box.Ping, box.Pong, box.Pulsed))


class BoxClock:
    """One connection to the box: a reboot or a replug needs a new one."""

    def __init__(self) -> None:
        self.fit = ClockFit(_WINDOW_NS, _MAX_SKEW)
        self._ticks = Unwrapper(box.TICKS_WRAP)
        self.next_pulse: int | None = None
        self._last_ns = 0  # The last pulse, or else the last moment known to have had none.

    @property
    def ready(self) -> bool:
        return self.fit.bracketed and self.fit.age_ns > _READY_NS

    def box_ns(self, ticks: int) -> int:
        return self._ticks(ticks) * box.TICK_NS

    def ticks_of(self, duration_ns: float) -> int:
        return round(duration_ns / (1 + self.fit.skew) / box.TICK_NS)

    def contradicts(self, pong: box.Pong, sent_ns: int, arrival_ns: int) -> bool:
        """Whether the stamp is far outside its own round trip, as after a reboot that we did not hear of."""
        t_ns = self.fit.to_host(self.box_ns(pong.ticks))
        return self.ready and not sent_ns - _JUMP_NS < t_ns < arrival_ns + _JUMP_NS

    def pong(self, pong: box.Pong, sent_ns: int, arrival_ns: int) -> tuple[int, list[Pulse]]:
        """The host time of the ping's sync edge, and any last pulses of a train that went unreported."""
        box_ns = self.box_ns(pong.ticks)
        self.fit.not_after(box_ns, arrival_ns - _PONG_WIRE_NS)
        self.fit.not_before(box_ns, sent_ns + _PING_WIRE_NS)
        unreported = []
        if not pong.running:
            unreported = self._unreported(pong.next_pulse, box_ns)
            self.next_pulse, self._last_ns = pong.next_pulse, box_ns
        return self.fit.to_host(box_ns), unreported

    def pulsed(self, report: box.Pulsed, arrival_ns: int) -> list[Pulse]:
        """The reported pulse, after any whose reports were lost."""
        count, ticks, leds = report
        box_ns = self._ticks(ticks) * box.TICK_NS
        self.fit.not_after(box_ns, arrival_ns - _PULSED_WIRE_NS)
        pulses = [] if count == self.next_pulse else self._unreported(count, box_ns)
        pulses.append(Pulse(box_ns, self.fit.to_host(box_ns), ticks, leds))
        self.next_pulse, self._last_ns = (count + 1) % box.COUNT_WRAP, box_ns
        return pulses

    def _unreported(self, next_pulse: int, before_ns: int) -> list[Pulse]:
        if self.next_pulse is None:
            return []
        count, span_ns = (next_pulse - self.next_pulse) % box.COUNT_WRAP, before_ns - self._last_ns
        count = min(count, span_ns // (box.MIN_PERIOD_TICKS * box.TICK_NS))
        times_ns = [self._last_ns + span_ns * step // (count + 1) for step in range(1, count + 1)]
        return [Pulse(box_ns, self.fit.to_host(box_ns), 0, 0, reported=False) for box_ns in times_ns]
