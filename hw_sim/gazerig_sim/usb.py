"""The simulator's end of the cameras' USB cables: it answers the stand-in PySpin and holds the buffers."""

import ctypes
import mmap
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np

from gazerig_protocol.bus import Closeable
from gazerig_protocol.ring import Image
from gazerig_protocol.runtime import Runtime
from gazerig_sim.agenda import RealTimeAgenda
from gazerig_sim.devices.camera import Camera, Exposure
from gazerig_sim.devices.camera_nodes import SdkError
from gazerig_sim.standins import camera_link as link

_MFD_CLOEXEC = 1


class Buffers:
    """Pictures in memory that the SDK's process maps too. It has no name, so it cannot leak."""

    def __init__(self, count: int, height: int, width: int) -> None:
        # Through libc, since conda's and uv's Pythons are built without `os.memfd_create`.
        self.file = os.fdopen(ctypes.CDLL(None).memfd_create(b"gazerig-sim", _MFD_CLOEXEC), "r+b")
        self.file.truncate(link.FLAGS_BYTES + count * height * width)
        self.flags = mmap.mmap(self.file.fileno(), 0)
        self.pictures: Image = np.ndarray((count, height, width), np.uint8, self.flags, link.FLAGS_BYTES)


class Stream:
    """From `BeginAcquisition` until its end."""

    def __init__(self, buffers: Buffers, count: int) -> None:
        self.buffers = buffers
        self._count = count
        self._ours, self.theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._ours.setblocking(False)
        buffers.flags[:count] = bytes(count)

    def take_buffer(self) -> int | None:
        """The lowest free one, so that an array kept after `Release` is overwritten at once."""
        index = self.buffers.flags.find(b"\0", 0, self._count)
        if index < 0:
            return None
        self.buffers.flags[index] = 1
        return index

    def announce(self, status: int, buffer: int = 0, picture: int = 0, of: Exposure | None = None) -> None:
        frame_id, stamp_ns = (of.frame_id, of.stamp_ns) if of else (0, 0)
        with suppress(OSError):
            self._ours.send(link.ANNOUNCEMENT.pack(status, buffer, picture, frame_id, stamp_ns))

    def close(self) -> None:
        self._ours.close()


class UsbCamera:
    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.plugged = True
        self.plugging = 0
        self.silent_until_ns = 0
        self.usbfs_full = False
        self.owner: socket.socket | None = None
        self.stream: Stream | None = None
        self.looped: Buffers | None = None  #: Ready-made pictures, which need no rendering.

    def unplug(self) -> None:
        self.plugged = False
        self.plugging += 1
        self.release()

    def plug(self, now_ns: int) -> None:
        if not self.plugged:
            self.plugged = True
            self.camera.power_on(now_ns)

    def release(self) -> None:
        """As when its process is killed: the camera itself is never told to stop."""
        if self.stream:
            self.stream.close()
        self.owner = self.stream = None

    def count(self, fate: str) -> None:
        self.camera.nodes.stream[f"Stream{fate}FrameCount"].value += 1

    def begin(self) -> Stream:
        if self.usbfs_full:
            raise SdkError("Could not start acquisition", link.IO_ERROR)
        nodes = self.camera.nodes
        manual = nodes.stream["StreamBufferCountMode"].value == "Manual"
        count = nodes.stream["StreamBufferCountManual"].value if manual else 10
        shape = nodes["Height"], nodes["Width"]
        looped = self.looped if self.looped and self.looped.pictures.shape[1:] == shape else None
        self.stream = Stream(looped or Buffers(count, *shape), count)
        self.camera.begin()
        return self.stream


class Usb(Closeable):
    def __init__(self, agenda: RealTimeAgenda, runtime: Runtime, cameras: Iterable[UsbCamera]) -> None:
        super().__init__()
        self._agenda = agenda
        self._cameras = {device.camera.spec.serial: device for device in cameras}
        path = runtime.folder / link.SOCKET
        path.unlink(missing_ok=True)
        self._listener = self._resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        self._listener.bind(str(path))
        self._resources.callback(path.unlink, missing_ok=True)
        runtime.share(path)
        self._listener.listen()
        agenda.readers[self._listener.fileno()] = self._accept

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        self._agenda.readers[connection.fileno()] = lambda: self._serve(connection)

    def _serve(self, connection: socket.socket) -> None:
        try:
            verb, *arguments = msgpack.unpackb(connection.recv(link.MAX_BYTES))
            try:
                result = self._obey(connection, verb, *arguments)
            except SdkError as error:
                connection.send(msgpack.packb([error.args, None]))
                return
            if isinstance(result, Stream):
                with result.theirs:
                    reply = msgpack.packb([None, result.buffers.pictures.shape])
                    socket.send_fds(
                        connection, [reply], [result.buffers.file.fileno(), result.theirs.fileno()]
                    )
            else:
                connection.send(msgpack.packb([None, result]))
        except (OSError, ValueError, TypeError):  # The process has gone.
            del self._agenda.readers[connection.fileno()]
            for device in self._cameras.values():
                if device.owner is connection:
                    device.release()
            connection.close()

    def _obey(
        self, connection: socket.socket, verb: str, serial: str = "", plugging: int = 0, *rest: Any
    ) -> Any:
        if verb == "list":
            return [(serial, device.plugging) for serial, device in self._cameras.items() if device.plugged]
        device = self._cameras[serial]
        if plugging != device.plugging:
            raise SdkError("The camera has been removed", link.NOT_INITIALIZED)
        if verb == "init":
            if device.owner not in (None, connection):
                raise SdkError("The camera is in use by another process", link.ACCESS_DENIED)
            device.owner = connection
        elif device.owner is not connection and rest[:1] != ("transport",):
            raise SdkError("Camera is not initialized", link.NOT_INITIALIZED)
        elif verb == "begin":
            return device.begin()
        elif verb == "end":
            device.release()
            device.owner, device.camera.nodes.acquiring = connection, False
        elif verb == "deinit":
            device.release()
        elif node := device.camera.nodes.find(*rest[:2]):
            return node.describe() if verb == "get" else node.write(*rest[1:])
        return None
