"""Frames as ZeroMQ parts, for subscribers that cannot map the ring. Idle until one subscribes."""

import threading

import zmq

from gazerig_protocol.bus import Audience, Closeable, Subscriber, bound
from gazerig_protocol.inline import QUEUE_BUNDLES, SOCKET, TOPIC, inline_parts
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import FrameReader
from gazerig_protocol.runtime import Runtime

_POLL_MS = 200


class InlineServer(Closeable):
    """An ordinary client of the bus in a thread of its own, so acquisition never waits for it."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self._runtime = runtime
        self._stop = threading.Event()
        self._socket = self._resources.enter_context(
            bound(runtime, SOCKET, zmq.XPUB, sndhwm=QUEUE_BUNDLES, maxmsgsize=1024)
        )
        self._audience = Audience(self._socket, [TOPIC.decode()])
        thread = threading.Thread(target=self._serve, name="inline", daemon=True)
        thread.start()
        self._resources.callback(thread.join)
        self._resources.callback(self._stop.set)

    def _serve(self) -> None:
        while not self._stop.is_set():
            if self._wanted(_POLL_MS):
                self._stream()

    def _stream(self) -> None:
        reader = FrameReader()
        with Subscriber(self._runtime, Bundle) as bundles:
            while self._wanted(0) and not self._stop.is_set():
                received = bundles.receive_encoded(_POLL_MS / 1000)
                if received and (parts := inline_parts(*received, reader)):
                    self._socket.send_multipart(parts, copy=False)

    def _wanted(self, timeout_ms: int) -> bool:
        self._socket.poll(timeout_ms)
        self._audience.update()
        return bool(self._audience.topics)
