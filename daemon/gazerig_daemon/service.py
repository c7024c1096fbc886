"""The daemon's main loop: one thread that waits on every device and blocks on none."""

import faulthandler
import gc
import logging
import select
import threading
import time
from contextlib import ExitStack
from typing import Any

from gazerig_daemon import host, light_budget
from gazerig_daemon import settings as rules
from gazerig_daemon.box.station import BoxStation
from gazerig_daemon.camera import rings
from gazerig_daemon.camera.station import CameraStation
from gazerig_daemon.control import Control
from gazerig_daemon.errors import Misconfigured
from gazerig_daemon.imu.station import ImuStation
from gazerig_daemon.inline import InlineServer
from gazerig_daemon.sequencer import Sequencer
from gazerig_daemon.station import Hub, Station
from gazerig_daemon.timing.bundler import Bundler
from gazerig_daemon.timing.pose import HeadPose
from gazerig_protocol.bus import Publisher
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.errors import RigFileError
from gazerig_protocol.lifecycle import Notifier
from gazerig_protocol.messages.acquisition import DAEMON_COMMANDS, Description, Health
from gazerig_protocol.rig import Rig
from gazerig_protocol.runtime import Runtime

log = logging.getLogger(__name__)

_TICK_NS = 25_000_000
_ROUND_EVERY_NS = 100_000_000
_HEALTH_EVERY_NS = 500_000_000
_READY_WITHIN_NS = 20_000_000_000  # After this, run with the devices that there are.
_DRAIN_NS = 1_500_000_000
_TEARDOWN_S = 5.0


def serve(rig: Rig, runtime: Runtime, stop: threading.Event) -> None:
    """Run the rig until `stop` is set, then leave no process, socket or shared memory behind."""
    faulthandler.enable()  # The watchdog's SIGABRT then says where the loop hung.
    if objection := rules.objection(rig, rules.initial(rig)):
        raise RigFileError(f"Cannot run the rig {rig.name}. {objection}")
    with ExitStack() as resources:
        publisher = resources.enter_context(Publisher(runtime, "daemon"))
        rings.remove_orphans()
        resources.callback(rings.remove_orphans)
        rings.require_room(rig, rig.acquisition.rate_hz)
        host.require_usbfs_memory(rig)
        commands = resources.enter_context(CommandServer(runtime, "daemon", DAEMON_COMMANDS))
        resources.enter_context(InlineServer(runtime))
        Daemon(rig, runtime, publisher, commands).run(stop)


