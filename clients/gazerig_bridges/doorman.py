"""Keep protocols that have no keys to the people who may use the rig.

ZeroMQ and liblsl accept connections in threads of their own, so we look through this process's descriptors.
"""

import logging
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import suppress

from gazerig_protocol.loopback import owner
from gazerig_protocol.runtime import Runtime

log = logging.getLogger(__name__)


class Doorman:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._admitted: set[int] = set()  # By inode, with the sockets that are no connection.
        self._refused_users: set[int] = set()

    def turn_away_strangers(self) -> bool:
        """Cut their connections. Returns whether any is still open, and so may yet be read from."""
        descriptors, strangers = own_sockets(), set()
        new = {inode: descriptors[inode] for inode in descriptors.keys() - self._admitted}
        for inode, link in internet_sockets(new):
            if not self._welcome(link):
                strangers.add(inode)
                with suppress(OSError):
                    link.shutdown(socket.SHUT_RDWR)
        self._admitted = descriptors.keys() - strangers
        return bool(strangers)

    def _welcome(self, link: socket.socket) -> bool:
        if link.type != socket.SOCK_STREAM or link.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return True
        try:
            user = owner(link.getpeername(), link.getsockname())
        except OSError:  # It has ended, with perhaps something left to read.
            return False
        if user is None or self._runtime.admits(user):
            return user is not None
        if user not in self._refused_users:
            self._refused_users.add(user)
            log.warning("Turned away user %d, who is not in the group of %s.", user, self._runtime)
        return False


def own_sockets() -> dict[int, int]:
    """This process's descriptors of sockets, by inode."""
    descriptors = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):
            if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                descriptors[status.st_ino] = descriptor
    return descriptors


def internet_sockets(descriptors: dict[int, int]) -> Iterator[tuple[int, socket.socket]]:
    """Each with its inode. They are copies, since another thread may close a descriptor and use it anew."""
    for inode, descriptor in descriptors.items():
        try:
            copy = os.dup(descriptor)
        except OSError:
            continue
        if os.fstat(copy).st_ino != inode:
            os.close(copy)
            continue
        with socket.socket(fileno=copy) as link:
            if link.family in (socket.AF_INET, socket.AF_INET6):
                yield inode, link
