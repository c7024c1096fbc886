"""Loopback is open to every user of the host, so its servers ask the kernel who holds each connection."""

import socket
import sys
from pathlib import Path

LOOPBACK = "127.0.0.1"

Address = tuple[str, int]


def owner(client: Address, server: Address) -> int | None:
    """The user who holds the client's end of a TCP connection on this host (proc_net_tcp(5))."""
    for table, prefix in (("tcp", b""), ("tcp6", bytes(10) + b"\xff\xff")):
        ends = [f"{_words(prefix + socket.inet_aton(host))}:{port:04X}" for host, port in (client, server)]
        path = Path("/proc/net", table)
        for row in map(str.split, path.read_text().splitlines() if path.exists() else ()):
            # An end that was closed has no inode, and reads as root's.
            if row[1:3] == ends and row[9] != "0":
                return int(row[7])
    return None


def _words(address: bytes) -> str:
    return "".join(
        f"{int.from_bytes(address[i : i + 4], sys.byteorder):08X}" for i in range(0, len(address), 4)
    )
