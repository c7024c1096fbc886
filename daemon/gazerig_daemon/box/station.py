"""The daemon's end of the box: its pulses go to the bundler, and its edges onto the bus."""

import threading
import time
from collections.abc import Callable
from typing import Literal

from gazerig_daemon.box.port import BoxPort
from gazerig_daemon.box.session import BoxSession
from gazerig_daemon.box.stimulus_line import StimulusLine
from gazerig_daemon.station import Hub, Station
from gazerig_daemon.timing.matcher import Pulse
from gazerig_protocol.messages.acquisition import Settings, Trigger
from gazerig_protocol.wire import box

_LINES: tuple[Literal["stimulus", "button", "photodiode"], ...] = ("stimulus", "button", "photodiode")


class BoxStation(Station[BoxPort]):
    def __init__(self, hub: Hub, on_sync_edge: Callable[[int], None]) -> None:
        super().__init__("box", hub)
        self.session: BoxSession | None = None
        self.counting: Settings | None = None  #: What pulses are bundled under; None while they only prime.
        self.stimulus_line = StimulusLine(hub.bundler)
        self.synced = on_sync_edge

    def connect(self, stop: threading.Event) -> BoxPort:
        return BoxPort(self.hub.rig.trigger_box.port, stop)

    def joined(self, driver: BoxPort) -> str:
        imus = self.hub.rig.imu, self.hub.rig.platform_imu
        self.session = BoxSession(driver.write, self, any(imu and imu.sync_wired for imu in imus))
        self.watch(driver.fileno())
        return f"firmware {box.VERSION} on {driver.path}"

    def left(self) -> None:
        self.session = self.counting = None
        self.stimulus_line.abandon("The trigger box went offline before it confirmed the trigger.")

    def read(self, driver: BoxPort) -> None:
        if self.session:
            chunk = driver.read()
            self.session.receive(chunk, time.monotonic_ns())

    def attend(self, driver: BoxPort, now_ns: int) -> None:
        if session := self.session:
            session.tick(time.monotonic_ns())
            self.stimulus_line.step(session, self.counting, now_ns)
            self.counters["skipped_bytes"] = session.parser.skipped_bytes
            self.counters["missed_edges"] = session.missed_edges

    def pulsed(self, pulse: Pulse) -> None:
        if self.session:
            self.hub.bundler.add_pulse(pulse, self.session.clock.fit, self.counting)

    def edged(self, edge: box.Edge, t_ns: int, uncertainty_ns: int) -> None:
        ours = edge.line == box.Line.STIMULUS
        trigger = Trigger(
            t_ns=t_ns,
            line=_LINES[edge.line],
            level=edge.level,
            t_uncertainty_ns=uncertainty_ns,
            box_ticks=edge.ticks,
            label=self.stimulus_line.label if ours else "",
        )
        self.hub.publish(trigger)
        if ours and self.session:
            self.stimulus_line.edged(trigger)
            self.stimulus_line.step(self.session, self.counting, time.monotonic_ns())
