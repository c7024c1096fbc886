"""A running daemon to try things on: the rig's own, or else one that lasts as long as the trial."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from gazerig_daemon.service import serve
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.messages.acquisition import Bundle, Describe, Health
from gazerig_protocol.messages.base import Command, Result
from gazerig_protocol.rig import Rig
from gazerig_protocol.runtime import Runtime

_START_S = 40
_BUNDLE_S = 10


class Trial:
    def __init__(self, runtime: Runtime, commander: Commander, owns_daemon: bool) -> None:
        self.runtime = runtime
        self.owns_daemon = owns_daemon  #: If not, someone may be recording: look, and change nothing.
        self._commander = commander

    def call(self, command: Command[Result]) -> Result:
        return self._commander.call(command)

    def health(self) -> Health:
        return self.call(Describe()).health

    def bundles(self, count: int, wanted: Callable[[Bundle], bool] = lambda bundle: True) -> Iterator[Bundle]:
        deadline_s = time.monotonic() + _BUNDLE_S + count / self.health().settings.rate_hz
        with Subscriber(self.runtime, Bundle) as subscriber:
            while count:
                bundle = subscriber.receive(_BUNDLE_S)
                if bundle is None or time.monotonic() > deadline_s:
                    raise NoAnswer("The cameras deliver no usable frames. Check the trigger wiring.")
                if wanted(bundle):
                    count -= 1
                    yield bundle


@contextmanager
def trial(rig: Rig, runtime: Runtime) -> Iterator[Trial]:
    with ExitStack() as resources:
        commander = resources.enter_context(Commander(runtime))
        session = Trial(runtime, commander, owns_daemon=not runtime.is_running("daemon"))
        if session.owns_daemon:
            stop = threading.Event()
            daemon = resources.enter_context(ThreadPoolExecutor(1)).submit(serve, rig, runtime, stop)
            resources.callback(stop.set)
            deadline_s = time.monotonic() + _START_S
            while not daemon.done() and time.monotonic() < deadline_s and not _settled(commander):
                time.sleep(0.2)
            if daemon.done():
                raise daemon.exception() or GazerigError(
                    "The daemon stopped as it started. Run it by itself."
                )
        yield session


def _settled(commander: Commander) -> bool:
    with suppress(NoAnswer):
        health = commander.call(Describe(), timeout_s=0.5).health
        tried = all(device.detail != "connecting" for device in health.devices.values())
        return tried and (health.state == "running" or not health.devices["box"].online)
    return False
