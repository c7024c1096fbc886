"""Create folders and files that may show faces: never over old ones, and never open to other users.

The group gets what the enclosing folder grants it beyond what it grants everyone. So a lab's shared
folder (2770) stays shared, while /tmp (1777) and an ordinary folder (755) share nothing.
"""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from gazerig_dataset.errors import RecordingError


def refuse_taken(path: Path) -> None:
    """Only a new name or an empty folder will do."""
    try:
        taken = os.path.lexists(path) and (not path.is_dir() or any(path.iterdir()))
    except OSError as error:
        raise RecordingError(f"Cannot use {path}: {error.strerror}. Choose another folder.") from None
    if taken:
        raise RecordingError(f"{path} already exists, and gazerig never overwrites. Choose a new name.")


def create_folder(folder: Path) -> None:
    refuse_taken(folder)
    try:
        if folder.is_dir():
            with suppress(PermissionError):  # Someone else's folder: our files are closed all the same.
                _restrict(folder, folder, 0o700)
            return
        if not folder.parent.exists():
            create_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        _restrict(folder, folder.parent, 0o700)
        sync_folder(folder.parent)
    except OSError as error:
        raise RecordingError(f"Cannot create {folder}: {error.strerror}. Choose another folder.") from None


def create_file(path: Path) -> int:
    """A descriptor for writing a file that did not exist."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    close_to_others(path, path.parent)
    return descriptor


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the name only once it is whole and durable."""
    if not path.parent.exists():
        create_folder(path.parent)
    draft = path.with_name(f".{secrets.token_hex(4)}.partial")
    try:
        with os.fdopen(create_file(draft), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def close_to_others(file: Path, enclosing: Path) -> None:
    _restrict(file, enclosing, 0o600)


def sync_folder(folder: Path) -> None:
    """Make the names in a folder survive a power cut."""
    with suppress(PermissionError):  # A drop box can be written but not opened.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _restrict(path: Path, enclosing: Path, owner_mode: int) -> None:
    status = enclosing.stat()
    group, everyone = status.st_mode >> 3 & 7, status.st_mode & 7
    mode = owner_mode
    with suppress(PermissionError):  # We are not in the group, so it gets nothing.
        if group & ~everyone:
            os.chown(path, -1, status.st_gid)
            mode |= group << 3 & owner_mode >> 3 | (stat.S_ISGID if path.is_dir() else 0)
    with suppress(PermissionError):  # exFAT and some network shares have no modes.
        path.chmod(mode)
