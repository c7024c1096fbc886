"""The daemon's end of one camera."""

import threading
import time

from gazerig_daemon.camera import rings
from gazerig_daemon.camera.notes import Applied, Apply, Counters, Grabbed, Limits, Setup
from gazerig_daemon.child import Child
from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_daemon.station import Hub, Station
from gazerig_protocol.messages.acquisition import DeviceEvent, Settings
from gazerig_protocol.rig import Camera
from gazerig_protocol.ring import FOLDER, new_name
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE

RATE_ROUNDING = 1.005  #: A rate this little over a camera's top rate means its top rate.

_CONNECT_S = 30
_APPLY_NS = 15_000_000_000
_SILENCE_S = 2.0
_BACKLOG_NS = 3_000_000


def setup_of(camera: Camera, sdk: str) -> Setup:
    return Setup(
        sdk, camera.serial, camera.sensor.size_px, camera.offset_px, camera.size_px, camera.trigger_line
    )


class CameraProcess(Child):
    applied: Applied


class CameraStation(Station[CameraProcess]):
    def __init__(self, hub: Hub, camera: Camera, settings: Settings) -> None:
        super().__init__(f"camera:{camera.name}", hub)
        self.camera = camera
        self.limits: Limits | None = None  #: As last seen, so that they are known while it is offline.
        self._settings = settings
        self._wanted = Apply(
            settings.exposure_us,
            settings.gain_db,
            new_name(camera.name),
            rings.slots_for(hub.rig, settings.rate_hz),
        )
        self._sent = self._wanted
        self._sent_ns = 0
        self._answered_pulses = 0

    @property
    def settled(self) -> bool:
        """Whether triggering should go ahead: the camera is as asked, or it is known to be away."""
        return self.driver.applied.request == self._wanted if self.driver else self.tried

    def request(self, settings: Settings) -> None:
        self._settings = settings
        ring, slots = self._wanted.ring, rings.slots_for(self.hub.rig, settings.rate_hz)
        if slots > self._wanted.slots:
            ring = new_name(self.camera.name)
        self._wanted = Apply(settings.exposure_us, settings.gain_db, ring, max(slots, self._wanted.slots))

    def objection(self, settings: Settings) -> str | None:
        """Why this camera cannot run so."""
        if self.limits and settings.rate_hz > self.limits.max_rate_hz * RATE_ROUNDING:
            width, height = self.camera.size_px
            return (
                f"Camera {self.camera.name} reads out {width} x {height} pixels at up to "
                f"{self.limits.max_rate_hz:.1f} Hz, not {settings.rate_hz:g}. Lower the rate, or give it "
                "a roi with fewer rows; and check that it is on a USB 3 port."
            )
        if self.limits and settings.gain_db > self.limits.max_gain_db + 1e-3:
            return (
                f"Camera {self.camera.name} has up to {self.limits.max_gain_db:.2f} dB of gain. Ask for less."
            )
        return None

    def connect(self, stop: threading.Event) -> CameraProcess:
        environment = {ENVIRONMENT_VARIABLE: str(self.hub.runtime.folder)}
        process = CameraProcess("gazerig_daemon.camera.worker", Applied | Grabbed | Counters, environment)
        try:
            process.send(setup_of(self.camera, self.hub.rig.sdk.pyspin))
            process.send(self._wanted)
            process.applied = process.wait_for_note(_CONNECT_S, stop)
            self.limits = process.applied.limits
            if objection := self.objection(self._settings):
                raise Misconfigured(objection)
        except DeviceError:
            process.close()
            raise
        return process

    def joined(self, driver: CameraProcess) -> str:
        self._sent = driver.applied.request
        self._answered_pulses = self.hub.bundler.seen
        self.hub.bundler.camera_online(self.camera.name)
        self.watch(driver.fileno())
        return driver.applied.limits.description

    def left(self) -> None:
        self.hub.bundler.camera_offline(self.camera.name)

    def read(self, driver: CameraProcess) -> None:
        bundler = self.hub.bundler
        while note := driver.receive():
            if type(note) is Grabbed:
                bundler.add_frame(self.camera.name, note.frame, note.whole)
                self._answered_pulses = bundler.seen
                if time.monotonic_ns() - note.frame.arrival_ns < _BACKLOG_NS:
                    return  # A fresh frame has nothing queued behind it, so spare the bundle a system call.
            elif type(note) is Applied:
                if note.request.ring != driver.applied.request.ring:
                    (FOLDER / driver.applied.request.ring).unlink(missing_ok=True)
                    self._ring_event(True, "a new ring is in use")
                driver.applied = note
            else:
                dict.update(self.counters, note.counts)

    def attend(self, driver: CameraProcess, now_ns: int) -> None:
        if self._sent != self._wanted:
            self._sent, self._sent_ns = self._wanted, now_ns
            driver.send(self._wanted)
        elif driver.applied.request != self._sent and now_ns - self._sent_ns > _APPLY_NS:
            raise DeviceError("it hung while taking new settings")
        # Counting pulses tells a silent camera from a stopped train, and from a stall of our own.
        if self.hub.bundler.seen - self._answered_pulses > _SILENCE_S * max(self._settings.rate_hz, 10):
            raise DeviceError("it sends no frames while triggered. Check its trigger wire and USB cable")

    def check_ring(self) -> None:
        """Mapped memory outlives its name, but a new client needs the name to find it."""
        wanted = self._wanted
        if self.driver and self.settled and not (FOLDER / wanted.ring).exists():
            self._ring_event(False, f"something removed {FOLDER / wanted.ring}")
            self._wanted = Apply(wanted.exposure_us, wanted.gain_db, new_name(self.camera.name), wanted.slots)

    def _ring_event(self, online: bool, detail: str) -> None:
        device = f"ring:{self.camera.name}"
        self.hub.publish(DeviceEvent(t_ns=time.monotonic_ns(), device=device, online=online, detail=detail))
