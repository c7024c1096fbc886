"""One FLIR camera through PySpin. This module and `nodes` hold every call to that SDK."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from gazerig_daemon.camera.nodes import Nodes
from gazerig_daemon.camera.notes import Limits, Setup
from gazerig_daemon.child import import_sdk
from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_protocol.ring import Image

BUFFERS = 64
_SHORT_EXPOSURE_US = 100
_TIMEOUT = "[-1011]"  # An exception's text ends with its code; its attributes vary between releases.
_ADVICE = {
    "[-1002]": "It dropped off the USB bus: check its cable and power",
    "[-1004]": "Another program is using it",
    "[-1005]": "Another program is using it, or this user may not. Run `gazerigd doctor`",
    "[-1010]": "If this happens at start, usbfs has too little memory. Run `gazerigd doctor`",
}
_RETOUCHING = ("GammaEnabled|GammaEnable", "SharpnessEnabled|SharpeningEnable")
_MANUAL_RATE = "AcquisitionFrameRateEnabled|AcquisitionFrameRateEnable"
_STREAM_COUNTERS = ("StreamLostFrameCount", "StreamDroppedFrameCount", "StreamIncompleteFrameCount")

Value = TypeVar("Value")


class Found(NamedTuple):
    serial: str
    model: str
    link_speed: str


class Camera:
    """Streams on hardware triggers from `start` until `close`."""

    def __init__(self, sdk: ModuleType, sdk_version: str, handle: Any) -> None:
        self._sdk = sdk
        self._sdk_version = sdk_version
        self._handle = handle

    @property
    def _nodes(self) -> Nodes:
        """Made afresh for each use, because a node that outlives the camera can abort the process."""
        return Nodes(self._sdk, self._handle.GetNodeMap())

    def start(self, setup: Setup) -> Limits:
        """Settings outlive the process, so this writes every one that matters, in an order they allow."""
        self._handle.Init()
        nodes = self._nodes
        if not nodes.can_set("Width"):  # A killed process left it streaming, which locks the format.
            nodes.execute("AcquisitionStop")
        nodes.set_choice("TriggerMode", "Off")
        nodes.set_choice("AcquisitionMode", "Continuous")
        for name in (*filter(nodes.can_set, ["pgrExposureCompensationAuto"]), "ExposureAuto", "GainAuto"):
            nodes.set_choice(name, "Off")
        for name in filter(nodes.can_set, _RETOUCHING):
            nodes.set_flag(name, False)
        self._set_format(nodes, setup)
        limits = self._limits(nodes)
        nodes.set_choice("TriggerSelector", "FrameStart")
        nodes.set_choice("TriggerSource", setup.trigger_line)
        nodes.set_choice("TriggerActivation", "RisingEdge")
        if nodes.has("TriggerDelayEnabled"):
            nodes.set_flag("TriggerDelayEnabled", False)
        nodes.set_choice("TriggerMode", "On")
        nodes.set_choice("TriggerOverlap", "ReadOut")  # Exists only once the trigger is on.
        stream = Nodes(self._sdk, self._handle.GetTLStreamNodeMap())
        stream.set_choice("StreamBufferCountMode", "Manual")
        stream.set_whole("StreamBufferCountManual", min(BUFFERS, stream.max_whole("StreamBufferCountManual")))
        stream.set_choice("StreamBufferHandlingMode", "OldestFirst")
        self._handle.BeginAcquisition()
        return limits

    def expose(self, exposure_us: float, gain_db: float) -> tuple[float, float]:
        nodes = self._nodes
        return nodes.set_real("ExposureTime", exposure_us), nodes.set_real("Gain", gain_db)

    def grab(self, timeout_ms: int, keep: Callable[[Image | None, int, int, int], None]) -> bool:
        """Call `keep(pixels, frame_id, camera_ns, arrival_ns)` with the next frame, if one comes in time.

        The pixels are None for an incomplete frame, and are the SDK's again once `keep` returns.
        """
        try:
            image = self._handle.GetNextImage(timeout_ms)
        except self._sdk.SpinnakerException as error:
            if _TIMEOUT in str(error):
                return False
            raise
        try:
            arrival_ns = time.monotonic_ns()
            pixels = None if image.IsIncomplete() else image.GetNDArray()
            keep(pixels, image.GetFrameID(), image.GetTimeStamp(), arrival_ns)
        finally:
            image.Release()
        return True

    def counters(self) -> dict[str, int]:
        stream = Nodes(self._sdk, self._handle.GetTLStreamNodeMap())
        return {name: stream.whole(name) for name in filter(stream.has, _STREAM_COUNTERS)}

    def close(self) -> None:
        """Each step may fail on an unplugged camera, and the next must still run."""
        with suppress(self._sdk.SpinnakerException):
            if self._handle.IsStreaming():
                self._handle.EndAcquisition()
        with suppress(self._sdk.SpinnakerException):
            self._handle.DeInit()
        self._handle = None

    def _set_format(self, nodes: Nodes, setup: Setup) -> None:
        if nodes.has("VideoMode"):
            nodes.set_choice("VideoMode", "Mode0")
        nodes.set_choice("PixelFormat", "Mono8")
        # The largest size shrinks with the offset, so the offsets go first and last.
        nodes.set_whole("OffsetX", 0)
        nodes.set_whole("OffsetY", 0)
        sensor_px = nodes.whole("WidthMax"), nodes.whole("HeightMax")
        if sensor_px != setup.sensor_px:
            raise Misconfigured(f"its sensor has {list(sensor_px)} pixels. Put that in the rig file's sensor")
        if nodes.has("ChunkModeActive"):  # The image's own id and stamp are all that we need.
            nodes.set_flag("ChunkModeActive", False)
        names = ("Width", "Height", "OffsetX", "OffsetY")
        for name, value in zip(names, (*setup.size_px, *setup.offset_px), strict=True):
            nodes.set_whole(name, value)
        if nodes.can_set("DeviceLinkThroughputLimit"):  # It ships too low for the full rate.
            nodes.set_whole("DeviceLinkThroughputLimit", nodes.max_whole("DeviceLinkThroughputLimit"))
        nodes.set_choice("ExposureMode", "Timed")

    def _limits(self, nodes: Nodes) -> Limits:
        # The top rate shows only while the trigger is off and the rate is manual.
        if nodes.can_set("AcquisitionFrameRateAuto"):
            nodes.set_choice("AcquisitionFrameRateAuto", "Off")
        nodes.set_flag(_MANUAL_RATE, True)
        nodes.set_real("ExposureTime", _SHORT_EXPOSURE_US)  # Some models count a long one against the rate.
        max_rate_hz = nodes.max_real("AcquisitionFrameRate")
        nodes.set_flag(_MANUAL_RATE, False)
        found = _describe(self._sdk, self._handle)
        description = f"{found.model} {found.serial}, {found.link_speed}, Spinnaker {self._sdk_version}"
        return Limits(description, max_rate_hz, nodes.max_real("Gain"))


def use_camera(sdk_module: str, serial: str, work: Callable[[Camera], None]) -> None:
    """Lend `work` the camera, then tear down in the one order that the SDK survives."""

    def lend(sdk: ModuleType, version: str, cameras: Any) -> None:
        present = [found.serial for found in _list(sdk, cameras)]
        if serial not in present:
            raise DeviceError(
                f"no camera has the serial {serial} (found: {', '.join(present) or 'none'}). "
                "Check its cable, and the serial in the rig file"
            )
        camera = Camera(sdk, version, cameras.GetBySerial(serial))
        try:
            work(camera)
        finally:
            camera.close()

    _with_cameras(sdk_module, lend)


def find_cameras(sdk_module: str) -> tuple[str, list[Found]]:
    """The SDK's version, and the cameras that it sees."""
    return _with_cameras(sdk_module, lambda sdk, version, cameras: (version, _list(sdk, cameras)))


