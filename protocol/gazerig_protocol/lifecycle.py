"""How a long-running process stops, and how it reports to systemd."""

import ctypes
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PR_SET_PDEATHSIG = 1


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that SIGTERM, SIGINT or SIGHUP sets, so that a loop can finish its work and clean up."""
    stop = threading.Event()
    numbers = [n for n in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP) if not _ignored_by_nohup(n)]
    previous = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _ignored_by_nohup(number: int) -> bool:
    return number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent dies, even in the middle of a hung SDK call."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


class Notifier:
    """systemd's notify protocol. Does nothing outside a `Type=notify` unit."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._feed_every_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 2e6
        self._next_feed_s = 0.0

    def ready(self) -> None:
        self._send("READY=1")

    def status(self, text: str) -> None:
        self._send("STATUS=" + " ".join(text.splitlines()))

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def progress(self) -> None:
        """Feed the watchdog. Call it from the loop that does the work, so that a hang starves it."""
        if self._feed_every_s and (now_s := time.monotonic()) >= self._next_feed_s:
            self._next_feed_s = now_s + self._feed_every_s
            self._send("WATCHDOG=1")

    def _send(self, text: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
                sender.sendto(text.encode(), socket.MSG_DONTWAIT, self._address)