class Daemon:
    def __init__(self, rig: Rig, runtime: Runtime, publisher: Publisher, commands: CommandServer) -> None:
        settings = rules.initial(rig)
        pose = HeadPose(rig.imu, rig.platform_imu) if rig.imu else None
        self._bundler = Bundler((camera.name for camera in rig.cameras), pose, rig.simulated)
        self._hub = hub = Hub(rig, runtime, self._bundler, publisher.publish, publisher.wanted)
        self._imus = [
            ImuStation(hub, imu, pose, orientations)
            for imu, orientations in (
                (rig.platform_imu, pose and pose.platform),
                (rig.imu, pose and pose.head),
            )
            if pose and imu and orientations
        ]
        self._box = BoxStation(hub, self._sync_edge)
        self._cameras = [CameraStation(hub, camera, settings) for camera in rig.cameras]
        self._stations: list[Station[Any]] = [self._box, *self._cameras, *self._imus]
        self._sequencer = Sequencer(self._bundler, self._box, self._cameras, settings)
        self._control = Control(hub, self._sequencer, self._box, self._cameras, pose, self._describe)
        self._commands = commands
        self._publisher = publisher
        self._notifier = Notifier()
        self._next_tick_ns = self._next_round_ns = self._next_health_ns = self._reported_bundles = 0
        self._ready_by_ns: int | None = time.monotonic_ns() + _READY_WITHIN_NS
        self._steady = False
        self._logged_warnings: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        self._hub.poller.register(self._commands.fileno(), select.EPOLLIN)
        self._hub.readers[self._commands.fileno()] = self._take_commands
        for station in self._stations:
            station.start()
        gc.freeze()  # Later collections then skip all that start-up made, and stay short.
        try:
            while not stop.is_set():
                self._turn()
            self._notifier.stopping()
            # Every pulse that the box issued still gets its bundle.
            deadline_ns = time.monotonic_ns() + _DRAIN_NS
            while time.monotonic_ns() < deadline_ns:
                self._sequencer.wanted = self._steady = False
                if self._sequencer.state == "stopped" and self._bundler.idle:
                    break
                self._turn()
            self._hub.publish(self._health())
        finally:
            for station in self._stations:
                station.stop()
            deadline_s = time.monotonic() + _TEARDOWN_S
            for station in self._stations:
                station.join(deadline_s)
            self._hub.poller.close()

    def _turn(self) -> None:
        hub, bundler = self._hub, self._bundler
        wait_ns = 0 if self._commands.unsure else self._next_tick_ns - time.monotonic_ns()
        for fd, _ in hub.poller.poll(min(max(wait_ns, 0) / 1e9, 0.002 if bundler.waiting_for_pose else 1)):
            if read := hub.readers.get(fd):
                read()
        now_ns = time.monotonic_ns()
        bundles = bundler.finished(now_ns)
        if bundler.waiting_for_pose:
            for imu in self._imus:
                imu.read_now()
            bundles += bundler.finished(now_ns)
        for bundle in bundles:
            hub.publish(bundle)
        if self._commands.unsure:
            self._take_commands()
        if now_ns >= self._next_tick_ns:
            self._tick(now_ns)
        elif not self._steady and bundler.needs_rhythm:
            self._step(now_ns)

    def _tick(self, now_ns: int) -> None:
        """With each ping of the box. While all is steady, most of them need nothing else."""
        self._box.tick(now_ns)
        for imu in self._imus:
            imu.tick(now_ns)
        session = self._box.session
        self._next_tick_ns = session.next_ping_ns if session else now_ns + _TICK_NS
        if not self._steady or now_ns >= self._next_round_ns:
            self._next_round_ns = now_ns + _ROUND_EVERY_NS
            self._make_rounds(now_ns)

    def _make_rounds(self, now_ns: int) -> None:
        self._publisher.listen()
        for camera in self._cameras:
            camera.tick(now_ns)
        if all(imu.tried for imu in self._imus):
            self._step(now_ns)
        self._control.tick(now_ns)
        self._steady = self._sequencer.reached and not self._bundler.unidentified
        if self._ready_by_ns:
            self._check_ready(now_ns, self._ready_by_ns)
        if now_ns >= self._next_health_ns:
            self._next_health_ns = now_ns + _HEALTH_EVERY_NS
            self._report()

    def _step(self, now_ns: int) -> None:
        self._box.guarded(self._sequencer.step, now_ns)

    def _take_commands(self) -> None:
        for request in self._commands.requests():
            self._control.handle(request)
            self._steady = False

    def _sync_edge(self, edge_ns: int) -> None:
        for imu in self._imus:
            imu.sync_edge(edge_ns)

    def _check_ready(self, now_ns: int, ready_by_ns: int) -> None:
        faults = [f"\n  {s.name}: {s.error}" for s in self._stations if isinstance(s.error, Misconfigured)]
        if faults and all(station.tried for station in self._cameras):
            raise RigFileError(f"Cannot run the rig {self._hub.rig.name}:" + "".join(faults))
        if self._sequencer.state == "running" or now_ns > ready_by_ns:
            self._ready_by_ns = None
            self._notifier.ready()
            log.info("%s. Clients find it in %s", _summary(self._health()), self._hub.runtime.folder)

    def _report(self) -> None:
        for camera in self._cameras:
            camera.check_ring()
        health = self._health()
        self._hub.publish(health)
        self._notifier.status(_summary(health))
        if health.state != "running" or health.bundles > self._reported_bundles:
            self._notifier.progress()
        self._reported_bundles = health.bundles
        for warning in set(health.warnings) - self._logged_warnings:
            log.warning("%s", warning)
        self._logged_warnings.update(health.warnings)

    def _health(self) -> Health:
        rig, session = self._hub.rig, self._box.session
        warnings = [imu.warning for imu in self._imus]
        if rig.leds and not rig.led_safety:
            warnings.append(light_budget.NOT_RATED)
        return Health(
            t_ns=time.monotonic_ns(),
            wall_ns=time.time_ns(),
            state=self._sequencer.state,
            settings=self._sequencer.in_force,
            subject=self._control.subject,
            bundles=self._bundler.published,
            lost=dict(self._bundler.lost),
            devices={station.name: station.health for station in self._stations},
            t_uncertainty_ns=session.clock.fit.newest_uncertainty_ns
            if session and session.clock.ready
            else None,
            simulated=rig.simulated,
            warnings=tuple(filter(None, warnings)),
        )

    def _describe(self) -> Description:
        return Description(self._publisher.run, self._hub.rig.model_dump(mode="json"), self._health())


def _summary(health: Health) -> str:
    offline = [name for name, device in health.devices.items() if not device.online]
    return (
        f"{'Simulated rig' if health.simulated else 'Rig'} {health.state} at {health.settings.rate_hz:.4g} Hz"
        + (f", without {', '.join(offline)}" if offline else "")
    )
