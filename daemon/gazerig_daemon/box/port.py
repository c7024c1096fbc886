"""Open the box's port and wait until its firmware answers."""

import threading
import time
from contextlib import suppress

from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_daemon.serial_port import SerialPort
from gazerig_protocol.wire import box

_BOOT_S = 4.0  # Opening the port resets an Uno, whose bootloader then waits a second or two.
_HELLO_EVERY_S = 0.1


class BoxPort(SerialPort):
    """A box that is stopped and dark. It is left so when the port closes."""

    def __init__(self, path: str, stop: threading.Event) -> None:
        super().__init__(path, box.BAUD)
        try:
            self._greet(stop)
        except DeviceError:
            super().close()
            raise

    def close(self) -> None:
        with suppress(DeviceError):
            self.write(box.pack(box.Hello(0)))
            time.sleep(0.02)
        super().close()

    def _greet(self, stop: threading.Event) -> None:
        parser, deadline_s = box.Parser(), time.monotonic() + _BOOT_S
        while time.monotonic() < deadline_s:
            self.write(box.pack(box.Hello(0)))
            if stop.wait(_HELLO_EVERY_S):
                break
            for packet in parser.feed(self.read()):
                if isinstance(packet, box.Identity) and packet.version != box.VERSION:
                    raise Misconfigured(
                        f"its firmware is version {packet.version}, not {box.VERSION}. Run `gazerigd flash`"
                    )
                if isinstance(packet, box.Identity) and not packet.booted:
                    return
        raise DeviceError(
            f"nothing on {self.path} answers as the box. Check the port, or run `gazerigd flash`"
        )
