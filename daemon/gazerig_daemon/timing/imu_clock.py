"""Put an IMU's samples on the host's clock.

Arrival times give a fit that is late by the link's least delay, which the rig file estimates. Where the
box's sync line is wired, each edge falls between the sample that bears its marker and the one before.
That bounds the IMU's clock from both sides with no link in the way, and is used for as long as the
markers keep agreeing with the edges.
"""

from collections import deque
from collections.abc import Sequence

from gazerig_daemon.timing.clock import ClockFit, Unwrapper
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import mtdata
from gazerig_protocol.wire.mtdata import Reading

_WINDOW_NS = 12_000_000_000
_MAX_SKEW = 500e-6
_JUMP_NS = 500_000_000  # A stamp this far ahead of its own arrival belongs to a new time base.
_SEARCH_NS = 5_000_000  # How wrong the fit from arrivals may be when a marker looks for its edge.
_AUDIT_EDGES = 40

Stamped = tuple[int, Reading, int]  #: When the motion happened, the reading, and samples missed before it.


class ImuClock:
    """One connection to one IMU."""

    def __init__(self, imu: Imu) -> None:
        self.markers_agree: bool | None = None  #: None until enough edges have passed to tell.
        self.time_bases = 0  #: Grows when the stamps jump, as they do after a reboot.
        self._filter_delay_ns = round(imu.filter_delay_us * 1000)
        self._output_delay_ns = round(imu.output_delay_us * 1000)
        self._edges_ns: deque[int] = deque(maxlen=16)
        self._edge_count = self._marker_count = self._matched_count = 0
        self._last_t_ns = 0
        self._counter: int | None = None
        self._restart()

    def _restart(self) -> None:
        self.time_bases += 1
        self._ticks = Unwrapper(mtdata.TICKS_WRAP)
        self._by_arrival = ClockFit(_WINDOW_NS, _MAX_SKEW)
        self._by_markers = ClockFit(_WINDOW_NS, _MAX_SKEW)
        self._markers: deque[tuple[int, int]] = deque(maxlen=16)  # The samples on both sides of an edge.
        self._device_ns: int | None = None
        self._marked = True

    def stamp(self, readings: Sequence[Reading], arrival_ns: int) -> list[Stamped]:
        """Times for the inertial ones among readings that had all arrived by `arrival_ns`."""
        stamped: list[Stamped] = []
        run: list[Stamped] = []
        missed = 0
        for reading in readings:
            counter, ticks, status, orientation, acceleration, rate_of_turn = reading
            if counter is not None:
                if self._counter is not None:
                    missed += (counter - self._counter - 1) % mtdata.COUNTER_WRAP
                self._counter = counter
            # Satellite messages use up counter values too, and bear times that are seconds old.
            if ticks is None or not (orientation or acceleration or rate_of_turn):
                continue
            device_ns, previous_ns = self._ticks(ticks) * mtdata.TICK_NS, self._device_ns
            if previous_ns is not None and not 0 <= device_ns - previous_ns <= _JUMP_NS:
                stamped += self._settle(run, arrival_ns)
                run = []
                if device_ns < previous_ns or self._by_arrival.to_host(device_ns) > arrival_ns + _JUMP_NS:
                    self._restart()
                    device_ns, missed = self._ticks(ticks) * mtdata.TICK_NS, 0
            marked = bool(status and status & mtdata.SYNC_IN_MARKER)
            if marked and not self._marked and not missed and previous_ns is not None:
                self._markers.append((previous_ns, device_ns))
            self._device_ns, self._marked = device_ns, marked
            run.append((device_ns, reading, missed))
            missed = 0
        return stamped + self._settle(run, arrival_ns)

    def sync_edge(self, edge_ns: int) -> None:
        """The box raised the sync line at this host time."""
        self._edges_ns.append(edge_ns)
        self._edge_count += 1
        while (
            self._markers and (end_ns := self._by_arrival.to_host(self._markers[0][1])) < edge_ns - _SEARCH_NS
        ):
            before_ns, after_ns = self._markers.popleft()
            start_ns = end_ns - (after_ns - before_ns)
            edges_ns = [t for t in self._edges_ns if start_ns - _SEARCH_NS < t < end_ns + _SEARCH_NS]
            self._marker_count += 1
            self._matched_count += bool(edges_ns)
            if len(edges_ns) == 1:
                self._by_markers.not_after(before_ns, edges_ns[0])
                self._by_markers.not_before(after_ns, edges_ns[0])
        if self._edge_count == _AUDIT_EDGES:
            self.markers_agree = self._matched_count >= max(_AUDIT_EDGES / 2, 0.9 * self._marker_count)
            self._edge_count = self._marker_count = self._matched_count = 0
            if not self.markers_agree:
                self._by_markers = ClockFit(_WINDOW_NS, _MAX_SKEW)

    def _settle(self, run: list[Stamped], arrival_ns: int) -> list[Stamped]:
        """Turn device times into host times. Only a run's last sample says anything new about the clock."""
        if not run:
            return run
        self._by_arrival.not_after(run[-1][0], arrival_ns - self._output_delay_ns)
        by_markers = self.markers_agree and self._by_markers.bracketed
        to_host = (self._by_markers if by_markers else self._by_arrival).to_host
        t_ns, delay_ns = self._last_t_ns, self._filter_delay_ns
        # A better fit may step back; time must not.
        settled = [
            (t_ns := max(to_host(d) - delay_ns, t_ns + 1), reading, missed) for d, reading, missed in run
        ]
        self._last_t_ns = t_ns
        return settled
