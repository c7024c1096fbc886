"""One device's place in the daemon: it connects, serves, fails and connects again.

Connecting and closing can take seconds, so each station does them in a thread of its own. Between the
two, the driver belongs to the main loop alone, which never blocks on it.
"""

import logging
import select
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from gazerig_daemon.errors import DeviceError
from gazerig_daemon.timing.bundler import Bundler
from gazerig_protocol.messages.acquisition import DeviceEvent, DeviceHealth
from gazerig_protocol.messages.base import Message
from gazerig_protocol.rig import Rig
from gazerig_protocol.runtime import Runtime

log = logging.getLogger(__name__)

_RETRY_S = (0.2, 2.0)
_LOG_LINES_A_MINUTE = 10


class Driver(Protocol):
    def close(self) -> None: ...


Connected = TypeVar("Connected", bound=Driver)


@dataclass
class Hub:
    """What the stations share."""

    rig: Rig
    runtime: Runtime
    bundler: Bundler
    publish: Callable[[Message], None]
    wanted: Callable[[type[Message]], bool]
    poller: select.epoll = field(default_factory=select.epoll)
    readers: dict[int, Callable[[], None]] = field(default_factory=dict)


class Station(ABC, Generic[Connected]):
    def __init__(self, name: str, hub: Hub) -> None:
        self.name = name
        self.hub = hub
        self.driver: Connected | None = None
        self.error: DeviceError | None = None  #: Why it is offline. None before the first attempt ends.
        self.counters: Counter[str] = Counter()
        self._news: deque[Connected | DeviceError] = deque()
        self._released = threading.Event()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._keep_connected, name=name, daemon=True)
        self._watched_fd: int | None = None
        self._logged_s: deque[float] = deque(maxlen=_LOG_LINES_A_MINUTE)

    @abstractmethod
    def connect(self, stop: threading.Event) -> Connected:
        """In the station's thread: a driver that is ready to use, or DeviceError."""

    @abstractmethod
    def joined(self, driver: Connected) -> str:
        """The device is ours. Returns what it is, for the log."""

    @abstractmethod
    def left(self) -> None:
        """The device is gone."""

    @abstractmethod
    def read(self, driver: Connected) -> None:
        """Take what the device has sent."""

    @abstractmethod
    def attend(self, driver: Connected, now_ns: int) -> None:
        """At least ten times a second: do what is due, and raise DeviceError if the device has hung."""

    @property
    def tried(self) -> bool:
        return self.driver is not None or self.error is not None

    @property
    def health(self) -> DeviceHealth:
        detail = "" if self.driver else str(self.error or "connecting")
        return DeviceHealth(self.driver is not None, detail, dict(self.counters))

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._released.set()

    def join(self, deadline_s: float) -> None:
        self._thread.join(max(0.0, deadline_s - time.monotonic()))

    def watch(self, fd: int) -> None:
        """Have the main loop call `read` whenever this descriptor is readable."""
        self.hub.poller.register(fd, select.EPOLLIN)
        self.hub.readers[fd] = self.read_now
        self._watched_fd = fd

    def read_now(self) -> None:
        if self.driver:
            self.guarded(self.read, self.driver)

    def guarded(self, action: Callable[..., None], *arguments: object) -> None:
        """Do something that uses the driver, and take the device offline if that fails."""
        try:
            action(*arguments)
        except DeviceError as error:
            self._fail(error)

    def tick(self, now_ns: int) -> None:
        while self._news:
            news = self._news.popleft()
            if isinstance(news, DeviceError):
                self._note_error(news)
            else:
                self.driver, self.error = news, None
                self._announce(True, self.joined(news))
        if self.driver:
            self.guarded(self.attend, self.driver, now_ns)

    def _fail(self, error: DeviceError) -> None:
        if self._watched_fd is not None:
            self.hub.poller.unregister(self._watched_fd)
            del self.hub.readers[self._watched_fd]
        self.driver = self._watched_fd = None
        self.counters["outages"] += 1
        self.left()
        self._note_error(error)
        self._released.set()

    def _note_error(self, error: DeviceError) -> None:
        repeated = str(error) == str(self.error)
        self.error = error
        if not repeated:
            self._announce(False, str(error))

    def _announce(self, online: bool, detail: str) -> None:
        self.hub.publish(
            DeviceEvent(t_ns=time.monotonic_ns(), device=self.name, online=online, detail=detail)
        )
        now_s = time.monotonic()
        if len(self._logged_s) < _LOG_LINES_A_MINUTE or now_s - self._logged_s[0] > 60:
            self._logged_s.append(now_s)
            level, state = (logging.INFO, "online") if online else (logging.WARNING, "offline")
            log.log(level, "%s is %s: %s", self.name, state, detail)

    def _keep_connected(self) -> None:
        retry_s = _RETRY_S[0]
        while not self._stop.is_set():
            try:
                driver = self.connect(self._stop)
            except Exception as error:  # Whatever goes wrong, this thread must live to try again.
                self._news.append(error if isinstance(error, DeviceError) else DeviceError(repr(error)))
                self._stop.wait(retry_s)
                retry_s = min(1.5 * retry_s, _RETRY_S[1])
                continue
            self._released.clear()
            if not self._stop.is_set():
                self._news.append(driver)
                self._released.wait()
            driver.close()
            retry_s = _RETRY_S[0]
