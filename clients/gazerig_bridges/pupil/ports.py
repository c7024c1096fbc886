"""The three sockets of Pupil's network API, which only the rig's own users can open."""

from collections.abc import Iterator

import zmq

from gazerig_bridges.doorman import Doorman
from gazerig_protocol import codec
from gazerig_protocol.bus import QUEUE_MESSAGES, Closeable, Socket
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.loopback import LOOPBACK
from gazerig_protocol.runtime import Runtime

BURST = 1000

_ALLOW, _TRY_AGAIN = b"200", b"300"


class Ports(Closeable):
    def __init__(self, runtime: Runtime, first: int) -> None:
        super().__init__()
        self._doorman = Doorman(runtime)
        self._context: zmq.Context[Socket] = self._resources.enter_context(zmq.Context())
        # ZeroMQ holds each new connection until this socket has answered for it (its RFC 27).
        self.handshakes = self._socket(zmq.REP)
        self.handshakes.bind("inproc://zeromq.zap.01")
        try:
            self.remote, self.outbound, self.inbound = (
                self._listen(kind, first + offset)
                for offset, kind in enumerate((zmq.ROUTER, zmq.XPUB, zmq.SUB))
            )
        except GazerigError:
            self.close()
            raise
        self.inbound.subscribe(b"")

    def answer_handshakes(self) -> None:
        """A request does not name its connection, so all wait while a stranger's is open."""
        for version, request, *_ in waiting_on(self.handshakes):
            status = _TRY_AGAIN if self._doorman.turn_away_strangers() else _ALLOW
            self.handshakes.send_multipart([version, request, status, b"", b"", b""])

    def _socket(self, kind: int) -> Socket:
        socket = self._resources.enter_context(self._context.socket(kind))
        socket.linger = 200
        return socket

    def _listen(self, kind: int, port: int) -> Socket:
        socket = self._socket(kind)
        socket.maxmsgsize = codec.MAX_BYTES
        socket.sndhwm = socket.rcvhwm = QUEUE_MESSAGES
        # This also turns off ZeroMQ's oldest dialect, which a web page's request can pass for.
        socket.zap_domain = b"pupil"
        try:
            socket.bind(f"tcp://{LOOPBACK}:{port}")
        except zmq.ZMQError as error:
            raise GazerigError(
                f"Cannot listen on port {port}: {error.strerror}. "
                "Close Pupil Capture or the other bridge, or choose another --port."
            ) from None
        return socket


def waiting_on(socket: Socket) -> Iterator[list[bytes]]:
    for _ in range(BURST):
        try:
            yield socket.recv_multipart(zmq.NOBLOCK)
        except zmq.Again:
            return
