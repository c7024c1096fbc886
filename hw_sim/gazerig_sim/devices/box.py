"""The trigger box. One conformance suite holds this model and the firmware to the same behaviour."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

from gazerig_protocol.wire import box
from gazerig_protocol.wire.box import Line, Status
from gazerig_sim.agenda import Agenda
from gazerig_sim.devices.oscillator import Oscillator

_RESONATOR_SKEW = 0.005
_HOLD_OFF_S = {Line.BUTTON: 0.005, Line.PHOTODIODE: 0.002}


@dataclass(frozen=True)
class Flash:
    """One pulse, as the wires carry it."""

    t_ns: int
    trigger_ns: int
    flash_ns: int
    leds: int


@dataclass
class Wires:
    serial: Callable[[bytes], None]
    pulse: Callable[[Flash], None]
    sync: Callable[[int], None]
    stimulus: Callable[[bool], None] = lambda level: None


@dataclass
class _Life:
    """Everything that a reset forgets."""

    clock: Oscillator
    fed_ns: int
    parser: box.Parser = field(default_factory=box.Parser)
    run: box.Run | None = None
    period_ticks: int = 0
    extra_ticks: int = 0
    masks: bytes = b"\0"
    mask_index: int = 0
    next_pulse: int = 0
    edge_seq: int = 0
    last_ack: box.Ack = field(default_factory=lambda: box.Ack(0, Status.OK))
    scheduled: box.Raise | None = None
    raised: box.Raise | None = None
    reported: dict[Line, bool] = field(default_factory=dict)
    held_off: set[Line] = field(default_factory=set)


class Box:
    def __init__(self, agenda: Agenda, rng: random.Random, wires: Wires) -> None:
        self._agenda = agenda
        self._rng = rng
        self._wires = wires
        self._skew = rng.uniform(-_RESONATOR_SKEW, _RESONATOR_SKEW)
        self._levels = dict.fromkeys(_HOLD_OFF_S, False)
        self._life: _Life | None = None

    def power_on(self) -> None:
        now_ns = self._agenda.now_ns
        self._life = _Life(Oscillator(self._rng, now_ns, self._skew, 0), now_ns)
        self._send(box.Identity(box.VERSION, booted=True))

    def power_off(self) -> None:
        self._life = None

    def excuse(self, stall_ns: int) -> None:
        """The simulator was not listening, so the host is not to blame for this much silence."""
        if self._life:
            self._life.fed_ns = min(self._life.fed_ns + stall_ns, self._agenda.now_ns + stall_ns)

    def receive(self, chunk: bytes) -> None:
        if not (life := self._life):
            return
        for packet in life.parser.feed(chunk):
            if isinstance(packet, box.Ping):
                life.fed_ns = self._agenda.now_ns
                if packet.sync:
                    self._wires.sync(self._agenda.now_ns)
                self._send(box.Pong(packet.id, self._ticks(life), bool(life.run), life.next_pulse))
            elif isinstance(packet, box.Hello):
                self._halt(life)
                self._lower(life, life.raised)
                life.last_ack = box.Ack(0, Status.OK)
                self._send(box.Identity(box.VERSION, booted=False))
            elif isinstance(packet, box.Order):
                if packet.id != life.last_ack.id:
                    life.last_ack = box.Ack(packet.id, self._obey(life, packet))
                self._send(life.last_ack)

    def set_input(self, line: Line, level: bool) -> None:
        """The first edge is stamped at once. Bounces within the hold-off are not reported."""
        self._levels[line], life = level, self._life
        if life and line not in life.held_off and level != life.reported.get(line, False):
            life.reported[line] = level
            life.held_off.add(line)
            self._edge(life, line, level)

            def listen_again() -> None:
                life.held_off.discard(line)
                self.set_input(line, self._levels[line])

            self._agenda.after(_HOLD_OFF_S[line], listen_again)

    def _obey(self, life: _Life, order: box.Order) -> Status:
        if isinstance(order, box.Run):
            if not _allowed(order.period_ticks, order.trigger_ticks, order.flash_ticks):
                return Status.OUT_OF_RANGE
            if life.run:
                return Status.WRONG_STATE
            life.run, life.period_ticks, life.extra_ticks = order, order.period_ticks, 0
            life.fed_ns = self._agenda.now_ns
            self._plan_pulse(life, order, self._long_ticks(life) + box.FIRST_PULSE_TICKS)
        elif isinstance(order, box.Halt):
            self._halt(life)
        elif isinstance(order, box.Raise):
            return self._obey_raise(life, order)
        elif not life.run:
            return Status.WRONG_STATE
        elif isinstance(order, box.Pace):
            if not _allowed(order.period_ticks, life.run.trigger_ticks, life.run.flash_ticks):
                return Status.OUT_OF_RANGE
            life.period_ticks, life.extra_ticks = order.period_ticks, order.extra_ticks
        elif 1 <= order.length <= box.MAX_PATTERNS:
            life.masks, life.mask_index = order.masks[: order.length], 0
        else:
            return Status.OUT_OF_RANGE
        return Status.OK

    def _obey_raise(self, life: _Life, order: box.Raise) -> Status:
        if not box.MIN_WIDTH_TICKS <= order.width_ticks <= box.MAX_FIRE_TICKS:
            return Status.OUT_OF_RANGE
        if life.raised or life.scheduled or (order.at_pulse and not life.run):
            return Status.WRONG_STATE
        if not order.at_pulse:
            self._raise(life, order)
        elif (order.pulse - life.next_pulse) % box.COUNT_WRAP >= box.COUNT_WRAP // 2:
            return Status.TOO_LATE
        else:
            life.scheduled = order
        return Status.OK

    def _halt(self, life: _Life) -> None:
        life.run, life.scheduled, life.masks, life.mask_index = None, None, b"\0", 0

    def _plan_pulse(self, life: _Life, run: box.Run, ticks: int) -> None:
        t_ns = life.clock.when_ns(ticks * box.TICK_NS)

        def pulse() -> None:
            if self._life is not life or life.run is not run:
                return
            silence_ns = t_ns - life.fed_ns
            if silence_ns > box.STOP_AFTER_NS:
                self._halt(life)
                return
            leds = life.masks[life.mask_index] if silence_ns < box.DARK_AFTER_NS else 0
            life.mask_index = (life.mask_index + 1) % len(life.masks)
            tick_ns = box.TICK_NS / (1 + self._skew)
            self._wires.pulse(
                Flash(t_ns, round(run.trigger_ticks * tick_ns), round(run.flash_ticks * tick_ns), leds)
            )
            self._send(box.Pulsed(life.next_pulse, ticks % box.TICKS_WRAP, leds))
            if life.scheduled and life.scheduled.pulse == life.next_pulse:
                self._raise(life, life.scheduled)
            life.next_pulse = (life.next_pulse + 1) % box.COUNT_WRAP
            self._plan_pulse(life, run, ticks + life.period_ticks + life.extra_ticks)
            life.extra_ticks = 0

        self._agenda.at(t_ns, pulse)

    def _raise(self, life: _Life, order: box.Raise) -> None:
        life.raised, life.scheduled = order, None
        self._wires.stimulus(True)
        self._edge(life, Line.STIMULUS, True)
        end_ns = life.clock.when_ns((self._long_ticks(life) + order.width_ticks) * box.TICK_NS)
        self._agenda.at(end_ns, lambda: self._lower(life, order))

    def _lower(self, life: _Life, order: box.Raise | None) -> None:
        if order and life.raised is order and self._life is life:
            life.raised = None
            self._wires.stimulus(False)
            self._edge(life, Line.STIMULUS, False)

    def _edge(self, life: _Life, line: Line, level: bool) -> None:
        self._send(box.Edge(life.edge_seq, line, level, self._ticks(life)))
        life.edge_seq = (life.edge_seq + 1) % 256

    def _long_ticks(self, life: _Life) -> int:
        return round(life.clock.read_ns(self._agenda.now_ns) / box.TICK_NS)

    def _ticks(self, life: _Life) -> int:
        return self._long_ticks(life) % box.TICKS_WRAP

    def _send(self, packet: box.FromBox) -> None:
        self._wires.serial(box.pack(packet))


def _allowed(period_ticks: int, trigger_ticks: int, flash_ticks: int) -> bool:
    longest = min(box.MAX_FLASH_TICKS, period_ticks * box.MAX_DUTY)
    return box.MIN_PERIOD_TICKS <= period_ticks <= box.MAX_PERIOD_TICKS and all(
        box.MIN_WIDTH_TICKS <= width <= longest for width in (trigger_ticks, flash_ticks)
    )
