"""The runtime folder: where one rig's sockets and locks live, and who may use them."""

import fcntl
import os
import pwd
import socket
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gazerig_protocol.errors import AlreadyRunning, GazerigError

if TYPE_CHECKING:
    import zmq

ENVIRONMENT_VARIABLE = "GAZERIG_RUNTIME_DIR"
SYSTEM_FOLDER = Path("/run/gazerig")
_MAX_FOLDER_BYTES = 86  # A Unix socket's whole path must fit in 107.


@dataclass(frozen=True)
class Runtime:
    folder: Path

    def __post_init__(self) -> None:
        if len(os.fsencode(self.folder)) > _MAX_FOLDER_BYTES:
            raise GazerigError(
                f"The runtime folder {self.folder} has too long a path for Unix sockets. "
                f"Set {ENVIRONMENT_VARIABLE} to one of at most {_MAX_FOLDER_BYTES} bytes."
            )

    @classmethod
    def own(cls) -> "Runtime":
        """Where a daemon started by this user belongs."""
        named = os.environ.get(ENVIRONMENT_VARIABLE)
        return cls(Path(named).absolute() if named else _personal_folder())

    @classmethod
    def find(cls) -> "Runtime":
        """Where a client should look: the named folder, else the system service, else the user's daemon."""
        own, system = cls.own(), cls(SYSTEM_FOLDER)
        if os.environ.get(ENVIRONMENT_VARIABLE) or not SYSTEM_FOLDER.is_dir():
            return own
        return own if own.is_running("daemon") and not system.is_running("daemon") else system

    def prepare(self) -> None:
        """Create the folder if need be, and make sure that it is safe and open to this user."""
        personal = self.folder == _personal_folder()
        try:
            try:
                self.folder.mkdir(0o700, parents=True)
                self.folder.chmod(0o700 if personal else 0o2770)
            except FileExistsError:
                pass
            status = self.folder.stat()
        except OSError as error:
            raise GazerigError(
                f"Cannot use the runtime folder {self.folder}: {error.strerror}. "
                f"Join the rig's group, or set {ENVIRONMENT_VARIABLE} to a folder of your own."
            ) from None
        if status.st_mode & stat.S_IWOTH or (personal and status.st_uid != os.geteuid()):
            raise GazerigError(
                f"Other users can write to the runtime folder {self.folder} and could pose as the rig. "
                f"Set {ENVIRONMENT_VARIABLE} to a folder of its own."
            )
        if not stat.S_ISDIR(status.st_mode) or not os.access(self.folder, os.W_OK | os.X_OK):
            raise GazerigError(
                f"The runtime folder {self.folder} is closed to you. Join the group that owns it "
                "(`sudo usermod -aG GROUP $USER`) and log in again."
            )

    def share(self, file: Path | int, *, writable: bool = True) -> None:
        """Open a file to the rig's group, which is whatever group can write to the folder. Ignores umask."""
        status = self.folder.stat()
        mode = 0o600
        if status.st_mode & stat.S_IWGRP and (os.geteuid() == 0 or status.st_gid in _groups()):
            os.chown(file, -1, status.st_gid)
            mode = 0o660 if writable else 0o640
        os.chmod(file, mode)  # noqa: PTH101 (may be a descriptor)

    def admits(self, uid: int) -> bool:
        """Whether a user of this host could use the rig, by the same rule as `share`."""
        status = self.folder.stat()
        if uid in (0, os.geteuid(), status.st_uid):
            return True
        try:
            user = pwd.getpwuid(uid)
        except KeyError:
            return False
        groups = os.getgrouplist(user.pw_name, user.pw_gid)
        return bool(status.st_mode & stat.S_IWGRP) and status.st_gid in groups

    def address(self, name: str) -> str:
        return f"ipc://{self.folder / name}"

    def attach(self, client: "zmq.Socket[bytes]", names: set[str]) -> None:
        self.prepare()
        for name in names:
            client.connect(self.address(name))

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def __str__(self) -> str:
        return str(self.folder)

    def is_running(self, service: str) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            return probe.connect_ex(str(self.folder / f"{service}.pub")) == 0

    @contextmanager
    def claim(self, service: str) -> Iterator[None]:
        """Be the only `service` on this rig. The kernel ends the claim however the process ends."""
        self.prepare()
        path = self.folder / f"{service}.lock"
        while True:
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise AlreadyRunning(
                        f"Another {service} process is already running on this rig ({self.folder}). "
                        f"Stop it first, or give a second rig its own {ENVIRONMENT_VARIABLE}."
                    ) from None
                status = os.fstat(lock.fileno())
                if not status.st_nlink:  # Its last holder removed it between our open and our lock.
                    continue
                if status.st_uid == os.geteuid():
                    self.share(lock.fileno())
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def user_data_folder() -> Path:
    """Where a user's own recordings, calibrations and classifiers go."""
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "gazerig")


def _groups() -> set[int]:
    return {os.getegid(), *os.getgroups()}


def _personal_folder() -> Path:
    session = os.environ.get("XDG_RUNTIME_DIR")
    return Path(session, "gazerig") if session else Path(tempfile.gettempdir(), f"gazerig-{os.geteuid()}")
