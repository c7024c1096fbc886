"""The conversation with the box: pings, acknowledged orders and what comes back. Bytes in, bytes out."""

import random
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, Protocol

from gazerig_daemon.errors import DeviceError
from gazerig_daemon.timing.box_clock import PING_INTERVAL_NS, BoxClock
from gazerig_daemon.timing.matcher import Pulse
from gazerig_protocol.wire import box

_RETRY_NS = 60_000_000
_MAX_UNANSWERED_PINGS = 40  # About a second. Counting, not timing, forgives a stall of our own.


class Listener(Protocol):
    def pulsed(self, pulse: Pulse) -> None: ...
    def synced(self, edge_ns: int) -> None: ...
    def edged(self, edge: box.Edge, t_ns: int, uncertainty_ns: int) -> None: ...


class _Queued(NamedTuple):
    order: box.Order
    done: Callable[[box.Status], None] | None


class BoxSession:
    def __init__(self, write: Callable[[bytes], None], listener: Listener, sync_wired: bool) -> None:
        self.clock = BoxClock()
        self.parser = box.Parser()
        self.running = False
        self.next_ping_ns = 0
        self.missed_edges = 0
        self._write = write
        self._listener = listener
        self._sync_wired = sync_wired
        self._ping_id = self._order_id = self._unanswered = 0
        self._pings_ns: dict[int, int] = {}
        self._orders: deque[_Queued] = deque()  # Only the first is on the wire.
        self._retry_ns = 0
        self._edge_seq: int | None = None

    @property
    def busy(self) -> bool:
        return bool(self._orders)

    def order(self, order: box.Order, now_ns: int, done: Callable[[box.Status], None] | None = None) -> None:
        """Send an order until it is acknowledged. Its id is filled in here."""
        self._order_id = self._order_id % 255 + 1  # The box starts out as if it had obeyed id 0.
        self._orders.append(_Queued(order._replace(id=self._order_id), done))
        if len(self._orders) == 1:
            self._send_order(now_ns)

    def tick(self, now_ns: int) -> None:
        """`now_ns` must have been read before this call, since it bounds when the box can get the ping."""
        if now_ns >= self.next_ping_ns:
            if self._unanswered >= _MAX_UNANSWERED_PINGS:
                raise DeviceError("it stopped answering. Check its USB cable")
            self._ping_id = (self._ping_id + 1) % 256
            self._pings_ns[self._ping_id] = now_ns
            self._unanswered += 1
            self._write(box.pack(box.Ping(self._ping_id, self._sync_wired)))
            self.next_ping_ns = now_ns + round(random.uniform(*PING_INTERVAL_NS))
        if self._orders and now_ns >= self._retry_ns:
            self._send_order(now_ns)

    def receive(self, chunk: bytes, arrival_ns: int) -> None:
        for packet in self.parser.feed(chunk):
            if isinstance(packet, box.Pulsed):
                for pulse in self.clock.pulsed(packet, arrival_ns):
                    self._listener.pulsed(pulse)
            elif isinstance(packet, box.Pong):
                self._pong(packet, arrival_ns)
            elif isinstance(packet, box.Ack):
                self._ack(packet, arrival_ns)
            elif isinstance(packet, box.Edge):
                self._edge(packet)
            elif isinstance(packet, box.Identity) and packet.booted:
                raise DeviceError("it restarted. If this recurs, check its power")

    def _send_order(self, now_ns: int) -> None:
        self._retry_ns = now_ns + _RETRY_NS
        self._write(box.pack(self._orders[0].order))

    def _pong(self, pong: box.Pong, arrival_ns: int) -> None:
        sent_ns = self._pings_ns.pop(pong.id, None)
        if sent_ns is None:
            return
        if self.clock.contradicts(pong, sent_ns, arrival_ns):
            raise DeviceError("its clock jumped, so it must have restarted. If this recurs, check its power")
        edge_ns, unreported = self.clock.pong(pong, sent_ns, arrival_ns)
        for pulse in unreported:
            self._listener.pulsed(pulse)
        self.running, self._unanswered = pong.running, 0
        if self._sync_wired:
            self._listener.synced(edge_ns)

    def _ack(self, ack: box.Ack, arrival_ns: int) -> None:
        if not self._orders or ack.id != self._orders[0].order.id or ack.status > max(box.Status):
            return
        order, done = self._orders.popleft()
        if isinstance(order, box.Run) and ack.status == box.Status.OK:
            self.running = True
        if self._orders:
            self._send_order(arrival_ns)
        if done:
            done(box.Status(ack.status))

    def _edge(self, edge: box.Edge) -> None:
        if self._edge_seq is not None:
            self.missed_edges += (edge.seq - self._edge_seq - 1) % 256
        self._edge_seq = edge.seq
        box_ns, fit = self.clock.box_ns(edge.ticks), self.clock.fit
        if fit.started and edge.line <= max(box.Line):
            self._listener.edged(edge, fit.to_host(box_ns), fit.uncertainty_ns(box_ns))
