"""A stand-in for Xsens's `xsensdeviceapi`. Like the real one, it speaks XBus on a serial port.

It has only names from the vendor's examples and headers, and reports failure as they do, with False.
"""

import queue
import termios
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import serial

from gazerig_protocol.wire import xbus
from gazerig_protocol.wire.mtdata import Reading, Xdi
from gazerig_protocol.wire.xbus import Mid

XBR_Invalid, XBR_115k2, XBR_230k4, XBR_460k8, XBR_921k6 = 0, 0o10002, 0o10003, 0o10004, 0o10007
XDI_PacketCounter, XDI_SampleTimeFine = Xdi.PACKET_COUNTER.value, Xdi.SAMPLE_TIME_FINE.value
XDI_Quaternion, XDI_Acceleration = Xdi.QUATERNION.value, Xdi.ACCELERATION.value
XDI_RateOfTurn, XDI_StatusWord = Xdi.RATE_OF_TURN.value, Xdi.STATUS_WORD.value
XSL_In1, XSF_TriggerIndication, XSP_RisingEdge = 0, 3, 1

_BAUDS = {XBR_115k2: 115200, XBR_230k4: 230400, XBR_460k8: 460800, XBR_921k6: 921600}
_SYNC_IN_ON_THE_WIRE = 2
_PORT_ERRORS = (serial.SerialException, termios.error, OSError, TypeError)

Item = TypeVar("Item")


