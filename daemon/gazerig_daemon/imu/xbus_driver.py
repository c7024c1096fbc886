"""The MTi-G-700 over XBus, with nothing but a serial port."""

import threading
import time
from collections import deque

from gazerig_daemon.errors import DeviceError, Misconfigured
from gazerig_daemon.serial_port import SerialPort
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import xbus
from gazerig_protocol.wire.mtdata import Reading, Xdi
from gazerig_protocol.wire.xbus import Mid

_EVERY_MESSAGE = 0xFFFF
_RESEND_S = 0.1
_REPLY_S = 1.0
_PROBE_S = 0.35
_BOOT_S = 2.5
_OVERFLOWS = (b"\x29", b"\x2a")  # These concern the data stream, not our request.
_FULL_READ = 4000


class XbusDriver:
    def __init__(self, imu: Imu, stop: threading.Event) -> None:
        self._imu = imu
        self._stop = stop
        self._parser = xbus.Parser()
        self._inbox: deque[xbus.Packet] = deque()
        self._port = SerialPort(imu.port, imu.baud)
        try:
            self._reach_config_state()
            self.description = self._identify()
            self._configure()
            self._ask(Mid.GO_TO_MEASUREMENT)
        except DeviceError:
            self._port.close()
            raise

    @property
    def skipped_bytes(self) -> int:
        return self._parser.skipped_bytes

    def read(self) -> list[tuple[list[Reading], int]]:
        chunk = data = self._port.read()
        while len(chunk) > _FULL_READ:
            data += (chunk := self._port.read())
        arrival_ns = time.monotonic_ns()
        packets = self._parser.feed(data)
        if self._inbox:
            packets = [*self._inbox, *packets]
            self._inbox.clear()
        readings = []
        for mid, payload, reading in packets:
            if reading:
                readings.append(reading)
            elif mid == Mid.WAKE_UP and not payload:
                raise DeviceError("it restarted. If this recurs, check its power")
        return [(readings, arrival_ns)] if readings else []

    def close(self) -> None:
        self._port.close()

    def _reach_config_state(self) -> None:
        """Whatever the device sent before it acknowledges is discarded: it may be minutes old."""
        wanted = self._imu.baud
        bauds = [wanted, *(baud for baud in xbus.BAUD_CODES if baud != wanted)]
        # Outwait a boot before resetting: on direct USB a reset removes the port, and we start over.
        probes = [*((baud, _PROBE_S) for baud in bauds), (wanted, _BOOT_S)]
        found = next((baud for baud, timeout_s in probes if self._answers_at(baud, timeout_s)), None)
        if found is None:
            # After some power-ups the device streams on and ignores us until it is reset.
            for baud in bauds:
                self._port.set_baud(baud)
                self._port.write(xbus.pack(Mid.RESET))
                self._stop.wait(0.02)
            found = next(
                (baud for baud, timeout_s in probes[::-1] if self._answers_at(baud, timeout_s)), None
            )
        if found is not None and found != wanted:
            self._ask(Mid.BAUD, bytes([xbus.BAUD_CODES[wanted]]))
            self._port.write(xbus.pack(Mid.RESET))
            self._stop.wait(0.05)
            found = wanted if self._answers_at(wanted, _BOOT_S) else None
        if found is None:
            raise DeviceError(
                f"nothing on {self._imu.port} answers as an MTi. Check the port, or power-cycle it"
            )

    def _answers_at(self, baud: int, timeout_s: float) -> bool:
        self._port.set_baud(baud)
        return self._exchange(Mid.GO_TO_CONFIG, b"", timeout_s) is not None

    def _identify(self) -> str:
        product = self._ask(Mid.PRODUCT_CODE).decode("ascii", "replace").strip(" \0")
        firmware = ".".join(map(str, self._ask(Mid.FIRMWARE)[:3]))
        return f"{product} {self._ask(Mid.DEVICE_ID).hex().upper()}, firmware {firmware}"

    def _configure(self) -> None:
        """Settings go straight to flash memory, so each is read first and written only if it differs."""
        imu = self._imu
        if any(self._ask(Mid.STRING_OUTPUT)):
            self._ask(Mid.STRING_OUTPUT, bytes(2))
        wanted = dict.fromkeys((Xdi.PACKET_COUNTER, Xdi.SAMPLE_TIME_FINE, Xdi.STATUS_WORD), _EVERY_MESSAGE)
        wanted |= dict.fromkeys((Xdi.QUATERNION, Xdi.ACCELERATION, Xdi.RATE_OF_TURN), imu.rate_hz)
        if not _grants(self._ask(Mid.OUTPUT_CONFIGURATION), wanted):
            request = b"".join(xbus.OUTPUT.pack(*output) for output in wanted.items())
            if not _grants(self._ask(Mid.OUTPUT_CONFIGURATION, request), wanted):
                raise Misconfigured(f"it will not send orientation at {imu.rate_hz} Hz. Lower rate_hz")
        if self._ask(Mid.FILTER_PROFILE)[-1:] != bytes([imu.filter_profile]):
            profiles = [kind for kind in self._ask(Mid.FILTER_PROFILES)[::22] if kind]
            if imu.filter_profile not in profiles:
                raise Misconfigured(f"its filter profiles are {profiles}. Put one of them in the rig file")
            self._ask(Mid.FILTER_PROFILE, imu.filter_profile.to_bytes(2, "big"))
        # Any other sync function must go: one of them makes the device look dead.
        if self._ask(Mid.SYNC_SETTINGS) != (xbus.MARK_RISING_SYNC_IN if imu.sync_wired else b""):
            self._ask(Mid.SYNC_SETTINGS, xbus.MARK_RISING_SYNC_IN if imu.sync_wired else xbus.NO_SYNC)

    def _ask(self, mid: Mid, payload: bytes = b"") -> bytes:
        for _ in range(2):
            if (reply := self._exchange(mid, payload, _REPLY_S)) is not None:
                return reply
        raise DeviceError(f"it did not answer {mid.name}. Check its cable, or power-cycle it")

    def _exchange(self, mid: Mid, payload: bytes, timeout_s: float) -> bytes | None:
        """A request's reply, skipping all else. Only `GO_TO_CONFIG` is repeated, and survives errors."""
        insisting = mid == Mid.GO_TO_CONFIG
        deadline_s, send_s = time.monotonic() + timeout_s, 0.0
        while (now_s := time.monotonic()) < deadline_s:
            if now_s >= send_s:
                self._port.write(xbus.pack(mid, payload))
                send_s = now_s + (_RESEND_S if insisting else timeout_s)
            if self._stop.wait(0.003):
                raise DeviceError("the daemon is stopping")
            self._inbox += self._parser.feed(self._port.read())
            while self._inbox:
                reply = self._inbox.popleft()
                if reply.mid == mid + 1:
                    return reply.payload
                if reply.mid == Mid.ERROR and not insisting and reply.payload[:1] not in (b"", *_OVERFLOWS):
                    cause = xbus.ERRORS.get(reply.payload[0], f"error {reply.payload.hex()}")
                    raise DeviceError(
                        f"it refused {mid.name}: {cause}. Check the rig file, or power-cycle it"
                    )
        # Noise that looked like the start of a long frame may be hiding the reply.
        hidden = [reply.payload for reply in self._parser.feed(b"", last=True) if reply.mid == mid + 1]
        return hidden[0] if hidden else None


def _grants(reply: bytes, wanted: dict[Xdi, int]) -> bool:
    granted = dict(xbus.OUTPUT.iter_unpack(reply[: len(reply) - len(reply) % xbus.OUTPUT.size]))
    return granted.keys() == wanted.keys() and all(
        rate_hz in (_EVERY_MESSAGE, granted[xdi]) for xdi, rate_hz in wanted.items()
    )
