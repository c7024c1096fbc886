"""Throw faults at a running rig, and audit every frame that it publishes meanwhile."""

import multiprocessing
import signal
import threading
import time
from collections import deque
from contextlib import suppress

import psutil

import gazerig
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.errors import FrameGone
from gazerig_protocol.lifecycle import die_with_parent
from gazerig_protocol.messages.acquisition import Bundle, DeviceEvent
from gazerig_protocol.ring import FOLDER, FrameReader
from support.rigs import true_start_ns

CAMERAS = ("camera:left", "camera:middle", "camera:right")
RECOVERY_S = 30
WHOLE_IN_A_ROW = 5
_MATCH_NS = 4_000_000  # Far under any period, and far over the clock's error.

#: Each fault, its devices, how long it lasts, and whether it must take the device offline.
FAULTS = [
    ("unplug", (*CAMERAS, "imu", "box"), 0.5, True),
    ("reboot", (*CAMERAS, "imu", "box"), 1.0, True),
    ("hang", CAMERAS, 3.0, True),
    ("hang", ("imu", "box"), 1.6, True),
    ("hang", (*CAMERAS, "imu", "box"), 0.3, False),
    ("sdk_abort", CAMERAS, 0.1, True),
    ("sdk_hang", CAMERAS, 0.1, True),
    ("garbage", ("imu", "box"), 0.5, False),
    ("stubborn", ("imu",), 1.3, True),
    ("client_frozen", ("client",), 0.7, False),
    ("client_killed", ("client",), 0.2, False),
    ("daemon_killed", ("daemon",), 0, False),
    ("ring_unlinked", ("ring:left", "ring:middle", "ring:right"), 0.6, True),
]


def _follow(inline):
    die_with_parent()
    with gazerig.connect() as rig:
        for bundle in rig.bundles(inline=inline, timeout_s=None):
            with suppress(FrameGone):
                list(bundle.frames.values())


class Chaos:
    """Needs a simulator that runs with --watermark."""

    def __init__(self, rig):
        self.rig = rig
        self.mismatched = self.frames = self.skipped = 0
        self.events = []
        self._recent = deque(maxlen=10_000)
        self._stop = threading.Event()
        self._auditor = threading.Thread(target=self._audit)
        self._clients = [self._client(inline) for inline in (False, True)]

    def __enter__(self):
        self._auditor.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._auditor.join()
        for client in self._clients:
            client.kill()
            client.join()

    def strike(self, fault, device, seconds, announced):
        """Seconds from the fault's end until whole bundles flow again, and what else went wrong."""
        start_ns = time.monotonic_ns()
        self._inflict(fault, device, seconds)
        end_ns = start_ns + round(seconds * 1e9)
        deadline_s = time.monotonic() + seconds + RECOVERY_S

        def told(online):
            return [
                e.t_ns for e in self.events if e.t_ns > start_ns and (e.device, e.online) == (device, online)
            ]

        while True:
            back_ns = max([end_ns, *told(True)])
            since = [bundle for bundle in list(self._recent) if bundle.t_ns > back_ns]
            streak = since[-WHOLE_IN_A_ROW:]
            whole = len(streak) == WHOLE_IN_A_ROW and all(b.pose and not b.absent and b.leds for b in streak)
            if whole and (not announced or (told(False) and told(True))) and self.rig.is_well():
                break
            if time.monotonic() > deadline_s:
                return None, ["unannounced"] * (announced and not told(False))
            time.sleep(0.02)
        during = [bundle for bundle in list(self._recent) if bundle.t_ns > start_ns]
        bystanders = {f"camera:{name}" for bundle in during for name in bundle.absent} - {device}
        harmed = device not in ("box", "daemon") and bystanders
        return (streak[0].t_ns - end_ns) / 1e9, ["collateral"] * bool(harmed)

    def _inflict(self, fault, device, seconds):
        if fault == "daemon_killed":
            children = psutil.Process(self.rig.daemon.pid).children()
            self.rig.daemon.kill()
            self.rig.daemon.wait()
            psutil.wait_procs(children, timeout=0.2)
            self.rig.start_daemon()
        elif fault == "ring_unlinked":
            for path in FOLDER.glob(f"gazerig-{self.rig.daemon.pid}-*-{device.removeprefix('ring:')}"):
                path.unlink()
        elif fault == "client_killed":
            for inline, client in enumerate(self._clients):
                client.kill()
                client.join()
                self._clients[inline] = self._client(bool(inline))
        elif fault == "client_frozen":
            for number, pause_s in ((signal.SIGSTOP, seconds), (signal.SIGCONT, 0)):
                for client in self._clients:
                    psutil.Process(client.pid).send_signal(number)
                time.sleep(pause_s)
        else:
            self.rig.inject(fault, device, seconds)

    def _client(self, inline):
        client = multiprocessing.get_context("spawn").Process(target=_follow, args=(inline,), daemon=True)
        client.start()
        return client

    def _audit(self):
        reader, last = FrameReader(), None
        with Subscriber(self.rig.runtime, Bundle, DeviceEvent) as messages:
            while not self._stop.is_set():
                message = messages.receive(0.1)
                if isinstance(message, DeviceEvent):
                    self.events.append(message)
                elif bundle := message:
                    if last and last.run == bundle.run:
                        self.skipped += abs(bundle.pulse - last.pulse - 1)
                    for frame in bundle.frames.values():
                        with suppress(FrameGone):
                            middle_ns = true_start_ns(reader.copy(frame)) + 500 * bundle.exposure_us
                            self.frames += 1
                            self.mismatched += abs(middle_ns - frame.late_ns - bundle.t_ns) > _MATCH_NS
                    self._recent.append(last := bundle)
