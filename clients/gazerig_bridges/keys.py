"""Who may use the network bridge. The folder holds the rig's key pair, and each client's public key."""

import os
import re
from pathlib import Path

import msgspec
import zmq

from gazerig_protocol.errors import GazerigError
from gazerig_protocol.remote import Ticket


class Keys:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._clients = folder / "clients"
        self._let_in: set[bytes] = set()

    def rig_secret(self) -> bytes:
        path = self.folder / "rig.secret"
        if not path.exists():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            _write_privately(path, zmq.curve_keypair()[1])
        return path.read_bytes()

    def issue(self, name: str, host: str, port: int, key_file: Path) -> None:
        """Admit a new client. Its secret goes into `key_file` and nowhere else."""
        public, secret = zmq.curve_keypair()
        rig_public, admitted = zmq.curve_public(self.rig_secret()), self._path(name)
        if admitted.exists():
            raise GazerigError(
                f"A client named {name} has a key. Choose another name, or --withdraw it first."
            )
        ticket = Ticket(1, host, port, rig_public.decode(), public.decode(), secret.decode())
        _write_privately(key_file, msgspec.json.format(msgspec.json.encode(ticket)))
        self._clients.mkdir(0o700, exist_ok=True)
        _write_privately(admitted, public)

    def withdraw(self, name: str) -> None:
        if name not in self.admitted():
            raise GazerigError(
                f"No client is named {name}. Those with keys: {', '.join(self.admitted()) or 'none'}."
            )
        self._path(name).unlink()

    def admitted(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in sorted(self._clients.glob("*.public"))}

    def callback(self, domain: str, key: bytes) -> bool:
        """ZeroMQ's authenticator asks this of each new connection."""
        if known := key in self.admitted().values():
            self._let_in.add(key)
        return known

    def any_withdrawn_since_let_in(self) -> bool:
        withdrawn = self._let_in - set(self.admitted().values())
        self._let_in -= withdrawn
        return bool(withdrawn)

    def _path(self, name: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]{0,63}", name):
            raise GazerigError("Name the client with up to 64 letters, digits, dots, _ or -.")
        return self._clients / f"{name}.public"


def _write_privately(path: Path, content: bytes) -> None:
    try:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(content)
    except OSError as error:
        raise GazerigError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
