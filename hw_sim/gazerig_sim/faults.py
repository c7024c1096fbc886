"""What can be made to go wrong in the room, by name."""

from collections.abc import Callable
from functools import partial

from gazerig_protocol.errors import Refused
from gazerig_protocol.wire.box import Line
from gazerig_sim.devices.camera import MISHAPS
from gazerig_sim.room import Room
from gazerig_sim.standins import camera_link as link
from gazerig_sim.usb import UsbCamera

Faults = dict[str, Callable[[], object]]

_CAMERA_BOOT_S = 1.0
_USB_RETURNS_S = 1.0  # On its own USB cable, an IMU takes its port away while it resets.


def inject(room: Room, fault: str, device: str, seconds: float) -> None:
    devices = {f"camera:{name}": _of_camera(room, camera, seconds) for name, camera in room.cameras.items()}
    devices |= {name: _of_imu(room, name, seconds) for name in room.imus} | {"box": _of_box(room, seconds)}
    if device not in devices:
        raise Refused(f"The simulated rig has no {device[:40]!r}. Name one of: {', '.join(devices)}.")
    if fault not in devices[device]:
        raise Refused(f"{device} has no fault {fault[:40]!r}. Name one of: {', '.join(devices[device])}.")
    devices[device][fault]()


def _for(room: Room, seconds: float, begin: Callable[[], object], end: Callable[[], None]) -> None:
    begin()
    room.agenda.after(seconds, end)


def _setting(room: Room, seconds: float, owner: object, name: str, value: object) -> Callable[[], None]:
    """A fault that is one attribute, put back afterwards."""
    usual = getattr(owner, name)
    return partial(
        _for, room, seconds, partial(setattr, owner, name, value), partial(setattr, owner, name, usual)
    )


def _of_camera(room: Room, device: UsbCamera, seconds: float) -> Faults:
    def announce(order: int) -> None:
        if device.stream:
            device.stream.announce(order)

    def plug() -> None:
        device.plug(room.agenda.now_ns)

    return {
        "unplug": partial(_for, room, seconds, device.unplug, plug),
        "reboot": partial(_for, room, _CAMERA_BOOT_S, device.unplug, plug),
        "hang": partial(setattr, device, "silent_until_ns", room.agenda.now_ns + round(seconds * 1e9)),
        "usbfs_full": _setting(room, seconds, device, "usbfs_full", True),
        "usb2": _setting(
            room, seconds, device.camera.nodes.transport["DeviceCurrentSpeed"], "value", "HighSpeed"
        ),
        "newer_names": device.camera.nodes.use_newer_names,
        "sdk_abort": partial(announce, link.ABORT),
        "sdk_hang": partial(announce, link.HANG),
        **{mishap: partial(device.camera.mishaps.update, [mishap]) for mishap in MISHAPS},
    }


def _of_serial(
    room: Room, name: str, seconds: float, off: Callable[[], None], on: Callable[[], None]
) -> Faults:
    line, until_ns = room.lines[name], room.agenda.now_ns + round(seconds * 1e9)

    def unplug() -> None:
        _for(room, seconds, line.unplug, line.plug)
        _for(room, seconds, off, on)

    return {
        "unplug": unplug,
        "hang": partial(setattr, line, "mute_until_ns", until_ns),
        "garbage": partial(setattr, line, "noisy_until_ns", until_ns),
        "bursts": partial(setattr, line, "bursty_until_ns", until_ns),
    }


def _of_box(room: Room, seconds: float) -> Faults:
    def pulse_input(line: Line) -> None:
        _for(room, seconds, partial(room.box.set_input, line, True), partial(room.box.set_input, line, False))

    return {
        **_of_serial(room, "box", seconds, room.box.power_off, room.box.power_on),
        "reboot": room.reset_box,
        "button": partial(pulse_input, Line.BUTTON),
        "photodiode": partial(pulse_input, Line.PHOTODIODE),
    }


def _of_imu(room: Room, name: str, seconds: float) -> Faults:
    imu, line, cut = room.imus[name], room.lines[name], room.cut_sync_wires

    def factory_reset() -> None:
        imu.stored = type(imu.stored)()
        imu.power_on()

    def stubborn() -> None:
        imu.power_on()
        imu.stubborn = True

    return {
        **_of_serial(room, name, seconds, imu.power_off, imu.power_on),
        "reboot": imu.power_on,
        "factory_reset": factory_reset,
        "stubborn": stubborn,
        "split": _setting(room, seconds, imu, "splitting", True),
        "babble": _setting(room, seconds, imu, "babbling", True),
        "direct_usb": _setting(
            room, seconds, imu, "on_reset", partial(_for, room, _USB_RETURNS_S, line.unplug, line.plug)
        ),
        "cut_sync": partial(_for, room, seconds, partial(cut.add, name), partial(cut.discard, name)),
    }
