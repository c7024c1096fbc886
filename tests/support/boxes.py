"""The real firmware in simavr and the simulated box, behind one test bench with a fake clock."""

import random
import subprocess
from collections import defaultdict
from functools import partial

from gazerig_protocol.wire import box
from gazerig_sim.agenda import Agenda
from gazerig_sim.devices.box import Box, Wires


class Bench:
    """Keeps what the box has said, and the times in ms at which each of its pins was high."""

    def __init__(self):
        self.now_ms = 0.0
        self.said = []
        self.unread = b""
        self._parser = box.Parser()
        self._edges = defaultdict(list)
        self._id = 0

    def highs(self, pin):
        """Start and width of each finished pulse."""
        edges = self._edges[pin]
        return [(start, end - start) for start, end in zip(edges[::2], edges[1::2], strict=False)]

    def is_high(self, pin):
        return len(self._edges[pin]) % 2 == 1

    def heard(self, kind):
        return [packet for packet in self.said if isinstance(packet, kind)]

    def ask(self, packet):
        before = len(self.said)
        self.write(box.pack(packet))
        self.run(1.5)
        return next(p for p in self.said[before:] if isinstance(p, box.Ack | box.Pong | box.Identity))

    def order(self, kind, *fields):
        self._id = self._id % 255 + 1
        ack = self.ask(kind(self._id, *fields))
        assert ack.id == self._id
        return ack.status

    def run_pinging(self, duration_ms):
        for _ in range(round(duration_ms / 25)):
            self.ask(box.Ping(0, False))
            self.run(23.5)

    def _pin(self, name, level, t_ms):
        if bool(level) != self.is_high(name):
            self._edges[name].append(t_ms)

    def _serial(self, data):
        self.unread += data
        self.said += self._parser.feed(data)


class FirmwareBench(Bench):
    def __init__(self, harness, elf):
        super().__init__()
        self._process = subprocess.Popen(
            [harness, elf], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.run(1)

    def write(self, data):
        print("w", data.hex(), file=self._process.stdin)

    def set_input(self, line, active):
        print("i", 1 + line, int(not active), file=self._process.stdin)

    def run(self, duration_ms):
        print("r", round(1000 * duration_ms), file=self._process.stdin, flush=True)
        self.now_ms += duration_ms
        while (line := self._process.stdout.readline()) != ".\n":
            assert line, "the firmware crashed"
            if line[0].isdigit():
                cycle, name, value = line.split()
                if name == "uart":
                    self._serial(bytes([int(value)]))
                else:
                    self._pin(name, int(value), int(cycle) / 16_000)

    def close(self):
        self._process.communicate()


class SimulatedBench(Bench):
    def __init__(self):
        super().__init__()
        self._agenda = Agenda(0)
        wires = Wires(self._serial, self._pulse, partial(self._hold, "sync", width_ns=10**6), self._stimulus)
        self._box = Box(self._agenda, random.Random(1), wires)
        self._box.power_on()
        self.write, self.set_input = self._box.receive, self._box.set_input

    def run(self, duration_ms):
        self.now_ms += duration_ms
        self._agenda.run_until(round(1e6 * self.now_ms))

    def close(self):
        self._box.power_off()

    def _pulse(self, flash):
        self._hold("trigger", flash.t_ns, flash.trigger_ns)
        for channel in box.CHANNELS[flash.leds]:
            self._hold(f"led{channel}", flash.t_ns, flash.flash_ns)

    def _stimulus(self, level):
        self._pin("stimulus", level, self._agenda.now_ns / 1e6)

    def _hold(self, pin, t_ns, width_ns):
        self._pin(pin, True, t_ns / 1e6)
        self._agenda.at(t_ns + width_ns, partial(self._pin, pin, False, (t_ns + width_ns) / 1e6))
