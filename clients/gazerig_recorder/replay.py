"""Play a recording as if it were the daemon. Messages keep their times and numbers; only `sent_ns` is new."""

import heapq
import math
import threading
import time
from collections.abc import Iterator, Sequence

import msgspec

from gazerig_dataset.progress import Progress, silent, tracked
from gazerig_dataset.recording import Recording
from gazerig_dataset.stored_frames import StoredBundle
from gazerig_protocol import codec, ring
from gazerig_protocol.bus import Closeable, Publisher
from gazerig_protocol.commands import CommandServer, Request
from gazerig_protocol.messages.acquisition import (
    DAEMON_COMMANDS,
    Bundle,
    Describe,
    Description,
    Health,
    Settings,
    Start,
    Stop,
)
from gazerig_protocol.messages.base import Message
from gazerig_protocol.runtime import Runtime
from gazerig_protocol.topics import TOPIC_OF, TOPICS

LEAD_IN_S = 1.0  # For clients that were waiting to connect and ask for the rig.
LEAD_OUT_S = 1.0  # For them to finish with the last frames.
_SLIP_S = 0.1
_IDLE_S = 0.05


class Replay(Closeable):
    """Answers `Describe`, and takes `Start` and `Stop` as play and pause."""

    def __init__(
        self, runtime: Runtime, recording: Recording, *, speed: float = 1.0, everything: bool = False
    ) -> None:
        super().__init__()
        self.paused = False
        self._runtime, self._recording, self._speed = runtime, recording, speed
        self._topics = [
            t for t in TOPICS if t.service == "daemon" or (everything and t.service != "recorder")
        ]
        first = recording.bundle(t_ns=0).header
        self._run, self._health = (
            first.run,
            next(recording.messages(Health), None) or self._made_up_health(first),
        )
        try:
            services = dict.fromkeys(topic.service for topic in self._topics)
            self._publishers = {s: self._resources.enter_context(Publisher(runtime, s)) for s in services}
            self._server = self._resources.enter_context(CommandServer(runtime, "daemon", DAEMON_COMMANDS))
            cameras = recording.rig.cameras if recording.frame_shelf.segments else ()
            self._rings = {camera.name: self._ring(camera.name, *camera.size_px) for camera in cameras}
        except BaseException:
            self.close()
            raise

    def play(self, stop: threading.Event, wait_for: Sequence[str] = (), progress: Progress = silent) -> None:
        while not stop.is_set() and not all(map(self._runtime.is_running, wait_for)):
            self._attend(time.monotonic() + _IDLE_S, stop)
        self._attend(time.monotonic() + LEAD_IN_S, stop)
        offset_s = -math.inf
        for item in heapq.merge(*self._streams(progress), key=_published_ns):
            time_s = _published_ns(item) / 1e9 / self._speed
            # After a pause, or when reading cannot keep up, go on from here instead of rushing to catch up.
            offset_s = max(offset_s, time.monotonic() - time_s - _SLIP_S)
            self._attend(time_s + offset_s, stop)
            if stop.is_set():
                return
            self._publish(self._into_rings(item) if isinstance(item, StoredBundle) else item)
        self._attend(time.monotonic() + LEAD_OUT_S, stop)

    def _streams(self, progress: Progress) -> Iterator[Iterator[Message | StoredBundle]]:
        recording = self._recording
        yield tracked(recording.bundles(partial=True), "Replaying", recording.count(Bundle), progress)
        for topic in self._topics:
            if topic.type is not Bundle:
                yield (message for message in recording.messages(topic.type) if message.seq >= 0)

    def _into_rings(self, stored: StoredBundle) -> Bundle:
        frames = {}
        for camera, pixels in stored.frames.items():
            slot, stamp = self._rings[camera].write(pixels)
            place = {"ring": self._rings[camera].name, "slot": slot, "stamp": stamp}
            frames[camera] = msgspec.structs.replace(stored.header.frames[camera], **place)
        self._run = stored.run
        return msgspec.structs.replace(stored.header, frames=frames, absent=stored.absent)

    def _publish(self, message: Message) -> None:
        if isinstance(message, Health):
            self._health = message
        topic = TOPIC_OF[type(message)]
        self._publishers[topic.service].forward(
            topic.name, codec.encode(message, sent_ns=time.monotonic_ns())
        )

    def _attend(self, until_s: float, stop: threading.Event) -> None:
        while not stop.is_set():
            wait_s = _IDLE_S if self.paused else min(max(until_s - time.monotonic(), 0), _IDLE_S)
            if self._server.socket.poll(math.ceil(1000 * wait_s)):
                for request in self._server.requests():
                    self._answer(request)
            if not self.paused and time.monotonic() >= until_s:
                return

    def _answer(self, request: Request) -> None:
        if isinstance(request.command, Describe):
            health = msgspec.structs.replace(self._health, state="stopped" if self.paused else "running")
            request.answer(Description(self._run, self._recording.manifest.rig, health))
        elif isinstance(request.command, Start | Stop):
            self.paused = isinstance(request.command, Stop)
            request.answer(self._health.settings)
        else:
            request.refuse(
                "This is a replay, which can only be started and stopped. Use the live rig for that."
            )

    def _ring(self, camera: str, width: int, height: int) -> ring.Ring:
        rate_hz = min(self._recording.manifest.rate_hz * self._speed, 4 * self._recording.manifest.rate_hz)
        wanted = math.ceil(self._recording.rig.acquisition.ring_s * rate_hz)
        slots = max(8, min(wanted, self._recording.count(Bundle)))
        name = ring.new_name(camera)
        ring.create_ring(self._runtime, name, slots, height, width)
        self._resources.callback((ring.FOLDER / name).unlink, missing_ok=True)
        return ring.Ring(name, writable=True)

    def _made_up_health(self, first: Bundle) -> Health:
        """Imported footage has none."""
        manifest = self._recording.manifest
        return Health(
            t_ns=manifest.start_ns,
            state="running",
            settings=Settings(manifest.rate_hz, first.exposure_us, first.gain_db, (first.leds,)),
            subject=manifest.subject,
            bundles=0,
            lost={},
            devices={},
            t_uncertainty_ns=None,
            wall_ns=manifest.wall_ns,
            simulated=manifest.simulated,
        )


def _published_ns(item: Message | StoredBundle) -> int:
    message = item.header if isinstance(item, StoredBundle) else item
    return message.sent_ns or message.t_ns
