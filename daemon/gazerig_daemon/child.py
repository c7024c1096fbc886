"""Run a vendor's SDK in a process of its own, where its aborts and hangs cost nothing but itself."""

import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

import msgspec

from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_protocol.lifecycle import die_with_parent

_MAX_BYTES = 1 << 16
_TEARDOWN_S = 3.0


class Note(msgspec.Struct, tag=True, array_like=True, frozen=True):
    """What passes between the daemon and a child."""


class Failed(Note, frozen=True):
    detail: str
    misconfigured: bool


class Channel:
    """One end of a pair of sockets that carries whole notes."""

    def __init__(self, connection: socket.socket, incoming: Any) -> None:
        self.connection = connection
        self._decode = msgspec.msgpack.Decoder(incoming | Failed).decode

    def send(self, note: Note) -> None:
        self.connection.send(msgspec.msgpack.encode(note))

    def receive(self, flags: int = socket.MSG_DONTWAIT) -> Any:
        """The next note, or None if there is none yet. Raises EOFError once the other end has gone."""
        try:
            payload = self.connection.recv(_MAX_BYTES, flags)
        except BlockingIOError:
            return None
        if not payload:
            raise EOFError
        return self._decode(payload)


class Child:
    """The daemon's end. Start it from a thread that outlives it: the kernel kills it when that ends."""

    def __init__(self, module: str, incoming: Any, environment: dict[str, str]) -> None:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import sys; del sys.path[0]; from {module} import main; main()"],
                stdin=theirs.fileno(),
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment},
                start_new_session=True,  # Ctrl-C is for the daemon, which stops things in order.
            )
        self._channel = Channel(ours, incoming)
        self.fileno = ours.fileno

    def send(self, note: Note) -> None:
        with suppress(BrokenPipeError):  # The next `receive` says how it died.
            self._channel.send(note)

    def receive(self) -> Any:
        try:
            note = self._channel.receive()
        except (EOFError, ConnectionResetError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0.01)
            code = self._process.returncode
            how = signal.strsignal(-code) if code and code < 0 else f"exit status {code}"
            raise DeviceError(f"the SDK's process died ({how})") from None
        if type(note) is Failed:
            raise (Misconfigured if note.misconfigured else DeviceError)(note.detail)
        return note

    def wait_for_note(self, timeout_s: float, stop: threading.Event) -> Any:
        deadline_s = time.monotonic() + timeout_s
        while (note := self.receive()) is None:
            if stop.wait(0.01) or time.monotonic() > deadline_s:
                raise DeviceError(f"the SDK hung for {timeout_s:.0f} s. Replug the device")
        return note

    def close(self) -> None:
        self._channel.connection.close()
        try:
            self._process.wait(_TEARDOWN_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def serve(incoming: Any, work: Callable[[Channel], None]) -> None:
    """The child's end: work until the daemon hangs up, and tell it of any failure."""
    die_with_parent()
    channel = Channel(socket.socket(fileno=sys.stdin.fileno()), incoming)
    with suppress(EOFError, ConnectionError):
        try:
            work(channel)
        except DeviceError as error:
            channel.send(Failed(str(error), isinstance(error, Misconfigured)))
            while True:  # Leaving with a note unread would reset the connection, and lose ours.
                channel.receive(flags=0)


def import_sdk(module: str, source: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Misconfigured(
            f"cannot import {module} ({error}). Install the wheel for Python "
            f"{sys.version_info.major}.{sys.version_info.minor} from {source}"
        ) from None
