"""An MTi-G-700 as its serial port shows it."""

import random
import struct
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gazerig_protocol.wire import mtdata, xbus
from gazerig_protocol.wire.mtdata import Xdi
from gazerig_protocol.wire.xbus import Mid
from gazerig_sim.agenda import Agenda
from gazerig_sim.devices.imu_sensor import ImuSensor
from gazerig_sim.devices.oscillator import Oscillator

_DEVICE_ID = bytes.fromhex("07700123")
_PROFILES = {1: "General", 2: "GeneralNoBaro", 3: "GeneralMag", 4: "Automotive", 9: "HighPerformanceEDR"}
_FIXED_REPLIES: dict[int, bytes] = {
    Mid.DEVICE_ID: _DEVICE_ID,
    Mid.INIT: _DEVICE_ID,
    Mid.PRODUCT_CODE: b"MTi-G-700-2A5G4".ljust(20),
    Mid.HARDWARE: bytes([2, 0]),
    Mid.FIRMWARE: bytes([1, 4, 12]) + bytes(8),
    Mid.CONFIGURATION: (_DEVICE_ID + bytes(92) + b"\0\1" + _DEVICE_ID).ljust(118, b"\0"),
    Mid.EMTS: bytes(1320),
    Mid.FILTER_PROFILES: b"".join(bytes([n, 3]) + name.encode().ljust(20) for n, name in _PROFILES.items()),
}
_RATES_HZ = (400, 200, 100, 80, 50, 40, 25, 20, 16, 10, 8, 5, 4, 2, 1)
_TIMED = (Xdi.QUATERNION, Xdi.ACCELERATION, Xdi.RATE_OF_TURN)
_LAYOUTS: dict[int, struct.Struct] = {
    xdi: struct.Struct(">HB" + layout)
    for xdi, layout in zip(
        (Xdi.PACKET_COUNTER, Xdi.SAMPLE_TIME_FINE, Xdi.STATUS_WORD, *_TIMED),
        ("H", "I", "I", "4f", "3f", "3f"),
        strict=True,
    )
}
_INVALID_MESSAGE, _INVALID_PARAMETER, _DATA_OVERFLOW, _INVALID_PROFILE = b"\x04", b"\x21", b"\x29", b"\x31"
_LEGACY_DATA = 0x32
_SEND_LATEST = 8
_BOOT_S, _WAKE_UP_S = 1.3, 0.5
_BLIND_SAMPLES = 2  # The first messages lack orientation.
_FILTER_SETTLES_NS = 2_000_000_000


@dataclass
class StoredSettings:
    """Settings that outlive a reset. The defaults are the factory's."""

    baud: int = 115200
    outputs: dict[int, int] = field(
        default_factory=lambda: {
            Xdi.PACKET_COUNTER: 0xFFFF,
            Xdi.SAMPLE_TIME_FINE: 0xFFFF,
            Xdi.QUATERNION: 100,
        }
    )
    strings: bytes = bytes(2)
    profile: int = 1
    sync: bytes = xbus.SYNC_SETTING.pack(9, 1, 1, 0, 0, 0, 0, 1000)


