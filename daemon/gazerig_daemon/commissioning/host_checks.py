"""What can be checked about the host without taking any device from a running daemon."""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gazerig_daemon import host, light_budget
from gazerig_daemon import settings as rules
from gazerig_daemon.camera import rings
from gazerig_daemon.commissioning.finding import Finding
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.rig import Rig
from gazerig_protocol.ring import FOLDER

_XSENS_VENDOR = "2639"
_SUPER_SPEED_MBIT_S = 5000
_CONTROLLER_B_S = 384e6
_JOIN = "Run `sudo gazerigd install`, add yourself with `sudo usermod -aG gazerig $USER`, and log in again."


def check_host(
    rig: Rig, daemon_running: bool, sys: Path = host.SYS, dev: Path = Path("/dev")
) -> Iterator[Finding]:
    yield _settings(rig)
    yield _shared_memory(rig, daemon_running)
    if cameras := host.usb_devices(host.FLIR_VENDOR, sys):
        shortfall = host.usbfs_shortfall(rig, sys)
        yield Finding("usbfs memory", "too little" if shortfall else "enough", shortfall)
        yield from (_camera_port(camera, dev) for camera in cameras)
        yield from _controllers(rig, cameras)
    for imu in host.usb_devices(_XSENS_VENDOR, sys):
        if not any(imu.glob("*/tty*")):
            yield Finding(
                f"IMU on USB {imu.name}", "has no serial port", "Load its driver: sudo modprobe xsens_mt"
            )
    ports = {"trigger_box": rig.trigger_box, "imu": rig.imu, "platform_imu": rig.platform_imu}
    yield from (_serial_port(key, Path(device.port), sys) for key, device in ports.items() if device)


def _settings(rig: Rig) -> Finding:
    if rig.leds and not rig.led_safety:
        return Finding("LED safety", "no ratings", light_budget.NOT_RATED)
    objection = rules.objection(rig, rules.initial(rig))
    return Finding(
        "LED safety", "not allowed" if objection else "within the budget, by calculation", objection
    )


def _shared_memory(rig: Rig, daemon_running: bool) -> Finding:
    seen = f"{shutil.disk_usage(FOLDER).free >> 20} MiB free in {FOLDER}"
    try:
        if not daemon_running:
            rings.require_room(rig, rig.acquisition.rate_hz)
    except GazerigError as error:
        return Finding("shared memory", seen, str(error))
    return Finding("shared memory", seen)


def _camera_port(device: Path, dev: Path) -> Finding:
    subject, speed = f"camera on USB {device.name}", float((device / "speed").read_text())
    bus, number = (int((device / name).read_text()) for name in ("busnum", "devnum"))
    if speed < _SUPER_SPEED_MBIT_S:
        return Finding(
            subject, f"runs at {speed:g} Mbit/s", "Use a USB 3 port and cable, with no hub between."
        )
    if not os.access(dev / f"bus/usb/{bus:03}/{number:03}", os.R_OK | os.W_OK):
        return Finding(subject, "is closed to this user", _JOIN)
    return Finding(subject, f"runs at {speed:g} Mbit/s")


def _controllers(rig: Rig, cameras: list[Path]) -> Iterator[Finding]:
    by_controller = defaultdict(list)
    for camera in cameras:
        root_hub = next(parent for parent in camera.parents if parent.name.startswith("usb"))
        by_controller[root_hub.parent.name].append(camera)
    each_b_s = rig.acquisition.rate_hz * max(math.prod(camera.size_px) for camera in rig.cameras)
    for controller, shared in by_controller.items():
        need_b_s = each_b_s * len(shared)
        top_hz = rig.acquisition.rate_hz * _CONTROLLER_B_S // need_b_s
        fix = (
            f"One controller carries about {_CONTROLLER_B_S / 1e6:.0f} MB/s, whatever its number of ports. "
            f"Give each camera its own, or lower the rate to {top_hz:g} Hz."
        )
        seen = f"must carry {need_b_s / 1e6:.0f} MB/s for {', '.join(camera.name for camera in shared)}"
        yield Finding(f"USB controller {controller}", seen, fix if need_b_s > _CONTROLLER_B_S else None)


def _serial_port(key: str, port: Path, sys: Path) -> Finding:
    subject = f"{key} port"
    if not port.exists():
        return Finding(
            subject, f"{port} does not exist", f"Plug it in, or set {key}.port to its /dev/serial/by-id name."
        )
    if not os.access(port, os.R_OK | os.W_OK):
        return Finding(subject, f"{port} is closed to this user", _JOIN)
    timer = sys / "bus/usb-serial/devices" / port.resolve().name / "latency_timer"
    if timer.exists() and (latency_ms := int(timer.read_text())) > 1:
        fix = f"`sudo gazerigd install` sets it at every plugging; for now: echo 1 | sudo tee {timer}"
        return Finding(subject, f"{port} holds data for {latency_ms} ms", fix)
    return Finding(subject, str(port))