def _with_cameras(sdk_module: str, work: Callable[[ModuleType, str, Any], Value]) -> Value:
    sdk = import_sdk(sdk_module, "Teledyne's Spinnaker SDK download (PyPI's `pyspin` is something else)")
    with _cameras(sdk) as (version, cameras):
        # Only the text of a failure may leave here: its traceback holds references to the camera.
        try:
            return work(sdk, version, cameras)
        except sdk.SpinnakerException as error:
            advice = next((text for code, text in _ADVICE.items() if code in str(error)), "Replug it")
            failure = DeviceError(f"{error}. {advice}")
        except DeviceError as error:
            failure = type(error)(str(error))
    raise failure


@contextmanager
def _cameras(sdk: ModuleType) -> Iterator[tuple[str, Any]]:
    system = sdk.System.GetInstance()
    with suppress(sdk.SpinnakerException, Misconfigured):  # Our cameras are USB: spare the network.
        Nodes(sdk, system.GetTLNodeMap()).set_flag("EnumerateGEVInterfaces", False)
    cameras = system.GetCameras()
    version = system.GetLibraryVersion()
    try:
        yield f"{version.major}.{version.minor}.{version.type}.{version.build}", cameras
    finally:
        gc.collect()
        cameras.Clear()
    system.ReleaseInstance()


def _list(sdk: ModuleType, cameras: Any) -> list[Found]:
    return [_describe(sdk, cameras.GetByIndex(index)) for index in range(cameras.GetSize())]


def _describe(sdk: ModuleType, handle: Any) -> Found:
    nodes = Nodes(sdk, handle.GetTLDeviceNodeMap())
    speed = nodes.choice("DeviceCurrentSpeed") if nodes.has("DeviceCurrentSpeed") else "unknown speed"
    return Found(nodes.text("DeviceSerialNumber"), nodes.text("DeviceModelName"), speed)