class _Array(Generic[Item]):
    def __init__(self) -> None:
        self._items: list[Item] = []

    def push_back(self, item: Item) -> None:
        self._items.append(item)

    def size(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Item:
        return self._items[index]


@dataclass
class XsOutputConfiguration:
    m_dataIdentifier: int
    m_frequency: int


@dataclass
class XsSyncSetting:
    m_line: int
    m_function: int
    m_polarity: int = XSP_RisingEdge
    m_pulseWidth: int = 1000


class XsOutputConfigurationArray(_Array[XsOutputConfiguration]):
    pass


class XsSyncSettingArray(_Array[XsSyncSetting]):
    pass


@dataclass
class XsDeviceId:
    _id: bytes

    def toXsString(self) -> str:
        return self._id.hex().upper()


@dataclass
class XsFilterProfile:
    _type: int

    def type(self) -> int:
        return self._type


@dataclass
class XsPortInfo:
    _name: str = ""
    _baud: int = XBR_Invalid
    _id: bytes = b""

    def empty(self) -> bool:
        return not self._name

    def portName(self) -> str:
        return self._name

    def baudrate(self) -> int:
        return self._baud

    def deviceId(self) -> XsDeviceId:
        return XsDeviceId(self._id)


class XsDataPacket:
    def __init__(self, other: "XsDataPacket | None" = None) -> None:
        self._reading: Reading = other._reading if other else Reading()


def _add_accessors(field: int, contains: str, getter: str) -> None:
    setattr(XsDataPacket, f"contains{contains}", lambda packet: packet._reading[field] is not None)
    setattr(XsDataPacket, getter, lambda packet: packet._reading[field])


_add_accessors(0, "PacketCounter", "packetCounter")
_add_accessors(1, "SampleTimeFine", "sampleTimeFine")
_add_accessors(2, "Status", "status")
_add_accessors(3, "Orientation", "orientationQuaternion")
_add_accessors(4, "CalibratedAcceleration", "calibratedAcceleration")
_add_accessors(5, "CalibratedGyroscopeData", "calibratedGyroscopeData")


class XsCallback:
    def onLiveDataAvailable(self, device: "XsDevice", packet: XsDataPacket) -> None:
        """Called on the SDK's thread. The packet is void once this returns."""


class XsDevice:
    def __init__(self, name: str, baud: int) -> None:
        self._port = serial.Serial(name, _BAUDS[baud], timeout=0.05, exclusive=True)
        self._callbacks: list[XsCallback] = []
        self._replies: queue.SimpleQueue[xbus.Packet] = queue.SimpleQueue()
        self._closing = False
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()
        answered = any(self.gotoConfig() for _ in range(2))
        self._id = self._ask(Mid.DEVICE_ID) if answered else None
        self._product = self._ask(Mid.PRODUCT_CODE) if answered else None

    def deviceId(self) -> XsDeviceId:
        return XsDeviceId(self._id or b"")

    def productCode(self) -> str:
        return (self._product or b"").decode().strip()

    def addCallbackHandler(self, callback: XsCallback) -> None:
        self._callbacks.append(callback)

    def removeCallbackHandler(self, callback: XsCallback) -> None:
        self._callbacks.remove(callback)

    def gotoConfig(self) -> bool:
        return self._tell(Mid.GO_TO_CONFIG)

    def gotoMeasurement(self) -> bool:
        return self._tell(Mid.GO_TO_MEASUREMENT)

    def setSerialBaudRate(self, baud: int) -> bool:
        return self._tell(Mid.BAUD, bytes([xbus.BAUD_CODES[_BAUDS[baud]]])) and self._tell(Mid.RESET)

    def stringOutputType(self) -> int:
        return int.from_bytes(self._ask(Mid.STRING_OUTPUT) or b"", "big")

    def setStringOutputMode(self, kind: int, period: int, skip_factor: int) -> bool:
        return self._tell(Mid.STRING_OUTPUT, kind.to_bytes(2, "big"))

    def outputConfiguration(self) -> XsOutputConfigurationArray:
        outputs = XsOutputConfigurationArray()
        for output in xbus.OUTPUT.iter_unpack(self._ask(Mid.OUTPUT_CONFIGURATION) or b""):
            outputs.push_back(XsOutputConfiguration(*output))
        return outputs

    def setOutputConfiguration(self, outputs: XsOutputConfigurationArray) -> bool:
        payload = b"".join(xbus.OUTPUT.pack(o.m_dataIdentifier, o.m_frequency) for o in outputs._items)
        return self._tell(Mid.OUTPUT_CONFIGURATION, payload)

    def onboardFilterProfile(self) -> XsFilterProfile:
        return XsFilterProfile((self._ask(Mid.FILTER_PROFILE) or b"\0")[-1])

    def setOnboardFilterProfile(self, profile: int) -> bool:
        return self._tell(Mid.FILTER_PROFILE, profile.to_bytes(2, "big"))

    def syncSettings(self) -> XsSyncSettingArray:
        settings = XsSyncSettingArray()
        for function, line, polarity, *_ in xbus.SYNC_SETTING.iter_unpack(
            self._ask(Mid.SYNC_SETTINGS) or b""
        ):
            settings.push_back(
                XsSyncSetting(XSL_In1 if line == _SYNC_IN_ON_THE_WIRE else -1, function, polarity)
            )
        return settings

    def setSyncSettings(self, settings: XsSyncSettingArray) -> bool:
        if any(setting.m_line != XSL_In1 for setting in settings._items):
            return False
        payload = b"".join(
            xbus.SYNC_SETTING.pack(
                s.m_function, _SYNC_IN_ON_THE_WIRE, s.m_polarity, 0, 0, 0, s.m_pulseWidth // 100, 0
            )
            for s in settings._items
        )
        return self._tell(Mid.SYNC_SETTINGS, payload or xbus.NO_SYNC)

    def _tell(self, mid: Mid, payload: bytes = b"") -> bool:
        return self._ask(mid, payload) is not None

    def _ask(self, mid: Mid, payload: bytes = b"") -> bytes | None:
        deadline_s = time.monotonic() + (0.2 if mid == Mid.GO_TO_CONFIG else 1.0)
        with suppress(queue.Empty, *_PORT_ERRORS):
            self._port.write(xbus.pack(mid, payload))
            while True:
                reply = self._replies.get(timeout=max(0.0, deadline_s - time.monotonic()))
                if reply.mid == mid + 1:
                    return reply.payload
                if reply.mid == Mid.ERROR and mid != Mid.GO_TO_CONFIG:
                    break
        return None

    def _listen(self) -> None:
        parser, packet = xbus.Parser(), XsDataPacket()
        with suppress(*_PORT_ERRORS):
            while not self._closing:
                chunk = self._port.read(max(1, self._port.in_waiting))
                for received in parser.feed(chunk, last=not chunk):
                    if received.reading is None:
                        self._replies.put(received)
                        continue
                    packet._reading = received.reading
                    for callback in self._callbacks:
                        callback.onLiveDataAvailable(self, packet)
                    packet._reading = Reading()

    def _close(self) -> None:
        self._closing = True
        self._thread.join()
        self._port.close()


def _open(name: str, baud: int) -> XsDevice | None:
    try:
        device = XsDevice(name, baud)
    except _PORT_ERRORS:
        return None
    if device._id:
        return device
    device._close()
    return None


class XsControl:
    def __init__(self) -> None:
        self._devices: dict[str, XsDevice] = {}

    def openPort(self, name: str, baud: int) -> bool:
        if device := _open(name, baud):
            self._devices[name] = device
        return device is not None

    def device(self, identity: XsDeviceId) -> Any:
        return next((device for device in self._devices.values() if device.deviceId() == identity), None)

    def closePort(self, name: str) -> None:
        self._devices.pop(name)._close()

    def close(self) -> None:
        for name in list(self._devices):
            self.closePort(name)


def XsControl_construct() -> XsControl:
    return XsControl()


def XsScanner_scanPort(name: str, baud: int = XBR_Invalid) -> XsPortInfo:
    for tried in [baud] if baud != XBR_Invalid else _BAUDS:
        if device := _open(name, tried):
            device._close()
            return XsPortInfo(name, tried, device._id or b"")
    return XsPortInfo()
