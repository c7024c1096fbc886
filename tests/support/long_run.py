"""The daemon's pure core on a fake clock, against devices and links that are worse than real ones.

The head rolls at one radian a second, so an error in a bundle's roll is the error in its pose's time.
Each frame's `stamp` carries the true number of its pulse, which the core never looks at.
"""

import heapq
import itertools
import math
import random
from array import array
from collections import Counter, deque

import numpy as np

from gazerig_daemon.timing.box_clock import PING_INTERVAL_NS, BoxClock
from gazerig_daemon.timing.bundler import Bundler
from gazerig_daemon.timing.imu_clock import ImuClock
from gazerig_daemon.timing.matcher import STRETCH_NS
from gazerig_daemon.timing.pose import HeadPose
from gazerig_protocol.messages.acquisition import Frame, Settings
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import box, mtdata
from gazerig_protocol.wire.mtdata import Reading

SECOND = 10**9
SETTLE_NS = 10 * SECOND
EXPOSURE_NS, TRIGGER_NS, READOUT_NS = 2_000_000, 500_000, 11_105_840
CAMERAS = ("left", "middle", "right")
MISHAP_SHARE = 2e-4  # Of each kind, for each frame.
MISHAPS = ("miss", "late", "lose", "incomplete", "jump", "zero")


class Clock:
    """Off by `skew`, and wandering 100 ppm either way over 3 to 10 minutes."""

    def __init__(self, rng, now_ns, skew, start_ns):
        self.origin_ns, self.start_ns, self.rate = now_ns, start_ns, 1 + skew
        self.turn = 2 * math.pi / (rng.uniform(180, 600) * SECOND)
        self.swing_ns, self.phase = 100e-6 / self.turn, rng.uniform(0, 2 * math.pi)

    def read(self, t_ns):
        elapsed = t_ns - self.origin_ns
        return self.start_ns + int(
            elapsed * self.rate + self.swing_ns * math.sin(elapsed * self.turn + self.phase)
        )

    def when(self, reading_ns, near_ns):
        return near_ns + int((reading_ns - self.read(near_ns)) / self.rate)


class Link:
    """One way of a serial link: in order, 0.1 to 2 ms on top of the wire, and stalled now and then."""

    def __init__(self, rng):
        self.random, self.last_ns, self.stall_ns = rng.random, 0, 0

    def arrival(self, t_ns):
        arrival_ns = t_ns + 100_000 + int(1_900_000 * self.random())
        if t_ns > self.stall_ns:
            arrival_ns += 50_000_000
            self.stall_ns = t_ns + int(40 * SECOND * self.random())
        if arrival_ns > self.last_ns:
            self.last_ns = arrival_ns
        return self.last_ns


class Camera:
    def __init__(self, rng, now_ns):
        self.clock = Clock(rng, now_ns, rng.choice((-150e-6, 150e-6)), rng.randrange(SECOND, 10**14))
        self.frame_id, self.deaf = 2**32 - rng.randrange(3000), rng.choice((0, 2, 5))
        self.read_out_ns = self.delivered_ns = 0


