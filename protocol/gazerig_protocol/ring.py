"""The shared-memory ring that holds one camera's frames.

A slot's stamp is 0 while it is being filled, and afterwards a number that no other frame in the ring
ever had. A reader uses the pixels first and checks the stamp second: if the stamp still matches, the
writer has not touched the slot. This relies on x86-64 keeping stores, and loads, in order.
"""

import mmap
import os
import secrets
import shutil
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gazerig_protocol.errors import FrameGone, GazerigError
from gazerig_protocol.messages.acquisition import Bundle, Frame
from gazerig_protocol.runtime import Runtime

FOLDER = Path("/dev/shm")
MAGIC = b"gazerig1"
HEADER = struct.Struct("<8s5Q")  # magic, slots, height, width, offset of slot 0, bytes between slots
STAMPS_OFFSET = 64

Image = NDArray[np.uint8]


def _whole_pages(size: int) -> int:
    """Slots begin on pages, so that a recorder can hand them to the disk directly."""
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def new_name(camera: str) -> str:
    """It names its maker, so that the rings of a process that was killed can be told and removed."""
    return f"gazerig-{os.getpid()}-{secrets.token_hex(4)}-{camera}"


def create_ring(runtime: Runtime, name: str, slots: int, height: int, width: int) -> None:
    """Allocate every page now: a sparse file would kill its writer with SIGBUS when memory ran out."""
    first, stride = _whole_pages(STAMPS_OFFSET + 8 * slots), _whole_pages(height * width)
    size = first + slots * stride
    require_space(size)
    # The file gets its name only when it is whole, so a crash here leaves nothing.
    with os.fdopen(os.open(FOLDER, os.O_RDWR | os.O_TMPFILE, 0o600), "wb", buffering=0) as file:
        os.posix_fallocate(file.fileno(), 0, size)
        file.write(HEADER.pack(MAGIC, slots, height, width, first, stride))
        runtime.share(file.fileno(), writable=False)
        # Naming any descriptor makes Python use linkat, which can follow the link in /proc.
        os.link(f"/proc/self/fd/{file.fileno()}", FOLDER / name, src_dir_fd=file.fileno())


def require_space(size_bytes: int) -> None:
    free_bytes = shutil.disk_usage(FOLDER).free
    if size_bytes > free_bytes:
        raise GazerigError(
            f"The frame rings need {size_bytes >> 20} MiB of shared memory, and {FOLDER} has "
            f"{free_bytes >> 20} MiB left. Lower acquisition.ring_s in the rig file, or enlarge it: "
            f"sudo mount -o remount,size={(size_bytes >> 30) + 2}G {FOLDER}"
        )


class Ring:
    """One mapped ring. The mapping lasts as long as this object or any view of it."""

    def __init__(self, name: str, *, writable: bool = False) -> None:
        self.name = name
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        with (FOLDER / Path(name).name).open("r+b" if writable else "rb") as file:
            # Mapping every page at once costs far less than faulting them in frame by frame.
            memory = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, protection)
        magic, slots, height, width, first, stride = HEADER.unpack_from(memory)
        if magic != MAGIC:
            raise GazerigError(f"{FOLDER / name} is not a frame ring of this release. Restart the daemon.")
        self.stamps = memoryview(memory)[STAMPS_OFFSET : STAMPS_OFFSET + 8 * slots].cast("Q")
        pixels: Image = np.ndarray((slots, height, width), np.uint8, memory, first, (stride, width, 1))
        self.slots: list[Image] = list(pixels)
        self._newest = max(self.stamps)  # A writer that restarts must not repeat a stamp.

    def write(self, pixels: Image, copy: Callable[[Image, Image], None] = np.copyto) -> tuple[int, int]:
        """Copy a frame over the oldest one. Returns its slot and stamp."""
        self._newest = stamp = self._newest + 1
        slot = stamp % len(self.slots)
        self.stamps[slot] = 0
        copy(self.slots[slot], pixels)
        self.stamps[slot] = stamp
        return slot, stamp


class FrameReader:
    """Reads the frames that bundles point to, following the daemon from ring to ring."""

    def __init__(self) -> None:
        self._rings: dict[str, Ring] = {}

    def borrow(self, frame: Frame) -> Image:
        """A read-only view, with no copy. Trust what you read from it only if `intact` holds afterwards."""
        ring = self._rings.get(frame.ring) or self._open(frame.ring)
        if ring.stamps[frame.slot] != frame.stamp:
            raise _overwritten()
        return ring.slots[frame.slot]

    def intact(self, frame: Frame) -> bool:
        ring = self._rings.get(frame.ring)
        return ring is not None and ring.stamps[frame.slot] == frame.stamp

    def copy(self, frame: Frame) -> Image:
        """An array that the caller owns, and that is never torn."""
        pixels = self.borrow(frame).copy()
        if not self.intact(frame):
            raise _overwritten()
        return pixels

    def copy_of(self, bundle: Bundle, camera: str) -> Image:
        return self.copy(bundle.frames[camera])

    def _open(self, name: str) -> Ring:
        try:
            ring = Ring(name)
        except FileNotFoundError:
            raise FrameGone("The frame's ring is gone: the daemon stopped. Use a newer bundle.") from None
        except PermissionError:
            raise GazerigError(f"{FOLDER / name} is closed to you. Join the rig's group.") from None
        # A ring that the daemon has replaced would pin its memory for as long as we kept it.
        self._rings = {old: kept for old, kept in self._rings.items() if (FOLDER / old).exists()}
        self._rings[name] = ring
        return ring


def _overwritten() -> FrameGone:
    return FrameGone(
        "The frame was overwritten before it was read. Read frames sooner, take only the newest "
        "bundles, or raise acquisition.ring_s in the rig file."
    )
