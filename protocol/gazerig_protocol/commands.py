"""Acknowledged commands. Each request has an id, so that a retry acts once."""

import functools
import math
import operator
import secrets
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

import msgspec
import zmq

from gazerig_protocol import codec
from gazerig_protocol.bus import Closeable, Link, Socket, bound, connected
from gazerig_protocol.errors import NoAnswer, ProtocolError, Refused
from gazerig_protocol.messages.base import Command, Result
from gazerig_protocol.runtime import SYSTEM_FOLDER, Runtime

REMEMBERED_REQUESTS = 4096
_MAX_ID_LENGTH = 64
_RETRY_S = 0.5
_SILENT_S = 15.0  # A service that is working on a command says so at each retry.
_SILENT_WHILE_WORKING = {"inference"}  # It fits a calibration in its own loop.
_BURST = 32  # Requests taken in one go, so that a flood cannot starve a service's real work.
_EXPIRED = "The request was read too late, and did nothing. Send it again."
ABSENT = codec.encode({"absent": True}, id="")  #: The network bridge's reply for a service that is not there.
_BY_HAND = {
    "daemon": "`gazerigd --config RIG.yaml` or `gazerigd --sim`",
    "inference": "`gazerig infer`",
    "recorder": "`gazerig record --serve`",
    "stimulus": "`gazerig stimulus serve`",
    "sim": "`gazerig sim`",
}
_UNITS = {"daemon": "gazerigd", "inference": "gazerig-inference", "recorder": "gazerig-recorder"}


def how_to_start(link: Link) -> dict[str, str]:
    """By service: what to run."""
    units = _UNITS if link == Runtime(SYSTEM_FOLDER) else {}
    return _BY_HAND | {service: f"`sudo systemctl start {unit}`" for service, unit in units.items()}


@dataclass
class Request:
    """A command awaiting its answer, which may be given later."""

    command: Command[Any]
    _server: "CommandServer"
    _id: str
    _route: list[bytes]

    def answer(self, result: object = None) -> None:
        self._server.finish(self._id, self._route, {"ok": True, "result": result})

    def refuse(self, cause_and_next_step: str) -> None:
        self._server.finish(self._id, self._route, {"ok": False, "error": cause_and_next_step})


class CommandServer(Closeable):
    """A service's command socket. Open it while holding the service's `Publisher`."""

    def __init__(self, runtime: Runtime, service: str, commands: Sequence[type[Command[Any]]]) -> None:
        super().__init__()
        self.unsure = True  #: Whether requests may be waiting that `fileno` will not announce.
        self._commands, self._union = commands, functools.reduce(operator.or_, commands)
        self._replies: OrderedDict[str, bytes | None] = OrderedDict()
        # Far larger requests end the sender's connection before they take any memory.
        self.socket = self._resources.enter_context(
            bound(runtime, f"{service}.cmd", zmq.ROUTER, maxmsgsize=32 * codec.MAX_BYTES, rcvhwm=16)
        )

    def fileno(self) -> int:
        """For event loops. It signals only changes, so also call `requests` whenever `unsure` is set."""
        return self.socket.fileno()

    def requests(self) -> Iterator[Request]:
        """New requests that are waiting. Malformed and repeated ones are answered here."""
        self.unsure = True
        for _ in range(_BURST):
            try:
                *route, payload = self.socket.recv_multipart(zmq.NOBLOCK)
            except zmq.Again:
                self.unsure = False
                return
            if request := self._admit(route[:2], payload):
                yield request

    def finish(self, request_id: str, route: list[bytes], outcome: dict[str, object]) -> None:
        reply, self.unsure = codec.encode(outcome, id=request_id), True
        if request_id in self._replies:
            self._replies[request_id] = reply
        self.socket.send_multipart([*route, reply])

    def _admit(self, route: list[bytes], payload: bytes) -> Request | None:
        request_id = ""
        try:
            fields = codec.unpack(payload)
            given_id, expires_ns = fields.pop("id", None), fields.pop("expires_ns", None)
            wants_progress = fields.pop("progress", False)
            if not isinstance(given_id, str) or not 0 < len(given_id) <= _MAX_ID_LENGTH:
                raise ProtocolError(f"A request needs a unique text `id` of up to {_MAX_ID_LENGTH} letters.")
            request_id = given_id
            if request_id in self._replies:
                if reply := self._replies[request_id]:
                    self.socket.send_multipart([*route, reply])
                elif wants_progress:
                    self.socket.send_multipart([*route, codec.encode({"working": True}, id=request_id)])
                return None
            if expires_ns is not None and codec.convert(expires_ns, int) < time.monotonic_ns():
                self.finish(request_id, route, {"ok": False, "error": _EXPIRED})
                return None
            command = self._read(fields)
        except ProtocolError as error:
            self.finish(request_id, route, {"ok": False, "error": str(error)})
            return None
        self._replies[request_id] = None
        if len(self._replies) > REMEMBERED_REQUESTS:
            self._replies.popitem(last=False)
        return Request(command, self, request_id, route)

    def _read(self, fields: dict[str, Any]) -> Command[Any]:
        """A wrong value is most often a script's, so it is told in the script's terms."""
        try:
            return cast(Command[Any], msgspec.convert(fields, self._union))
        except (msgspec.ValidationError, RecursionError) as error:
            cause, _, key = str(error)[:300].rstrip("`").partition(" - at `$.")
        kinds = (kind for kind in self._commands if kind.__struct_config__.tag == fields.get("command"))
        types = {field.name: field.type for kind in kinds for field in msgspec.structs.fields(kind)}
        if key not in types:
            where = f"{key}: " if key else ""
            raise ProtocolError(f"The request is malformed: {where}{cause}. See docs/protocol.md.")
        literal = get_origin(types[key]) is Literal
        step = f"Choose from {', '.join(get_args(types[key]))}" if literal else "Give another value"
        raise ProtocolError(f"`{key}` cannot be used. {cause}. {step}.")


