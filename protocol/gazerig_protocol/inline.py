"""A bundle with its frames inline: topic, header, then one part for each entry of its `frames`."""

from collections import Counter
from typing import Any

import numpy as np
import zmq

from gazerig_protocol import codec
from gazerig_protocol.bus import Closeable, Link, connected, skipped_between
from gazerig_protocol.errors import FrameGone
from gazerig_protocol.frames import FrameBundle
from gazerig_protocol.messages.acquisition import Bundle
from gazerig_protocol.ring import FrameReader

SOCKET = "daemon.frames"
TOPIC = b"frames"
QUEUE_BUNDLES = 8  #: For each subscriber. A slower one misses bundles, which shows as a gap in `seq`.


def inline_parts(bundle: Bundle, payload: bytes, reader: FrameReader) -> list[Any] | None:
    """None if a frame has left the ring. The pixels are copied, since ZeroMQ sends them much later."""
    try:
        return [TOPIC, payload, *(reader.copy(frame) for frame in bundle.frames.values())]
    except FrameGone:
        return None


class InlineSubscriber(Closeable):
    """Bundles whose arrays are views of their own message, which nobody else holds."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self.missed: Counter[str] = Counter()
        self._last: Bundle | None = None
        self._socket = self._resources.enter_context(connected(link, {SOCKET}, zmq.SUB, rcvhwm=QUEUE_BUNDLES))
        self._socket.subscribe(TOPIC)

    def receive(self, timeout_s: float | None = None) -> FrameBundle | None:
        if not self._socket.poll(None if timeout_s is None else round(1000 * timeout_s)):
            return None
        _, header, *parts = self._socket.recv_multipart(copy=False)
        bundle = codec.decode(header.bytes, Bundle)
        if skipped := skipped_between(self._last, bundle):
            self.missed["bundle"] += skipped
        self._last = bundle
        frames = {
            name: np.frombuffer(part.buffer, np.uint8).reshape(frame.height, frame.width)
            for (name, frame), part in zip(bundle.frames.items(), parts, strict=True)
        }
        return FrameBundle(bundle, frames)

    def newest(self, timeout_s: float | None = None) -> FrameBundle | None:
        bundle = self.receive(timeout_s)
        while later := self.receive(0):
            bundle = later
        return bundle