class Imu:
    def __init__(
        self,
        agenda: Agenda,
        rng: random.Random,
        sensor: ImuSensor,
        stored: StoredSettings,
        send: Callable[[bytes], None],
        capture: Sequence[xbus.Packet] = (),
    ) -> None:
        """With a `capture`, it sends those messages, in a loop, instead of its own."""
        self.stored = stored
        self.baud = stored.baud
        self.stubborn = False  #: Streams on and ignores GoToConfig until it is reset, as some do.
        self.splitting = False  #: Sends a sample's items in two messages, as some do at some rates.
        self.babbling = False  #: Puts an overflow error and a legacy data message before every reply.
        self.on_reset: Callable[[], None] = lambda: None
        self._agenda = agenda
        self._rng = rng
        self._sensor = sensor
        self._write = send
        self._capture = capture
        self._parser = xbus.Parser()
        self._edges_ns: deque[int] = deque(maxlen=64)
        self._state = "off"
        self._epoch = 0  # Grows with each change of state, to void what the last one had planned.
        self._counter = rng.randrange(mtdata.COUNTER_WRAP)
        self._restart_clock()

    def power_on(self, *, booted: bool = False) -> None:
        self.baud, self.stubborn = self.stored.baud, False
        self._restart_clock()
        if booted:
            self._measure()
        else:
            self._enter("off")
            self._later(_BOOT_S, self._wake_up)

    def power_off(self) -> None:
        self._enter("off")

    def sync_edge(self, t_ns: int) -> None:
        self._edges_ns.append(t_ns)

    def receive(self, chunk: bytes) -> None:
        for mid, payload, _ in self._parser.feed(chunk, last=True):
            if self._state == "waking" and mid == Mid.WAKE_UP + 1:
                self._enter("config")
            elif self._state in ("off", "waking") or (mid == Mid.GO_TO_CONFIG and self.stubborn):
                continue
            elif mid == Mid.RESET:
                self._send(mid + 1)
                self.power_on()
                self.on_reset()
            elif mid == Mid.GO_TO_CONFIG:
                self._enter("config")
                self._send(mid + 1)
            elif self._state == "config" and mid == Mid.GO_TO_MEASUREMENT:
                self._send(mid + 1)
                self._measure()
            elif self._state == "config":
                self._send(*self._configure(mid, payload))
            else:
                self._send(Mid.ERROR, _INVALID_MESSAGE)

    def _configure(self, mid: int, payload: bytes) -> tuple[int, bytes]:
        if mid in _FIXED_REPLIES:
            return mid + 1, _FIXED_REPLIES[mid]
        stored = self.stored
        if payload and (error := self._store(mid, payload)):
            return Mid.ERROR, error
        values: dict[int, bytes] = {
            Mid.OUTPUT_CONFIGURATION: b"".join(
                xbus.OUTPUT.pack(*output) for output in stored.outputs.items()
            ),
            Mid.BAUD: bytes([xbus.BAUD_CODES[stored.baud]]),
            Mid.STRING_OUTPUT: stored.strings,
            Mid.FILTER_PROFILE: bytes([3, stored.profile]),
            Mid.SYNC_SETTINGS: stored.sync,
        }
        if mid not in values:
            return Mid.ERROR, _INVALID_MESSAGE
        return mid + 1, values[mid] if not payload or mid == Mid.OUTPUT_CONFIGURATION else b""

    def _store(self, mid: int, payload: bytes) -> bytes | None:
        stored, bauds = self.stored, {bytes([code]): baud for baud, code in xbus.BAUD_CODES.items()}
        if mid == Mid.OUTPUT_CONFIGURATION and not len(payload) % xbus.OUTPUT.size:
            stored.outputs = {
                xdi: next(r for r in _RATES_HZ if r <= (rate_hz or 400)) if xdi in _TIMED else 0xFFFF
                for xdi, rate_hz in xbus.OUTPUT.iter_unpack(payload)
                if xdi in _LAYOUTS
            }
        elif mid == Mid.BAUD and payload in bauds:
            stored.baud = bauds[payload]
        elif mid == Mid.STRING_OUTPUT and len(payload) == 2:
            stored.strings = payload
        elif mid == Mid.FILTER_PROFILE:
            if payload[-1] not in _PROFILES:
                return _INVALID_PROFILE
            stored.profile = payload[-1]
        elif mid == Mid.SYNC_SETTINGS and not len(payload) % xbus.SYNC_SETTING.size:
            stored.sync = payload if payload[2] else b""
        else:
            return _INVALID_PARAMETER
        return None

    def _restart_clock(self) -> None:
        start_ns = self._rng.randrange(mtdata.TICKS_WRAP) * mtdata.TICK_NS
        self._clock = Oscillator(self._rng, self._agenda.now_ns, self._rng.uniform(-15e-6, 15e-6), start_ns)
        self._sensor.restart(self._agenda.now_ns)

    def _enter(self, state: str) -> None:
        self._state = state
        self._epoch += 1

    def _later(self, delay_s: float, action: Callable[[], None]) -> None:
        self._at(self._agenda.now_ns + round(delay_s * 1e9), action)

    def _at(self, t_ns: int, action: Callable[[], None]) -> None:
        epoch = self._epoch
        self._agenda.at(t_ns, lambda: action() if epoch == self._epoch else None)

    def _send(self, mid: int, payload: bytes = b"") -> None:
        if self.babbling and mid != Mid.DATA:
            self._write(xbus.pack(Mid.ERROR, _DATA_OVERFLOW) + xbus.pack(_LEGACY_DATA, bytes(18)))
        self._write(xbus.pack(mid, payload))

    def _wake_up(self) -> None:
        def unanswered() -> None:
            self._send(Mid.CONFIGURATION + 1, _FIXED_REPLIES[Mid.CONFIGURATION])
            self._send(Mid.EMTS + 1, _FIXED_REPLIES[Mid.EMTS])
            self._measure()

        self._enter("waking")
        self._send(Mid.WAKE_UP)
        self._later(_WAKE_UP_S, unanswered)

    def _measure(self) -> None:
        self._enter("measuring")
        self._edges_ns.clear()
        self._settled_ns = self._agenda.now_ns + _FILTER_SETTLES_NS
        rate_hz = max((self.stored.outputs.get(xdi, 0) for xdi in _TIMED), default=0)
        if self._capture:
            self._later(0.01, lambda: self._replay(0, None))
        elif rate_hz and not any(self.stored.strings) and _SEND_LATEST not in self.stored.sync[::12]:
            step_ticks = 10_000 // rate_hz
            first = self._clock.read_ns(self._agenda.now_ns) // mtdata.TICK_NS + step_ticks
            self._plan_sample(first, step_ticks, -_BLIND_SAMPLES)

    def _plan_sample(self, ticks: int, step_ticks: int, index: int) -> None:
        t_ns = self._clock.when_ns(ticks * mtdata.TICK_NS)

        def sample() -> None:
            payloads = self._payloads(t_ns, ticks, blind=index < 0)
            overflows = sum(len(payload) + 5 for payload in payloads) * 10 * 10_000 / step_ticks > self.baud
            for payload in payloads:
                self._send(*(Mid.ERROR, _DATA_OVERFLOW) if overflows else (Mid.DATA, payload))
            self._plan_sample(ticks + step_ticks, step_ticks, index + 1)

        self._at(t_ns, sample)

    def _payloads(self, t_ns: int, ticks: int, blind: bool) -> list[bytes]:
        status = 0x3 if t_ns > self._settled_ns else 0x1
        while self._edges_ns and self._edges_ns[0] <= t_ns:
            self._edges_ns.popleft()
            status |= mtdata.SYNC_IN_MARKER * (self.stored.sync[:3] == xbus.MARK_RISING_SYNC_IN[:3])
        measured, payloads = self._sensor.measure(t_ns), []
        without_orientation, without_motion = {Xdi.QUATERNION}, {Xdi.ACCELERATION, Xdi.RATE_OF_TURN}
        parts = [without_motion, without_orientation] if self.splitting else [set()]
        for left_out in [without_orientation] if blind else parts:
            self._counter = (self._counter + 1) % mtdata.COUNTER_WRAP
            items = ([self._counter], [ticks % mtdata.TICKS_WRAP], [status], *measured)
            values = dict(zip(_LAYOUTS, items, strict=True))
            wanted = (xdi for xdi in self.stored.outputs if xdi not in left_out)
            payloads.append(b"".join(_LAYOUTS[x].pack(x, _LAYOUTS[x].size - 3, *values[x]) for x in wanted))
        return payloads

    def _replay(self, index: int, newest_ticks: int | None) -> None:
        """Keeps the capture's own pace, but not its long gaps."""
        self._send(Mid.DATA, self._capture[index].payload)
        index = (index + 1) % len(self._capture)
        reading, delay_s = self._capture[index].reading, 0.0 if index else 0.01
        if reading and reading.sample_time_fine is not None and any(reading[3:]):
            step_s = (reading.sample_time_fine - (newest_ticks or 0)) * mtdata.TICK_NS / 1e9
            delay_s, newest_ticks = step_s if 0 <= step_s < 0.2 else 0.01, reading.sample_time_fine
        self._later(delay_s, lambda: self._replay(index, newest_ticks))
