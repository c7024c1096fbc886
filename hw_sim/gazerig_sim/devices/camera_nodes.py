"""A Grasshopper3's GenICam nodes: their names, limits and access rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gazerig_protocol.rig import Camera

OUT_OF_RANGE, NO_ACCESS = -2002, -2006

_EXPOSURE_STEP_US = 5.245
_LINK_MAX_B_S, _USB2_B_S = 384_384_000, 40_000_000


class SdkError(Exception):
    """Its arguments are Spinnaker's text and code."""


def _always() -> bool:
    return True


def _never() -> bool:
    return False


@dataclass
class Node:
    kind: str
    value: Any = None
    writable: Callable[[], bool] = _always
    available: Callable[[], bool] = _always
    entries: tuple[str, ...] = ()
    limits: Callable[[], tuple[float, float]] = lambda: (0, 2**63 - 1)
    step: float = 1
    on_write: Callable[[], None] = lambda: None

    def describe(self) -> dict[str, Any]:
        low, high = self.limits()
        return {
            "kind": self.kind,
            "value": self.value,
            "available": self.available(),
            "writable": self.available() and self.writable(),
            "entries": self.entries,
            "min": low,
            "max": high,
            "step": self.step,
        }

    def write(self, name: str, value: Any) -> None:
        if not (self.available() and self.writable()):
            raise SdkError(f"GenICam::AccessException= Node {name} is not writable.", NO_ACCESS)
        if self.kind in ("Integer", "Float"):
            low, high = self.limits()
            if not low <= value <= high or (self.kind == "Integer" and (value - low) % self.step):
                raise SdkError(f"GenICam::OutOfRangeException= {value} does not suit {name}.", OUT_OF_RANGE)
            value = min(low + round((value - low) / self.step) * self.step, high)
        self.value = value
        self.on_write()


def _choice(value: str, others: str, **rules: Any) -> Node:
    return Node("Enumeration", value, entries=tuple(sorted([value, *others.split()])), **rules)


class CameraNodes:
    """As the camera powers up. `device` needs `Init`; `transport` and `stream` are the SDK's own."""

    def __init__(self, camera: Camera) -> None:
        self.acquiring = False
        self._renamed: dict[str, str] = {}
        width, height = camera.sensor.size_px

        def idle() -> bool:
            return not self.acquiring

        def free_running() -> bool:
            return bool(self["TriggerMode"] == "Off")

        def manual_rate() -> bool:
            return bool(self["AcquisitionFrameRateEnabled"] and self["AcquisitionFrameRateAuto"] == "Off")

        def overlap_shown() -> bool:
            return bool(self["TriggerMode"] == "On" and self["TriggerSelector"] == "FrameStart")

        def span(value: int, low: int, other: str, whole: int, step: int) -> Node:
            return Node("Integer", value, idle, limits=lambda: (low, whole - self[other]), step=step)

        self.transport = {
            "DeviceSerialNumber": Node("String", camera.serial, _never),
            "DeviceModelName": Node("String", "Grasshopper3 GS3-U3-41C6NIR (simulated)", _never),
            "DeviceCurrentSpeed": _choice("SuperSpeed", "HighSpeed FullSpeed", writable=_never),
        }
        self.device = {
            **{name: self.transport[name] for name in ("DeviceSerialNumber", "DeviceModelName")},
            "DeviceTemperature": Node("Float", 41.5, _never),
            "TransmitFailureCount": Node("Integer", 0, _never),
            "WidthMax": Node("Integer", width, _never),
            "HeightMax": Node("Integer", height, _never),
            "Width": span(width, 32, "OffsetX", width, 32),
            "Height": span(height, 2, "OffsetY", height, 2),
            "OffsetX": span(0, 0, "Width", width, 8),
            "OffsetY": span(0, 0, "Height", height, 2),
            "VideoMode": _choice("Mode0", "Mode1", writable=idle),
            "PixelFormat": _choice("Mono8", "Mono12p Mono12Packed Mono16", writable=idle),
            "DeviceLinkThroughputLimit": Node(
                "Integer", 350_592_000, idle, limits=lambda: (384_000, _LINK_MAX_B_S), step=384_000
            ),
            "ChunkModeActive": Node("Boolean", False, idle),
            "AcquisitionMode": _choice("Continuous", "SingleFrame MultiFrame", writable=idle),
            "AcquisitionStop": Node("Command", on_write=lambda: setattr(self, "acquiring", False)),
            "AcquisitionFrameRateAuto": _choice("Continuous", "Off", available=free_running),
            "AcquisitionFrameRateEnabled": Node("Boolean", True, available=free_running),
            "AcquisitionFrameRate": Node(
                "Float", 30.0, manual_rate, free_running, limits=lambda: (1, 1e9 / self.readout_ns), step=1e-3
            ),
            "ExposureMode": _choice("Timed", "TriggerWidth"),
            "ExposureAuto": _choice("Continuous", "Off Once"),
            "ExposureTime": Node(
                "Float",
                8000.0,
                lambda: bool(self["ExposureAuto"] == "Off"),
                limits=lambda: (16.1, 3.2e6),
                step=_EXPOSURE_STEP_US,
            ),
            "pgrExposureCompensationAuto": _choice("Continuous", "Off Once"),
            "GainAuto": _choice("Continuous", "Off Once"),
            "Gain": Node(
                "Float", 0.0, lambda: bool(self["GainAuto"] == "Off"), limits=lambda: (0, 9.83), step=0.01
            ),
            "GammaEnabled": Node("Boolean", True),
            "TriggerSelector": _choice("FrameStart", "ExposureActive"),
            "TriggerMode": _choice("Off", "On"),
            "TriggerSource": _choice("Software", "Line0 Line2 Line3"),
            "TriggerActivation": _choice("FallingEdge", "RisingEdge"),
            "TriggerOverlap": _choice("Off", "ReadOut", available=overlap_shown),
            "TriggerDelayEnabled": Node("Boolean", False),
        }
        self.stream = {
            "StreamBufferCountMode": _choice("Auto", "Manual", writable=idle),
            "StreamBufferCountManual": Node("Integer", 10, idle, limits=lambda: (1, 100)),
            "StreamBufferHandlingMode": _choice("OldestFirst", "OldestFirstOverwrite NewestOnly NewestFirst"),
            **{
                f"Stream{fate}FrameCount": Node("Integer", 0, _never)
                for fate in ("Lost", "Dropped", "Incomplete", "Delivered")
            },
        }

    def __getitem__(self, name: str) -> Any:
        return self.device[name].value

    def find(self, node_map: str, name: str) -> Node | None:
        nodes: dict[str, Node] = getattr(self, node_map)
        return nodes.get(self._renamed.get(name, name))

    def use_newer_names(self) -> None:
        """Those of the Blackfly S, which also lacks the Grasshopper3's own automatics."""
        newer = {"AcquisitionFrameRateEnable": "AcquisitionFrameRateEnabled", "GammaEnable": "GammaEnabled"}
        gone = (*newer.values(), "AcquisitionFrameRateAuto", "pgrExposureCompensationAuto", "VideoMode")
        self._renamed = newer | dict.fromkeys(gone, "")

    @property
    def readout_ns(self) -> int:
        """The sensor's time for its rows, or the link's for its bytes, whichever is longer."""
        usb3 = self.transport["DeviceCurrentSpeed"].value == "SuperSpeed"
        link_ns = (
            1e9 * self["Width"] * self["Height"] / (self["DeviceLinkThroughputLimit"] if usb3 else _USB2_B_S)
        )
        return round(float(max(190_000 + 5330 * self["Height"], link_ns)))
