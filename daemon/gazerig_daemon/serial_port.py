"""A serial port that is ours alone and never blocks."""

import errno
import os
import termios
from contextlib import suppress

import serial

from gazerig_daemon.errors import DeviceError, Misconfigured

_ADVICE = {
    errno.ENOENT: "does not exist. Plug the device in, and check its port in the rig file",
    errno.EACCES: "is closed to this user. Run `gazerigd doctor` for the fix",
    errno.EAGAIN: "is in use by another program, perhaps a second gazerigd. Stop that first",
    errno.EBUSY: "is in use by another program, perhaps ModemManager. Run `gazerigd doctor`",
}


class SerialPort:
    def __init__(self, path: str, baud: int) -> None:
        self.path = path
        try:
            self._port = serial.Serial(path, baud, timeout=0, exclusive=True)
        except (serial.SerialException, termios.error, OSError) as error:
            code = getattr(error, "errno", None) or 0
            advice = _ADVICE.get(code, f"cannot be opened: {error}")
            raise (Misconfigured if code == errno.EAGAIN else DeviceError)(f"{path} {advice}") from None
        self._fd = self._port.fileno()
        # FTDI converters hold data for 16 ms unless asked not to. Other ports have no such timer.
        with suppress(ValueError):
            self._port.set_low_latency_mode(True)
        # With pyserial's VMIN of 0, an idle port and an unplugged one would both read as empty.
        self._read_at_least_one_byte()

    def fileno(self) -> int:
        return self._fd

    def set_baud(self, baud: int) -> None:
        try:
            self._port.baudrate = baud
            self._read_at_least_one_byte()
        except (serial.SerialException, termios.error) as error:
            raise self._gone() from error

    def read(self) -> bytes:
        """Whatever has arrived."""
        try:
            if chunk := os.read(self._fd, 4096):
                return chunk
        except BlockingIOError:
            return b""
        except OSError:
            pass
        raise self._gone()

    def write(self, data: bytes) -> None:
        """A device that does not drain its input loses the bytes, as it would on a wire."""
        try:
            os.write(self._fd, data)
        except BlockingIOError:
            pass
        except OSError:
            raise self._gone() from None

    def close(self) -> None:
        with suppress(termios.error, OSError):
            self._port.reset_output_buffer()  # Or closing waits 30 s for a hung device to take it.
        self._port.close()

    def _read_at_least_one_byte(self) -> None:
        attributes = termios.tcgetattr(self._fd)
        attributes[6][termios.VMIN] = 1
        termios.tcsetattr(self._fd, termios.TCSANOW, attributes)

    def _gone(self) -> DeviceError:
        return DeviceError(f"{self.path} was unplugged. Check its cable")
