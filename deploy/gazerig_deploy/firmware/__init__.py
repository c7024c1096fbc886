"""Build the trigger box's firmware and put it on an Arduino Uno or Nano."""

import subprocess
import tempfile
from pathlib import Path

from gazerig_protocol.errors import GazerigError

SOURCE = Path(__file__).with_name("box.c")
_BOOTLOADER_BAUDS = (115200, 57600)  # The second is that of older Nanos.
_TIMEOUT_S = 60


def build(folder: Path) -> Path:
    elf = folder / "box.elf"
    flags = ("-mmcu=atmega328p", "-DF_CPU=16000000UL", "-std=gnu11", "-O2", "-Wall", "-Wextra")
    if failure := _run("avr-gcc", *flags, str(SOURCE), "-o", str(elf)):
        raise GazerigError(f"The firmware did not build. Check that avr-libc is installed.\n{failure}")
    return elf


def flash(port: Path) -> None:
    if not port.is_char_device():
        raise GazerigError(f"{port} is not a serial port. Plug the box in, and look in /dev/serial/by-id.")
    with tempfile.TemporaryDirectory() as folder:
        image = Path(folder, "box.hex")
        failure = _run("avr-objcopy", "-O", "ihex", "-R", ".eeprom", str(build(Path(folder))), str(image))
        for baud in _BOOTLOADER_BAUDS if failure is None else ():
            target = ("-c", "arduino", "-p", "m328p", "-P", str(port.resolve()), "-b", str(baud))
            if (failure := _run("avrdude", *target, "-D", "-U", f"flash:w:{image}:i")) is None:
                return
    raise GazerigError(
        f"Could not flash {port}. Stop gazerigd, and check that the board is an Uno or a Nano.\n{failure}"
    )


def _run(*command: str) -> str | None:
    """What the tool printed, if it failed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT_S, check=False)
    except FileNotFoundError:
        raise GazerigError(f"{command[0]} is missing: sudo apt install gcc-avr avr-libc avrdude") from None
    except subprocess.TimeoutExpired:
        return f"{command[0]} got no answer."
    return done.stderr.strip() if done.returncode else None
