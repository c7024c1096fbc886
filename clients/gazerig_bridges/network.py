"""Carry the bus to other hosts. The bridge is an ordinary client, so a slow link can never slow the rig."""

import logging
import os
import threading
import time
from contextlib import ExitStack

import zmq
from zmq.auth.thread import ThreadAuthenticator

from gazerig_bridges.keys import Keys
from gazerig_protocol import codec, inline
from gazerig_protocol.bus import QUEUE_MESSAGES, Socket, connected
from gazerig_protocol.commands import ABSENT
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.remote import CLOCK, Port
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.topics import TOPICS

log = logging.getLogger(__name__)

_DOMAIN = "gazerig"
_NICENESS = 5  # Encrypting frames can take a whole core.
_QUEUED_BUNDLES = 2
_RECHECK_KEYS_S = 1.0


def serve(runtime: Runtime, keys: Keys, address: str, port: int, stop: threading.Event) -> None:
    if not keys.admitted():
        raise GazerigError(f"No client has a key in {keys.folder}. Make one with `gazerig bridge key NAME`.")
    os.nice(_NICENESS)
    notifier = Notifier()
    while not stop.is_set():
        with ExitStack() as resources:
            relay = _Relay(resources, runtime, keys, f"tcp://{address}", port)
            notifier.ready()
            log.info("Listening on %s, ports %d to %d", address, port, port + max(Port))
            # Keys are checked as a connection opens, so withdrawing one must close them all.
            while not stop.is_set() and not keys.any_withdrawn_since_let_in():
                relay.run(_RECHECK_KEYS_S, stop)
                notifier.progress()


class _Relay:
    def __init__(self, resources: ExitStack, runtime: Runtime, keys: Keys, address: str, port: int) -> None:
        context: zmq.Context[Socket] = resources.enter_context(zmq.Context(io_threads=2))
        authenticator = ThreadAuthenticator(context)
        authenticator.start()
        resources.callback(authenticator.stop)
        authenticator.configure_curve_callback(_DOMAIN, keys)

        def listen(kind: int, offset: Port, queue: int) -> Socket:
            socket = resources.enter_context(context.socket(kind))
            socket.curve_server, socket.curve_secretkey, socket.zap_domain = (
                True,
                keys.rig_secret(),
                _DOMAIN.encode(),
            )
            socket.linger, socket.sndhwm, socket.maxmsgsize = 0, queue, 2 * codec.MAX_BYTES
            socket.affinity = 2 if offset == Port.FRAMES else 1
            try:
                socket.bind(f"{address}:{port + offset}")
            except zmq.ZMQError as error:
                raise GazerigError(
                    f"Cannot listen there: {error}. Choose another --address or --port."
                ) from None
            return socket

        def local(names: set[str], kind: int, **options: int) -> Socket:
            return resources.enter_context(connected(runtime, names, kind, **options))

        services = {topic.service for topic in TOPICS}
        self._commands = listen(zmq.ROUTER, Port.COMMANDS, QUEUE_MESSAGES)
        self._commands.router_handover = True
        self._services = {name.encode(): local({f"{name}.cmd"}, zmq.DEALER, immediate=1) for name in services}
        # Subscriptions travel upstream, so frames cost nothing until another host asks for them.
        self._routes = dict.fromkeys(self._services.values(), self._commands)
        for inner, outer in (
            (
                local({f"{name}.pub" for name in services}, zmq.XSUB, rcvhwm=QUEUE_MESSAGES),
                listen(zmq.XPUB, Port.MESSAGES, QUEUE_MESSAGES),
            ),
            (
                local({inline.SOCKET}, zmq.XSUB, rcvhwm=_QUEUED_BUNDLES),
                listen(zmq.XPUB, Port.FRAMES, _QUEUED_BUNDLES),
            ),
        ):
            self._routes |= {inner: outer, outer: inner}
        self._poller = zmq.Poller()
        for socket in (self._commands, *self._routes):
            self._poller.register(socket, zmq.POLLIN)

    def run(self, seconds: float, stop: threading.Event) -> None:
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s and not stop.is_set():
            for socket, _ in self._poller.poll(200):
                if socket is self._commands:
                    self._route_command()
                else:
                    self._forward(socket)

    def _forward(self, source: Socket) -> None:
        parts, target = source.recv_multipart(copy=False), self._routes[source]
        if target is self._commands:  # A reply: the client's id, then the answer.
            parts = [parts[0], zmq.Frame(b""), parts[-1]]
        target.send_multipart(parts, copy=False)

    def _route_command(self) -> None:
        client, *_, payload = self._commands.recv_multipart()
        service = client.partition(b":")[0]
        if service == CLOCK.encode():
            self._commands.send_multipart([client, b"", b"%s %d" % (payload[:20], time.monotonic_ns())])
        elif target := self._services.get(service):
            try:
                target.send_multipart([client, payload], zmq.NOBLOCK)
            except zmq.Again:
                self._commands.send_multipart([client, b"", ABSENT])
