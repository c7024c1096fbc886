"""A rig on another host, reached through its network bridge over TCP with CURVE keys."""

import secrets
import threading
import time
from collections import deque
from enum import IntEnum
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import zmq

from gazerig_protocol import inline
from gazerig_protocol.bus import Closeable, Socket, connected
from gazerig_protocol.errors import GazerigError, NoAnswer

CLOCK = "clock"  #: The bridge answers requests to this service itself, with the rig's time.

_CONNECT_S = 5.0
_PROBE_EVERY_S = 0.25
_PROBES_KEPT = 64
_MAX_SKEW = 200e-6  # Between two hosts' monotonic clocks.


class Port(IntEnum):
    """Counted from the bridge's first. Frames have their own, so that they never hold up gaze."""

    COMMANDS = 0
    MESSAGES = 1
    FRAMES = 2


class Ticket(msgspec.Struct, frozen=True):
    """A key file: all that one client needs to reach one rig."""

    version: Literal[1]
    host: str
    port: int
    rig_public_key: str
    public_key: str
    secret_key: str


class _Probe(NamedTuple):
    local_ns: int
    offset_ns: int
    half_trip_ns: int

    def error_ns(self, local_ns: int) -> int:
        return self.half_trip_ns + round(_MAX_SKEW * abs(local_ns - self.local_ns))


class Remote(Closeable):
    """A `Link` that keeps measuring how far the rig's clock is from this host's."""

    def __init__(self, key_file: Path) -> None:
        super().__init__()
        try:
            self._ticket = msgspec.json.decode(key_file.read_text("utf-8-sig"), type=Ticket)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise GazerigError(
                f"Cannot use the key file {key_file}: {error}. Make one on the rig with `gazerig bridge key`."
            ) from None
        self._best = _Probe(0, 0, 0)
        self._measured, self._stop = threading.Event(), threading.Event()
        socket = self._resources.enter_context(connected(self, {f"{CLOCK}.cmd"}, zmq.DEALER, immediate=1))
        thread = threading.Thread(target=self._probe, args=(socket,), name="rig clock", daemon=True)
        thread.start()
        self._resources.callback(thread.join)
        self._resources.callback(self._stop.set)
        if not self._measured.wait(_CONNECT_S):
            self.close()
            raise NoAnswer(
                f"The rig at {self} did not answer. Check that `gazerig bridge network` runs there, that "
                "its three ports are open, and that this key has not been withdrawn."
            )

    def __str__(self) -> str:
        return f"{self._ticket.host}:{self._ticket.port}"

    @property
    def offset_ns(self) -> int:
        """The rig's clock less this host's CLOCK_MONOTONIC."""
        return self._best.offset_ns

    @property
    def error_ns(self) -> int:
        """A bound on the error of `offset_ns`, however the link's delay is split."""
        return self._best.error_ns(time.monotonic_ns())

    def now_ns(self) -> int:
        return time.monotonic_ns() + self.offset_ns

    def attach(self, socket: Socket, names: set[str]) -> None:
        ticket, (service, _, kind) = self._ticket, min(names).partition(".")
        port = Port.FRAMES if inline.SOCKET in names else Port.COMMANDS if kind == "cmd" else Port.MESSAGES
        try:
            socket.curve_serverkey = ticket.rig_public_key.encode()
            socket.curve_publickey, socket.curve_secretkey = (
                ticket.public_key.encode(),
                ticket.secret_key.encode(),
            )
            socket.heartbeat_ivl, socket.heartbeat_timeout = 2000, 60_000  # Notices a rig that lost power.
            if port == Port.COMMANDS:  # The bridge reads from this whom the commands are for.
                socket.routing_id = f"{service}:{secrets.token_hex(8)}".encode()
            socket.connect(f"tcp://{ticket.host}:{ticket.port + port}")
        except zmq.ZMQError as error:
            raise GazerigError(f"The key file is damaged ({error}). Make a new one on the rig.") from None

    def _probe(self, socket: Socket) -> None:
        probes: deque[_Probe] = deque(maxlen=_PROBES_KEPT)
        socket.sndtimeo = round(1000 * _PROBE_EVERY_S)
        while not self._stop.wait(_PROBE_EVERY_S if len(probes) >= 8 else 0):
            try:
                socket.send_multipart([b"", str(time.monotonic_ns()).encode()])
            except zmq.Again:
                continue
            if socket.poll(1000):
                sent_ns, rig_ns = map(int, socket.recv_multipart()[-1].split())
                now_ns = time.monotonic_ns()
                probe = _Probe(now_ns, rig_ns - (sent_ns + now_ns) // 2, (now_ns - sent_ns + 1) // 2)
                if abs(probe.offset_ns - self.offset_ns) > probe.half_trip_ns + self.error_ns:
                    probes.clear()  # The rig's host has rebooted.
                probes.append(probe)
                self._best = min(probes, key=lambda kept: kept.error_ns(now_ns))
                if len(probes) >= 4:
                    self._measured.set()
