"""A strict stand-in for Teledyne's PySpin: only real names, with the real access rules and lifetimes.

It holds no camera state. That lives in the simulator, and outlives this process as a camera's would.
"""

import mmap
import os
import resource
import select
import socket
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack
import numpy as np

from gazerig_protocol.ring import Image
from gazerig_protocol.runtime import Runtime
from gazerig_sim.standins import camera_link as link
from gazerig_sim.standins.genapi import (
    CBooleanPtr,
    CCommandPtr,
    CEnumerationPtr,
    CFloatPtr,
    CIntegerPtr,
    CStringPtr,
    INodeMap,
    IsAvailable,
    IsReadable,
    IsWritable,
    SpinnakerException,
)

__all__ = [
    "CBooleanPtr",
    "CCommandPtr",
    "CEnumerationPtr",
    "CFloatPtr",
    "CIntegerPtr",
    "CStringPtr",
    "CameraList",
    "CameraPtr",
    "INodeMap",
    "ImagePtr",
    "IsAvailable",
    "IsReadable",
    "IsWritable",
    "LibraryVersion",
    "SpinnakerException",
    "System",
]


class LibraryVersion(NamedTuple):
    major: int
    minor: int
    type: int
    build: int


class System:
    def __init__(self) -> None:
        self._cameras: weakref.WeakSet[CameraPtr] = weakref.WeakSet()
        self._usb = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._usb.connect_ex(str(Runtime.own().folder / link.SOCKET))

    @staticmethod
    def GetInstance() -> "System":
        return System()

    def GetLibraryVersion(self) -> LibraryVersion:
        return LibraryVersion(0, 0, 0, 0)

    def GetTLNodeMap(self) -> INodeMap:
        return INodeMap(self, lambda *request: None)

    def GetCameras(self) -> "CameraList":
        try:
            present = self._call("list")[0]
        except SpinnakerException:  # With no simulator, nothing is plugged in.
            present = []
        return CameraList([CameraPtr(self, *identity) for identity in present])

    def ReleaseInstance(self) -> None:
        if self._cameras:
            raise SpinnakerException(
                "Can't clear a camera because something still holds a reference", link.IN_USE
            )
        self._usb.close()

    def _call(self, *request: object) -> tuple[Any, list[int]]:
        try:
            self._usb.send(msgpack.packb(request))
            reply, descriptors, _, _ = socket.recv_fds(self._usb, link.MAX_BYTES, 2)
            error, result = msgpack.unpackb(reply)
        except (OSError, ValueError):
            raise SpinnakerException("The camera has been removed", link.NOT_INITIALIZED) from None
        if error:
            raise SpinnakerException(*error)
        return result, descriptors


class CameraList:
    def __init__(self, cameras: list["CameraPtr"]) -> None:
        self._cameras = cameras

    def GetSize(self) -> int:
        return len(self._cameras)

    def GetByIndex(self, index: int) -> "CameraPtr":
        return self._cameras[index]

    def GetBySerial(self, serial: str) -> "CameraPtr":
        for camera in self._cameras:
            if camera._serial == serial:
                return camera
        raise SpinnakerException(f"No camera has the serial {serial}", link.NOT_INITIALIZED)

    def Clear(self) -> None:
        self._cameras.clear()


class CameraPtr:
    def __init__(self, system: System, serial: str, plugging: int) -> None:
        self._system = system
        self._serial = serial
        self._plugging = plugging  # A handle dies with the unplugging, even if the camera returns.
        self._stream: _Stream | None = None
        system._cameras.add(self)

    def Init(self) -> None:
        self._call("init")

    def DeInit(self) -> None:
        if self._stream:
            raise SpinnakerException("Can't de-initialize camera. Camera is still streaming", link.IN_USE)
        self._call("deinit")

    def GetTLDeviceNodeMap(self) -> INodeMap:
        return self._node_map("transport")

    def GetTLStreamNodeMap(self) -> INodeMap:
        return self._node_map("stream")

    def GetNodeMap(self) -> INodeMap:
        return self._node_map("device")

    def IsStreaming(self) -> bool:
        return self._stream is not None

    def BeginAcquisition(self) -> None:
        if self._stream:
            raise SpinnakerException("Camera is already streaming", link.IN_USE)
        self._stream = _Stream(*self._call("begin"))

    def EndAcquisition(self) -> None:
        if self._started().lent:
            raise SpinnakerException("Can't end acquisition while an image is unreleased", link.IN_USE)
        self._started().announcements.close()
        self._stream = None
        self._call("end")

    def GetNextImage(self, timeout_ms: int | None = None) -> "ImagePtr":
        stream = self._started()
        if not stream.poll(timeout_ms):
            raise SpinnakerException("Failed waiting for EventData on NEW_BUFFER_DATA event", link.TIMEOUT)
        announcement = stream.announcements.recv(link.ANNOUNCEMENT.size)
        if not announcement:
            raise SpinnakerException("Stream is not started: the camera was removed", link.NOT_INITIALIZED)
        if announcement[0] == link.ABORT:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.abort()
        while announcement[0] == link.HANG:
            time.sleep(60)
        return ImagePtr(stream, announcement)

    def _started(self) -> "_Stream":
        if self._stream is None:
            raise SpinnakerException("Camera is not started", link.NOT_INITIALIZED)
        return self._stream

    def _call(self, verb: str, *arguments: object) -> tuple[Any, list[int]]:
        return self._system._call(verb, self._serial, self._plugging, *arguments)

    def _node_map(self, which: str) -> INodeMap:
        return INodeMap(self, lambda verb, *arguments: self._call(verb, which, *arguments)[0])


class _Stream:
    def __init__(self, shape: list[int], descriptors: list[int]) -> None:
        memory_fd, socket_fd = descriptors
        self.announcements = socket.socket(fileno=socket_fd)
        self.flags = mmap.mmap(memory_fd, 0)
        os.close(memory_fd)
        pictures: Image = np.ndarray(shape, np.uint8, self.flags, link.FLAGS_BYTES)
        pictures.flags.writeable = False
        self.pictures: list[Image] = list(pictures)
        self.lent = 0
        poller = select.poll()
        poller.register(self.announcements, select.POLLIN)
        self.poll = poller.poll


class ImagePtr:
    """Its array is a view of a driver's buffer, which the next frame overwrites once it is released."""

    __slots__ = ("_buffer", "_frame_id", "_picture", "_stamp", "_status", "_stream")

    def __init__(self, stream: _Stream, announcement: bytes) -> None:
        self._stream = stream
        self._status, self._buffer, self._picture, self._frame_id, self._stamp = _unpack(announcement)
        stream.lent += 1

    def IsIncomplete(self) -> bool:
        return self._status != link.WHOLE

    def GetImageStatus(self) -> int:
        return self._status

    def GetNDArray(self) -> Image:
        return self._stream.pictures[self._picture]

    def GetFrameID(self) -> int:
        return self._frame_id

    def GetTimeStamp(self) -> int:
        return self._stamp

    def Release(self) -> None:
        self._stream.flags[self._buffer] = 0
        self._stream.lent -= 1
        self.__class__ = _ReleasedImage


class _ReleasedImage(ImagePtr):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        raise SpinnakerException("The image was already released", link.INVALID_BUFFER)


_unpack: Callable[[bytes], tuple[int, ...]] = link.ANNOUNCEMENT.unpack
