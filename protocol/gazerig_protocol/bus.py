"""Publish and subscribe. There is no broker: each service binds its own socket in the runtime folder.

A publisher never waits. Each subscriber has a queue of its own, and once that is full the subscriber
misses new messages, which it learns from the gap in `seq`.
"""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Generic, Protocol, TypeVar, cast

import zmq
from msgspec.structs import replace

from gazerig_protocol import codec
from gazerig_protocol.errors import ProtocolError
from gazerig_protocol.messages.base import Message
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.topics import TOPIC_OF, TOPICS

log = logging.getLogger(__name__)

QUEUE_MESSAGES = 10_000  # At each end: some 20 s of everything that the daemon publishes.
STALE_NS = 500_000_000
RECONNECT_MS = 50
_GREETING_NS = 4 * RECONNECT_MS * 1_000_000  # Time for waiting subscribers to find a new publisher.
_LINGER_MS = 200
# Plain integers, since enums are slow to pass.
_DONT_WAIT, _MORE, _HAS_MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE), int(zmq.RCVMORE)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)

_send, _option = zmq.backend.Socket.send, zmq.backend.Socket.get  # Their Python wrappers double the cost.

Socket = zmq.Socket[bytes]
Kind = TypeVar("Kind", bound=Message, covariant=True)
Closing = TypeVar("Closing", bound="Closeable")


class Link(Protocol):
    """The way to a rig: its `Runtime` on the same host, or a `Remote` from another."""

    def attach(self, socket: Socket, names: set[str]) -> None:
        """Connect to the sockets that have these names in the runtime folder."""

    def now_ns(self) -> int:
        """The time on the rig's clock."""


class Closeable:
    """Owns whatever its `_resources` stack holds, and is a context manager."""

    def __init__(self) -> None:
        self._resources = ExitStack()

    def close(self) -> None:
        self._resources.close()

    def __enter__(self: Closing) -> Closing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def bound(runtime: Runtime, name: str, kind: int, **options: int) -> Iterator[Socket]:
    """A listening socket that only the rig's group can reach, and that leaves no file behind."""
    with _socket(kind, linger=_LINGER_MS, **options) as socket:
        socket.bind(runtime.address(name))
        try:
            runtime.share(runtime.folder / name)
            yield socket
        finally:
            (runtime.folder / name).unlink(missing_ok=True)


def connected(link: Link, names: set[str], kind: int, **options: int) -> Socket:
    """A socket that keeps trying, so it may start before its peers and outlive them."""
    with ExitStack() as unless_attached:
        socket = unless_attached.enter_context(_socket(kind, linger=0, reconnect_ivl=RECONNECT_MS, **options))
        link.attach(socket, names)
        unless_attached.pop_all()
    return socket


def _socket(kind: int, **options: int) -> Socket:
    socket: Socket = zmq.Context.instance().socket(kind)
    for option, value in options.items():
        setattr(socket, option, value)
    return socket


def skipped_between(last: Message | None, message: Message) -> int:
    """How many of a topic's messages lie between two that were received in a row."""
    if last is None:
        return 0
    return max(0, message.seq - (last.seq + 1 if last.run == message.run else 0))


class Audience:
    """Which topics have a subscriber. XPUB reports a prefix's first one, and the leaving of its last."""

    def __init__(self, socket: Socket, names: Iterable[str]) -> None:
        self.topics: set[str] = set()
        self._socket = socket
        self._names = {name: name.encode() for name in names}
        self._prefixes: set[bytes] = set()

    def update(self) -> None:
        while cast(int, _option(self._socket, _EVENTS)) & _READABLE:
            notice = self._socket.recv()
            if notice[:1] in (b"\0", b"\1"):
                (self._prefixes.add if notice[0] else self._prefixes.discard)(notice[1:])
            self.topics = {name for name, raw in self._names.items() if raw.startswith(tuple(self._prefixes))}


