"""A camera's own process. It copies each frame once, from the SDK's buffer into the ring."""

import os
import select
import time

from gazerig_daemon.camera.fast_copy import copy_frame
from gazerig_daemon.camera.notes import Applied, Apply, Counters, Grabbed, Limits, Setup
from gazerig_daemon.camera.spinnaker import Camera, use_camera
from gazerig_daemon.child import Channel, serve
from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Frame
from gazerig_protocol.ring import FOLDER, Image, Ring, create_ring
from gazerig_protocol.runtime import Runtime

_GRAB_TIMEOUT_MS = 50
_FRAMES_AT_A_TIME = 8  # Between looks for an order, most of which come while the triggers are stopped.
_COUNTERS_EVERY_S = 2.0


class _Stream:
    def __init__(self, channel: Channel, camera: Camera, setup: Setup, limits: Limits) -> None:
        self._channel = channel
        self._camera = camera
        self._limits = limits
        self._width, self._height = setup.size_px
        self._ring = self._open_ring(first := channel.receive(flags=0))
        self._apply(first)

    def run(self) -> None:
        channel, camera = self._channel, self._camera
        # All cameras copy on one core. Memory is the limit, so copies side by side finish no sooner, and
        # cost half as much CPU again. Only this thread is pinned, not those that the SDK has started.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        orders = select.poll()
        orders.register(channel.connection, select.POLLIN)
        report_s = 0.0
        while True:
            for _ in range(_FRAMES_AT_A_TIME):
                if not camera.grab(_GRAB_TIMEOUT_MS, self._keep):
                    break
            if orders.poll(0):
                self._apply(channel.receive())
            if time.monotonic() > report_s:
                report_s = time.monotonic() + _COUNTERS_EVERY_S
                channel.send(Counters(camera.counters()))

    def _keep(self, pixels: Image | None, frame_id: int, camera_ns: int, arrival_ns: int) -> None:
        slot, stamp = (0, 0) if pixels is None else self._ring.write(pixels, copy_frame)
        frame = Frame(
            self._ring.name, slot, stamp, self._width, self._height, frame_id, camera_ns, arrival_ns
        )
        self._channel.send(Grabbed(frame, pixels is not None))

    def _apply(self, request: Apply) -> None:
        exposure_us, gain_db = self._camera.expose(request.exposure_us, request.gain_db)
        if self._ring.name != request.ring:
            self._ring = self._open_ring(request)
        self._channel.send(Applied(request, exposure_us, gain_db, self._limits))

    def _open_ring(self, request: Apply) -> Ring:
        try:
            if not (FOLDER / request.ring).exists():
                create_ring(Runtime.own(), request.ring, request.slots, self._height, self._width)
            return Ring(request.ring, writable=True)
        except GazerigError as error:
            raise Misconfigured(str(error)) from None
        except OSError as error:
            raise DeviceError(f"cannot make its ring in {FOLDER}: {error.strerror}") from None


def _work(channel: Channel) -> None:
    setup: Setup = channel.receive(flags=0)

    def stream(camera: Camera) -> None:
        try:
            _Stream(channel, camera, setup, camera.start(setup)).run()
        except (EOFError, ConnectionError):  # The daemon hung up: the usual way to end.
            return

    use_camera(setup.sdk, setup.serial, stream)


def main() -> None:
    serve(Setup | Apply, _work)