class LongRun:
    def __init__(self, seed, *, markers=True, outage_every_s=900, mishap_share=MISHAP_SHARE):
        self.rng = random.Random(seed)
        self.now_ns = 10**15
        self.markers, self.outage_every_s, self.mishap_share = markers, outage_every_s, mishap_share
        self.imu = Imu(port="", sync_wired=markers)
        self.pose = HeadPose(self.imu, None)
        self.bundler = Bundler(CAMERAS, self.pose, simulated=True)
        self.events, self.order = [], itertools.count()
        self.up, self.down, self.imu_link = Link(self.rng), Link(self.rng), Link(self.rng)
        self.cameras, self.box, self.imu_clock = {}, None, None
        self.pulse_ids = itertools.count(1)
        self.owed = (
            deque()
        )  # Counted pulses that await a bundle: true number, true time, and whether settled.
        self.tally = Counter()
        self.time_errors, self.pose_errors = array("f"), array("f")
        self.connect_box()
        self.connect_imu()
        for name in CAMERAS:
            self.connect_camera(name)
        self.at(self.now_ns, self.ping)
        self.later(outage_every_s, self.outage)

    def run(self, seconds):
        self.advance(self.now_ns + int(seconds * SECOND))
        self.train, self.outage_every_s = None, None
        self.advance(self.now_ns + 2 * SECOND)
        tally = self.tally
        return {
            "pulses": tally["issued"],
            "frames": tally["frames"],
            "mismatched": tally["mismatched"],
            "unaccounted": len(self.owed) + tally["unexplained"],
            "time_p99_us": float(np.percentile(np.abs(self.time_errors), 99)) / 1000,
            "pose_time_p99_us": float(np.percentile(np.abs(self.pose_errors), 99)) / 1000,
            "uncertainty_coverage": tally["covered"] / tally["bundles"],
            "uncertainty_coverage_first_10_s": tally["covered early"] / tally["early"],
            "mean_uncertainty_us": tally["uncertainty"] / tally["bundles"] / 1000,
            "pose_share": tally["posed"] / tally["bundles"],
            "outages": tally["outages"],
            "absent": dict(self.bundler.lost),
        }

    def advance(self, end_ns):
        events = self.events
        while events[0][0] < end_ns:
            self.now_ns, _, action, arguments = heapq.heappop(events)
            action(*arguments)

    def at(self, t_ns, action, *arguments):
        heapq.heappush(self.events, (t_ns, next(self.order), action, arguments))

    def later(self, mean_s, action, *arguments):
        self.at(self.now_ns + int(mean_s * self.rng.uniform(0.5, 1.5) * SECOND), action, *arguments)

    def outage(self):
        if self.outage_every_s:
            self.tally["outages"] += 1
            device = self.rng.choice(("box", "imu", *CAMERAS))
            if device == "box":
                self.train = None
                self.later(0.4, setattr, self, "box", None)
                self.later(3, self.connect_box)
            elif device == "imu":
                self.imu_clock = None
                self.later(2, self.connect_imu)
            else:
                del self.cameras[device]
                self.bundler.camera_offline(device)
                self.later(2, self.connect_camera, device)
            self.later(self.outage_every_s, self.outage)

    def connect_box(self):
        rng = self.rng
        start_ns = (box.TICKS_WRAP - rng.randrange(10**8)) * box.TICK_NS
        self.box = BoxClock(), Clock(rng, self.now_ns, rng.choice((-0.005, 0.005)), start_ns)
        self.box_since_ns, self.count, self.train = self.now_ns, box.COUNT_WRAP - rng.randrange(1000), None
        self.later(0.7, self.start_train)

    def connect_camera(self, name):
        self.cameras[name] = Camera(self.rng, self.now_ns)
        self.bundler.camera_online(name)

    def connect_imu(self):
        start_ns = (mtdata.TICKS_WRAP - self.rng.randrange(10**6)) * mtdata.TICK_NS
        self.imu_clock, self.imu_since_ns = ImuClock(self.imu), self.now_ns
        self.imu_true = Clock(self.rng, self.now_ns, self.rng.choice((-150e-6, 150e-6)), start_ns)
        self.imu_ticks = self.imu_true.read(self.now_ns) // mtdata.TICK_NS
        self.sample_ns = self.sample_arrival_ns = self.now_ns
        self.counter, self.edges_ns = self.rng.randrange(mtdata.COUNTER_WRAP), deque()
        self.pose.forget_zero()

    def start_train(self):
        if self.outage_every_s:
            self.bundler.new_train()
            self.train = Settings(self.rng.choice((30, 60, 90)), EXPOSURE_NS / 1000, 0, ((),))
            self.counting = False
            self.at(self.now_ns, self.pulse, self.train, self.box[1].read(self.now_ns) // box.TICK_NS)

    def ping(self):
        self.at(self.now_ns + int(self.rng.uniform(*PING_INTERVAL_NS)), self.ping)
        if self.box:
            self.at(
                self.down.arrival(self.now_ns + box.WIRE_NS[box.Ping]), self.pinged, self.box, self.now_ns
            )
        self.read_imu()
        self.collect()

    def pinged(self, connection, sent_ns):
        if self.markers:
            self.edges_ns.append(self.now_ns)
        ticks = connection[1].read(self.now_ns) // box.TICK_NS % box.TICKS_WRAP
        pong = box.Pong(0, ticks, self.train is not None, self.count % box.COUNT_WRAP)
        self.at(
            self.up.arrival(self.now_ns + box.WIRE_NS[box.Pong]), self.ponged, connection[0], pong, sent_ns
        )

    def ponged(self, clock, pong, sent_ns):
        edge_ns, unreported = clock.pong(pong, sent_ns, self.now_ns)
        for pulse in unreported:
            self.bundler.add_pulse(pulse, clock.fit, self.settings)
        if self.markers and self.imu_clock:
            self.imu_clock.sync_edge(edge_ns)

    def pulse(self, train, ticks):
        if train is not self.train:
            return
        clock, true = self.box
        t_ns, number, random = self.now_ns, next(self.pulse_ids), self.rng.random
        self.counting = self.counting or not self.bundler.unidentified
        if self.counting:
            self.tally["issued"] += 1
            self.owed.append((number, t_ns + EXPOSURE_NS // 2, t_ns - self.box_since_ns > SETTLE_NS))
        if random() > self.mishap_share or len(self.owed) < 2:
            report = box.Pulsed(self.count % box.COUNT_WRAP, ticks % box.TICKS_WRAP, 0)
            arrival_ns = self.up.arrival(t_ns + box.WIRE_NS[box.Pulsed])
            self.at(arrival_ns, self.reported, clock, report, train if self.counting else None)
        self.count += 1
        for name, camera in self.cameras.items():
            mishap = self.rng.choice(MISHAPS) if random() < len(MISHAPS) * self.mishap_share else None
            self.expose(name, camera, number, mishap)
        period_ns = max(SECOND / train.rate_hz, READOUT_NS * (1 + 250e-6 + clock.fit.skew_doubt))
        if self.bundler.needs_rhythm:
            period_ns += self.rng.uniform(*STRETCH_NS)
        ticks += clock.ticks_of(period_ns)
        self.at(true.when(ticks * box.TICK_NS, t_ns + int(period_ns)), self.pulse, train, ticks)

    def expose(self, name, camera, number, mishap):
        if camera.deaf or mishap == "miss":
            camera.deaf = max(0, camera.deaf - 1)
            return
        t_ns = self.now_ns
        end_ns = max(t_ns + EXPOSURE_NS + (TRIGGER_NS if mishap == "late" else 0), camera.read_out_ns)
        camera.read_out_ns = end_ns + READOUT_NS
        camera.frame_id = (camera.frame_id + 1) % 2**32
        if mishap != "lose":
            jitter = self.rng.random()
            stamp_ns = camera.clock.read(end_ns) + int(5000 * jitter)
            stamp_ns = 0 if mishap == "zero" else stamp_ns + 128 * SECOND if mishap == "jump" else stamp_ns
            camera.delivered_ns = max(
                camera.delivered_ns, t_ns + 10_000_000 + int(20_000_000 * self.rng.random())
            )
            frame = Frame("", 0, number, 0, 0, camera.frame_id, stamp_ns, camera.delivered_ns)
            self.at(camera.delivered_ns, self.delivered, name, camera, frame, mishap != "incomplete")

    def reported(self, clock, report, settings):
        self.settings = settings
        for pulse in clock.pulsed(report, self.now_ns):
            self.bundler.add_pulse(pulse, clock.fit, settings)

    def delivered(self, name, camera, frame, whole):
        if self.cameras.get(name) is camera:
            self.bundler.add_frame(name, frame, whole)

    def read_imu(self):
        """Like the daemon, take whatever has arrived since the last look."""
        if not self.imu_clock:
            return
        readings, edges_ns, arrival = [], self.edges_ns, self.imu_link.arrival
        t_ns, ticks, counter = self.sample_ns, self.imu_ticks, self.counter
        step_ns = (self.imu_true.when((ticks + 250) * mtdata.TICK_NS, t_ns + 25_000_000) - t_ns) // 10
        while self.sample_arrival_ns <= self.now_ns:
            status = 3
            while edges_ns and edges_ns[0] <= t_ns:
                edges_ns.popleft()
                status |= mtdata.SYNC_IN_MARKER
            half_roll = (t_ns - 1_190_000) / 2e9
            orientation = math.cos(half_roll), -math.sin(half_roll), 0.0, 0.0
            readings.append(
                Reading(counter % mtdata.COUNTER_WRAP, ticks % mtdata.TICKS_WRAP, status, orientation)
            )
            t_ns, ticks, counter = t_ns + step_ns, ticks + 25, counter + 1
            self.sample_arrival_ns = arrival(t_ns + 790_000)
        self.sample_ns, self.imu_ticks, self.counter = t_ns, ticks, counter
        for sample_ns, reading, _ in self.imu_clock.stamp(readings, self.now_ns):
            self.pose.head.add(sample_ns, reading.quaternion)

    def collect(self):
        tally = self.tally
        for bundle in self.bundler.finished(self.now_ns):
            number, true_ns, settled = self.owed.popleft()
            covered = abs(bundle.t_ns - true_ns) <= bundle.t_uncertainty_ns
            tally["bundles"] += 1
            tally["covered"] += covered
            tally["frames"] += len(bundle.frames)
            tally["uncertainty"] += bundle.t_uncertainty_ns
            tally["unexplained"] += len(bundle.frames) + len(bundle.absent) != len(CAMERAS)
            tally["mismatched"] += sum([frame.stamp != number for frame in bundle.frames.values()])
            if settled:
                self.time_errors.append(bundle.t_ns - true_ns)
            else:
                tally["early"] += 1
                tally["covered early"] += covered
            if bundle.pose:
                tally["posed"] += 1
                if settled and true_ns - self.imu_since_ns > SETTLE_NS:
                    error_rad = math.remainder(
                        math.radians(bundle.pose.roll_deg) - true_ns / 1e9, 2 * math.pi
                    )
                    self.pose_errors.append(1e9 * error_rad)