class Commander(Closeable):
    """Sends commands to any service. Use it from one thread at a time."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link
        self._sockets: dict[str, Socket] = {}

    def call(self, command: Command[Result], timeout_s: float | None = None) -> Result:
        """The command's result. Raises `Refused` or `NoAnswer`; never hangs."""
        absent_s = silent_s = limit_s = command.timeout_s if timeout_s is None else timeout_s
        if limit_s == command.timeout_s:  # A slow command earns its time only while someone works on it.
            absent_s = Command.timeout_s
            silent_s = limit_s if command.service in _SILENT_WHILE_WORKING else _SILENT_S
        socket, request_id, sent = self._socket(command.service), secrets.token_hex(12), False
        began_s = heard_s = time.monotonic()
        while (left_s := min(began_s + limit_s, heard_s + silent_s) - time.monotonic()) > 0:
            expires_ns = self._link.now_ns() + round(left_s * 1e9)
            payload = codec.encode(command, id=request_id, expires_ns=expires_ns, progress=True)
            absent = False
            for reply in _exchange(socket, payload, request_id, min(left_s, _RETRY_S)):
                if reply.get("absent"):
                    absent = True
                elif reply.get("working"):
                    heard_s = time.monotonic()
                elif reply.get("ok"):
                    return cast(Result, codec.convert(reply.get("result"), _result_type(type(command))))
                else:
                    raise (NoAnswer if reply.get("error") == _EXPIRED else Refused)(reply.get("error"))
            sent |= not absent
            if absent and time.monotonic() - began_s > absent_s:
                break
        raise NoAnswer(self._silence(command.service, sent))

    def _socket(self, service: str) -> Socket:
        if service not in self._sockets:
            # `immediate` keeps a command from queueing for a service that is not there.
            socket = connected(self._link, {f"{service}.cmd"}, zmq.DEALER, immediate=1)
            self._sockets[service] = self._resources.enter_context(socket)
        return self._sockets[service]

    def _silence(self, service: str, sent: bool) -> str:
        where = f"The {service} process at {self._link}"
        if sent:
            return f"{where} did not answer, so the command may or may not have acted. Check its log."
        return f"{where} is not running. Start it with {how_to_start(self._link)[service]}."


def _exchange(socket: Socket, payload: bytes, request_id: str, wait_s: float) -> Iterator[dict[str, Any]]:
    """Send a request once, and yield the replies to it until there is a pause."""
    socket.sndtimeo = wait_ms = math.ceil(1000 * wait_s)
    try:
        socket.send_multipart([b"", payload])
    except zmq.Again:
        yield codec.unpack(ABSENT)
        return
    while socket.poll(wait_ms):
        reply = codec.unpack(socket.recv_multipart()[-1])
        if reply.get("id") in (request_id, ""):
            yield reply


@functools.cache
def _result_type(command: type) -> Any:
    """The `X` of the `Command[X]` that a command derives from."""
    return next(
        get_args(base)[0]
        for ancestor in command.__mro__
        for base in vars(ancestor).get("__orig_bases__", ())
        if get_origin(base) and not isinstance(get_args(base)[0], TypeVar)
    )