class Publisher(Closeable):
    """The one publisher of a service's topics; a second is refused. Use it from one thread at a time."""

    def __init__(self, runtime: Runtime, service: str) -> None:
        super().__init__()
        self.run = secrets.token_hex(8)
        self._counts: Counter[str] = Counter()
        self._unpolled = 0
        self._resources.enter_context(runtime.claim(service))
        self._socket = self._resources.enter_context(
            bound(runtime, f"{service}.pub", zmq.XPUB, sndhwm=QUEUE_MESSAGES, maxmsgsize=1024)
        )
        self._audience = Audience(self._socket, (topic.name for topic in TOPICS))
        time.sleep(_GREETING_NS / 1e9)

    def wanted(self, kind: type[Message]) -> bool:
        """Whether anyone had subscribed to this type at the last `listen`, for what is dear to make."""
        return TOPIC_OF[kind].name in self._audience.topics

    def listen(self) -> None:
        self._unpolled = 0
        self._audience.update()

    def publish(self, message: Message) -> None:
        topic = TOPIC_OF[type(message)].name
        seq = self._counts[topic]
        self._counts[topic] = seq + 1
        numbered = replace(message, run=self.run, seq=seq, sent_ns=time.monotonic_ns())
        self.forward(topic, codec.encode_message(numbered))

    def forward(self, topic: str, payload: bytes) -> None:
        """Send a message that is already encoded and numbered."""
        _send(self._socket, topic.encode(), _MORE)
        _send(self._socket, payload)
        self._unpolled += 1
        if self._unpolled == QUEUE_MESSAGES:  # Or notices of subscribers would pile up for ever.
            self.listen()


class Subscriber(Closeable, Generic[Kind]):
    """Messages of the given types. Read every one with `receive`, or only the newest with `newest`."""

    def __init__(self, link: Link, *kinds: type[Kind]) -> None:
        super().__init__()
        self._link = link
        self.missed: Counter[str] = Counter()  #: By topic: messages that never reached this subscriber.
        self.malformed = 0
        self._topics = {TOPIC_OF[kind].name.encode(): TOPIC_OF[kind] for kind in kinds}
        self._last: dict[str, Message] = {}
        self._timeout_ms = -1
        sockets = {f"{topic.service}.pub" for topic in self._topics.values()}
        self.socket = self._resources.enter_context(
            connected(link, sockets, zmq.SUB, rcvhwm=QUEUE_MESSAGES, maxmsgsize=codec.MAX_BYTES)
        )
        for name in self._topics:
            self.socket.subscribe(name)

    def receive(self, timeout_s: float | None = None) -> Kind | None:
        """The next message, or None if none comes in time."""
        received = self.receive_encoded(timeout_s)
        return received[0] if received else None

    def receive_encoded(self, timeout_s: float | None = None) -> tuple[Kind, bytes] | None:
        """The next message with its bytes, for those who store or forward it."""
        while parts := self._next_parts(timeout_s):
            if message := self._decode(*parts):
                return message, parts[1]
        return None

    def drain(self) -> Iterator[Kind]:
        """The messages that are already waiting."""
        return iter(lambda: self.receive(0), None)

    def newest(self, timeout_s: float | None = None) -> Kind | None:
        """The newest unread message. A backlog is skipped, so a reader that froze resumes on fresh data."""
        deadline_s = None if timeout_s is None else time.monotonic() + timeout_s
        while parts := self._next_parts(None if deadline_s is None else deadline_s - time.monotonic()):
            while later := self._next_parts(0):
                parts = later
            message = self._decode(*parts)
            if message and self._link.now_ns() - message.sent_ns < STALE_NS:
                return message
        return None

    def _next_parts(self, timeout_s: float | None) -> tuple[bytes, bytes] | None:
        timeout_ms = -1 if timeout_s is None else max(0, round(timeout_s * 1000))
        if timeout_ms and timeout_ms != self._timeout_ms:
            self.socket.rcvtimeo = self._timeout_ms = timeout_ms
        try:
            first = last = self.socket.recv(0 if timeout_ms else _DONT_WAIT)
        except zmq.Again:
            return None
        while _option(self.socket, _HAS_MORE):  # Far cheaper than `recv_multipart`.
            last = self.socket.recv()
        return first, last

    def _decode(self, name: bytes, payload: bytes) -> Kind | None:
        try:
            if (topic := self._topics.get(name)) is None:
                raise ProtocolError(f"The topic {name[:40]!r} is unknown. See docs/protocol.md.")
            message = codec.decode(payload, topic.type)
        except ProtocolError as error:
            self.malformed += 1
            if self.malformed == 1:
                log.error("Skipping messages that cannot be read. %s", error)
            return None
        if skipped := skipped_between(self._last.get(topic.name), message):
            self.missed[topic.name] += skipped
        self._last[topic.name] = message
        return cast(Kind, message)
