"""Fill the cameras' buffers with pictures and deliver them, in a thread beside the devices' loop."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gazerig_protocol.bus import Closeable
from gazerig_protocol.rig import Camera
from gazerig_protocol.ring import Image
from gazerig_sim.devices.camera import Exposure
from gazerig_sim.devices.camera_nodes import CameraNodes
from gazerig_sim.standins import camera_link as link
from gazerig_sim.usb import Stream

log = logging.getLogger(__name__)

_MAX_BACKLOG_NS = 500_000_000


class Print(NamedTuple):
    """One frame on its way to the SDK."""

    stream: Stream
    buffer: int
    picture: int
    exposure: Exposure
    draw: Callable[[Image], None] | None


class Darkroom(Closeable):
    def __init__(self, watermark: bool) -> None:
        """A `watermark` is the true start of the exposure in a frame's first eight pixels, for audits."""
        super().__init__()
        self._watermark = watermark
        self._complained = False
        self._jobs: queue.SimpleQueue[tuple[int, list[Print]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="darkroom", daemon=True)
        self._thread.start()
        self._resources.callback(self._thread.join)
        self._resources.callback(self._jobs.put, None)

    def submit(self, due_ns: int, prints: list[Print]) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("the rendering thread has died")
        self._jobs.put((due_ns, prints))

    def _work(self) -> None:
        for due_ns, prints in iter(self._jobs.get, None):
            if any(job.draw for job in prints) and time.monotonic_ns() - due_ns > _MAX_BACKLOG_NS:
                self._discard(prints)
                continue
            for job in prints:
                picture = job.stream.buffers.pictures[job.picture]
                if job.draw:
                    job.draw(picture)
                if self._watermark:
                    picture[0, :8] = np.frombuffer(job.exposure.start_ns.to_bytes(8, "little"), np.uint8)
            time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
            for stream, buffer, index, exposure, _ in prints:
                stream.announce(
                    link.WHOLE if exposure.fate == "whole" else link.INCOMPLETE, buffer, index, exposure
                )

    def _discard(self, prints: list[Print]) -> None:
        for job in prints:
            job.stream.buffers.flags[job.buffer] = 0
        if not self._complained:
            self._complained = True
            log.warning(
                "The simulator cannot render this fast, so frames are lost. Lower --rate, or use --loop."
            )


def windowed(draw: Callable[[Image], None], camera: Camera, nodes: CameraNodes) -> Callable[[Image], None]:
    """The scene draws the rig file's region of the sensor. Elsewhere a camera set up otherwise sees black."""
    left, top, width, height = (nodes[name] for name in ("OffsetX", "OffsetY", "Width", "Height"))
    if (left, top, width, height) == (*camera.offset_px, *camera.size_px):
        return draw

    def draw_window(out: Image) -> None:
        sensor, drawn = (
            np.zeros(camera.sensor.size_px[::-1], np.uint8),
            np.empty(camera.size_px[::-1], np.uint8),
        )
        draw(drawn)
        x, y = camera.offset_px
        sensor[y : y + drawn.shape[0], x : x + drawn.shape[1]] = drawn
        out[...] = sensor[top : top + height, left : left + width]

    return draw_window
