"""The process that holds `xsensdeviceapi`. This module makes every call to that SDK."""

import os
import select
import time
from collections import deque
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from gazerig_daemon.child import Channel, Note, import_sdk, serve
from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_protocol.wire.mtdata import Reading

SDK_SOURCE = "Xsens's MT Software Suite, or set the IMU's driver to xbus"

_BAUD_NAMES = {115200: "XBR_115k2", 230400: "XBR_230k4", 460800: "XBR_460k8", 921600: "XBR_921k6"}
_QUEUE_S = 5  # What overflows shows as a gap in the packet counter.
_FORWARD_EVERY_S = 0.005
_NOTE_READINGS = 100
_REBOOT_S = 3.0


class Open(Note, frozen=True):
    sdk: str
    port: str
    baud: int
    rate_hz: int
    filter_profile: int
    sync_wired: bool


class Measuring(Note, frozen=True):
    description: str


class Received(Note, frozen=True):
    batches: list[tuple[list[Reading], int]]


def _static(xda: ModuleType, owner: str, name: str) -> Any:
    """Releases differ in whether `Owner.name` or `Owner_name` exists."""
    return getattr(xda, f"{owner}_{name}", None) or getattr(getattr(xda, owner), name)


def _connect(xda: ModuleType, control: Any, order: Open) -> Any:
    """The device, in its configuration state, at the baud rate that was asked for."""
    path, baud = os.path.realpath(order.port), getattr(xda, _BAUD_NAMES[order.baud])
    scan = _static(xda, "XsScanner", "scanPort")
    for _ in range(2):
        port = scan(path, baud)
        if port.empty():
            port = scan(path, xda.XBR_Invalid)  # Tries every rate.
        if port.empty() or not control.openPort(port.portName(), port.baudrate()):
            break
        device = control.device(port.deviceId())
        if not device.gotoConfig():
            break
        if port.baudrate() == baud or not device.setSerialBaudRate(baud):
            return device
        control.closePort(port.portName())
        time.sleep(_REBOOT_S)
    raise DeviceError(f"nothing on {order.port} answers as an MTi. Check the port, or power-cycle it")


def _configure(xda: ModuleType, device: Any, order: Open) -> None:
    """Settings go straight to flash memory, so each is read first and written only if it differs."""
    if device.stringOutputType():
        device.setStringOutputMode(0, 0, 0)
    timed = dict.fromkeys((xda.XDI_Quaternion, xda.XDI_Acceleration, xda.XDI_RateOfTurn), order.rate_hz)
    wanted = dict.fromkeys((xda.XDI_PacketCounter, xda.XDI_SampleTimeFine, xda.XDI_StatusWord), 0) | timed

    def granted() -> bool:
        found = {int(o.m_dataIdentifier): int(o.m_frequency) for o in _items(device.outputConfiguration())}
        return found.keys() == wanted.keys() and timed.items() <= found.items()

    if not granted():
        outputs = xda.XsOutputConfigurationArray()
        for output in wanted.items():
            outputs.push_back(xda.XsOutputConfiguration(*output))
        if not (device.setOutputConfiguration(outputs) and granted()):
            raise Misconfigured(f"it will not send orientation at {order.rate_hz} Hz. Lower rate_hz")
    profile = order.filter_profile
    if device.onboardFilterProfile().type() != profile and not device.setOnboardFilterProfile(profile):
        raise Misconfigured(f"{profile} is not among its filter profiles. Put one of them in the rig file")
    marking = [(xda.XSL_In1, xda.XSF_TriggerIndication, xda.XSP_RisingEdge)] if order.sync_wired else []
    if [(s.m_line, s.m_function, s.m_polarity) for s in _items(device.syncSettings())] != marking:
        settings = xda.XsSyncSettingArray()
        for setting in marking:
            settings.push_back(xda.XsSyncSetting(*setting, 0))
        if not device.setSyncSettings(settings):
            raise DeviceError("it refused its sync settings. Power-cycle it")


def _items(array: Any) -> list[Any]:
    return [array[index] for index in range(array.size())]


def _reading(packet: Any) -> Reading:
    def floats(vector: Any, count: int) -> Any:
        return tuple(float(vector[index]) for index in range(count))

    return Reading(
        packet.packetCounter() if packet.containsPacketCounter() else None,
        packet.sampleTimeFine() if packet.containsSampleTimeFine() else None,
        packet.status() if packet.containsStatus() else None,
        floats(packet.orientationQuaternion(), 4) if packet.containsOrientation() else None,
        floats(packet.calibratedAcceleration(), 3) if packet.containsCalibratedAcceleration() else None,
        floats(packet.calibratedGyroscopeData(), 3) if packet.containsCalibratedGyroscopeData() else None,
    )


def _work(channel: Channel) -> None:
    order: Open = channel.receive(flags=0)
    xda = import_sdk(order.sdk, SDK_SOURCE)
    arrived: deque[tuple[Any, int]] = deque(maxlen=_QUEUE_S * order.rate_hz)

    class Collector(xda.XsCallback):  # type: ignore[name-defined,misc]
        def onLiveDataAvailable(self, _device: Any, packet: Any) -> None:
            arrived.append((xda.XsDataPacket(packet), time.monotonic_ns()))  # The SDK reuses its own.

    with ExitStack() as cleanup:
        control = _static(xda, "XsControl", "construct")()
        cleanup.callback(control.close)
        device = _connect(xda, control, order)
        _configure(xda, device, order)
        collector = Collector()
        device.addCallbackHandler(collector)
        cleanup.callback(device.removeCallbackHandler, collector)
        if not device.gotoMeasurement():
            raise DeviceError("it will not start measuring. Power-cycle it")
        channel.send(Measuring(f"{device.productCode()} {device.deviceId().toXsString()}"))
        while not select.select([channel.connection], [], [], _FORWARD_EVERY_S)[0]:
            if packets := [arrived.popleft() for _ in range(min(len(arrived), _NOTE_READINGS))]:
                channel.send(Received([([_reading(packet)], arrival_ns) for packet, arrival_ns in packets]))


def main() -> None:
    serve(Open, _work)
