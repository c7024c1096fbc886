"""A USB serial port, played by a pseudo-terminal with a stable name."""

import os
import random
import termios
import tty
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gazerig_protocol.runtime import Runtime
from gazerig_sim.agenda import RealTimeAgenda

_USB_DELAY_NS = (50_000, 400_000)
_BURST_NS = 16_000_000
_LOOK_EVERY_S = 0.02


class SerialLine:
    """Bytes take their time on the wire, and turn to noise when the two ends differ in baud rate."""

    def __init__(self, agenda: RealTimeAgenda, rng: random.Random, runtime: Runtime, name: str) -> None:
        self.path: Path = runtime.folder / name
        self.baud: Callable[[], int] = lambda: 115200
        self.on_bytes: Callable[[bytes], None] = lambda chunk: None
        self.on_open: Callable[[], None] = lambda: None
        self.mute_until_ns = 0  #: Nothing passes either way until then.
        self.noisy_until_ns = 0
        self.bursty_until_ns = 0  #: Until then it holds data back, like an FTDI chip at its default.
        self._agenda = agenda
        self._rng = rng
        self._runtime = runtime
        self._master: int | None = None
        self._open = False
        self._outward_ns = self._inward_ns = 0
        self._look()

    def plug(self) -> None:
        if self._master is None:
            self._master, slave = os.openpty()
            tty.setraw(slave)
            os.set_blocking(self._master, False)
            self._runtime.share(slave)
            self.path.unlink(missing_ok=True)
            self.path.symlink_to(os.ttyname(slave))
            os.close(slave)

    def unplug(self) -> None:
        if self._master is not None:
            self._hung_up()
            self.path.unlink(missing_ok=True)
            os.close(self._master)
            self._master = None

    def send(self, data: bytes) -> None:
        if self._open and (garbled := self._carry(data)):
            self._outward_ns = self._arrival_ns(data, self._outward_ns)
            held_ns = (
                -self._outward_ns % _BURST_NS
                if self._outward_ns // _BURST_NS < self.bursty_until_ns // _BURST_NS
                else 0
            )
            self._agenda.at(self._outward_ns + held_ns, lambda: self._write(garbled))

    def _write(self, data: bytes) -> None:
        if self._open and self._master is not None:
            with suppress(OSError):  # A full buffer loses bytes, like a real port's.
                os.write(self._master, data)

    def _read(self) -> None:
        if self._master is None:
            return
        try:
            data = os.read(self._master, 4096)
        except BlockingIOError:
            data = b""
        except OSError:  # Nobody has the other end open.
            self._hung_up()
            return
        if not self._open:
            self._open, self._agenda.readers[self._master] = True, self._read
            self.on_open()
        if data and (garbled := self._carry(data)):
            self._inward_ns = self._arrival_ns(data, self._inward_ns)
            self._agenda.at(self._inward_ns, lambda: self.on_bytes(garbled))

    def _look(self) -> None:
        """A pseudo-terminal does not announce that it has been opened."""
        if not self._open:
            self._read()
        self._agenda.after(_LOOK_EVERY_S, self._look)

    def _hung_up(self) -> None:
        self._open = False
        if self._master is not None:
            self._agenda.readers.pop(self._master, None)

    def _arrival_ns(self, data: bytes, previous_ns: int) -> int:
        start_ns = max(self._agenda.now_ns + self._rng.randint(*_USB_DELAY_NS), previous_ns)
        return start_ns + len(data) * 10_000_000_000 // self.baud()

    def _carry(self, data: bytes) -> bytes:
        now_ns, rng = self._agenda.now_ns, self._rng
        if now_ns < self.mute_until_ns or self._master is None:
            return b""
        if termios.tcgetattr(self._master)[4] != getattr(termios, f"B{self.baud()}"):
            return rng.randbytes(len(data))
        if now_ns < self.noisy_until_ns and rng.random() < 0.3:
            cut = rng.randrange(len(data))
            return data[:cut] + rng.randbytes(rng.randrange(1, 20)) + data[cut + 1 :]
        return data
