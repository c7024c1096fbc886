"""The firmware behind a pseudo-terminal, for the programs that will meet it on a real one."""

import os
import shutil
import subprocess
import threading
import time
import tty
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import pytest

import gazerig
from gazerig_deploy import firmware
from gazerig_protocol.messages.acquisition import Bundle
from support.rigs import eventually, tiny_live_rig


@contextmanager
def serial_port(serve):
    master, slave = os.openpty()
    tty.setraw(slave)
    os.set_blocking(master, False)
    stop = threading.Event()

    def read():
        with suppress(BlockingIOError):
            return os.read(master, 4096)
        return b""

    thread = threading.Thread(target=serve, args=(read, lambda data: os.write(master, data), stop))
    thread.start()
    try:
        yield os.ttyname(slave)
    finally:
        stop.set()
        thread.join()
        os.close(master), os.close(slave)


def test_the_real_daemon_runs_the_real_firmware(chip):
    heard_ms = []

    def in_real_time(read, write, stop):
        start_s = time.monotonic()
        while not stop.wait(0.001):
            data = read()
            chip.run(round(1000 * (time.monotonic() - start_s) + 1 - chip.now_ms, 3))
            if data:
                chip.write(data)
                heard_ms.append(chip.now_ms)
            write(chip.unread)
            chip.unread = b""

    def with_the_firmware(rig):
        rig["trigger_box"]["port"], rig["acquisition"]["rate_hz"], rig["imu"] = port, 100, None

    with serial_port(in_real_time) as port, tiny_live_rig(daemon=False) as sim, gazerig.connect() as rig:
        # The simulated cameras are not wired to this box, so the daemon starts without their frames.
        daemon = sim.launch("gazerigd", "--config", sim.edited_rig_file(with_the_firmware))
        bundles = rig.messages(Bundle)
        next(bundles)
        rig.set_leds([1], [6])
        assert {bundle.leds for bundle in islice(rig.messages(Bundle), 30)} >= {(1,), (6,)}
        rig.fire(width_us=3000)
        assert eventually(lambda: chip.highs("stimulus"))[0][1] == pytest.approx(3, rel=0.05)
        daemon.kill()
        eventually(lambda: chip.now_ms > heard_ms[-1] + 600)
        for path in Path("/dev/shm").glob(f"gazerig-{daemon.pid}-*"):
            path.unlink()
    start_ms, width_ms = chip.highs("led1")[-1]
    assert width_ms == pytest.approx(2, rel=0.05) and start_ms + width_ms < heard_ms[-1] + 250


@pytest.mark.skipif(not shutil.which("avrdude"), reason="needs avrdude")
def test_flash_puts_the_whole_image_through_an_arduino_bootloader(built, tmp_path):
    memory = bytearray(b"\xff" * 32768)

    def bootloader(read, write, stop):
        """The part of STK500 version 1 that Optiboot speaks."""
        data, address = b"", 0
        argument_bytes = {0x41: 1, 0x42: 20, 0x45: 5, 0x55: 2, 0x56: 4, 0x64: 3, 0x74: 3}
        while not stop.wait(0.0005):
            data += read()
            size = int.from_bytes(data[1:3], "big")
            end = 2 + argument_bytes.get(data[0], 0) + size * (data[0] == 0x64) if data else 1
            if len(data) >= end:
                command, data = data[:end], data[end:]
                if command[0] == 0x55:
                    address = 2 * int.from_bytes(command[1:3], "little")
                if command[0] == 0x64:
                    memory[address : address + size] = command[4:-1]
                replies = {
                    0x41: b"\3",
                    0x56: b"\0",
                    0x74: memory[address : address + size],
                    0x75: b"\x1e\x95\x0f",
                }
                write(b"\x14" + replies.get(command[0], b"") + b"\x10")

    with serial_port(bootloader) as port:
        firmware.flash(Path(port))
    subprocess.run(["avr-objcopy", "-O", "binary", built[1], tmp_path / "image"], check=True)
    assert memory.startswith((tmp_path / "image").read_bytes())
