"""The pure core, on a fake clock."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gazerig_daemon.timing.box_clock import BoxClock
from gazerig_daemon.timing.bundler import FRAME_PATIENCE_NS, Bundler
from gazerig_daemon.timing.clock import ClockFit, Unwrapper
from gazerig_daemon.timing.imu_clock import ImuClock
from gazerig_daemon.timing.matcher import STRETCH_NS, Pulse
from gazerig_protocol.messages.acquisition import Frame, Settings
from gazerig_protocol.rig import Imu
from gazerig_protocol.wire import box, mtdata
from gazerig_protocol.wire.mtdata import Reading
from support.long_run import LongRun

MS = 1_000_000
SETTINGS = Settings(50, 2000, 0, ((),))


class Bench:
    """Cameras `a` and `b` under a box whose clock is the host's."""

    def __init__(self):
        self.rng, self.t_ns, self.ids = random.Random(0), 10**12, {"a": 5, "b": 900}
        self.fit = ClockFit(10**9, 0.01)
        self.fit.not_after(0, 0), self.fit.not_before(0, 0)
        self.bundler, self.bundles = Bundler("ab", None, False), []
        self.bundler.camera_online("a"), self.bundler.camera_online("b")

    def pulse(self, a=lambda frame: frame, *, whole=True, exposed=True, counted=True, rhythm=True):
        self.t_ns += 20 * MS + self.rng.randint(*STRETCH_NS) * (rhythm and self.bundler.needs_rhythm)
        self.bundler.add_pulse(Pulse(self.t_ns, self.t_ns, 0, 0), self.fit, SETTINGS if counted else None)
        self.ids["a"] += exposed
        self.ids["b"] += 1
        frames = {
            n: Frame("", 0, self.t_ns, 0, 0, i, self.t_ns + 777 * MS, self.t_ns + 15 * MS)
            for n, i in self.ids.items()
        }
        if frame := exposed and a(frames["a"]):
            self.bundler.add_frame("a", frame, whole)
        self.bundler.add_frame("b", frames["b"], True)
        self.bundles += self.bundler.finished(self.t_ns + 16 * MS)


@pytest.fixture
def primed():
    bench = Bench()
    for _ in range(20):
        bench.pulse(counted=False)
    assert not bench.bundler.unidentified and not bench.bundles
    bench.pulse()
    yield bench
    assert [bundle.pulse for bundle in bench.bundles] == list(range(len(bench.bundles)))
    assert all(abs(f.stamp + MS - b.t_ns) < MS for b in bench.bundles for f in b.frames.values())


def shifted(by_ns):
    return lambda frame: replace(frame, camera_ns=frame.camera_ns + by_ns)


@pytest.mark.parametrize("seed", range(3))
def test_a_stormy_ten_minutes_meets_the_days_targets(seed):
    figures = LongRun(seed, outage_every_s=20, mishap_share=2e-3).run(400)
    assert (figures["mismatched"], figures["unaccounted"]) == (0, 0)
    assert figures["frames"] > 0.95 * 3 * figures["pulses"] and figures["outages"] > 10
    assert figures["time_p99_us"] < 100 and figures["pose_time_p99_us"] < 500
    assert figures["uncertainty_coverage_first_10_s"] > 0.99 and figures["mean_uncertainty_us"] < 400


def test_a_regular_train_proves_nothing_however_prompt_the_frames():
    bench = Bench()
    for _ in range(60):
        bench.pulse(rhythm=False)
    assert {reason for bundle in bench.bundles for reason in bundle.absent.values()} == {"unidentified"}
    assert not any(bundle.frames for bundle in bench.bundles)


def test_frames_that_arrive_many_periods_late_still_find_their_own_pulse():
    bench, held = Bench(), []

    def delayed(frame):
        held.append(frame)
        return replace(held.pop(0), arrival_ns=frame.arrival_ns) if len(held) > 7 else None

    for number in range(60):
        bench.pulse(delayed, counted=number > 30)
    assert len(bench.bundles) > 20
    assert all(bundle.frames["a"].stamp == bundle.frames["b"].stamp for bundle in bench.bundles)


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        ({"exposed": False}, "missed_trigger"),
        ({"a": lambda frame: None}, "lost_in_transfer"),
        ({"whole": False}, "incomplete"),
        ({"a": lambda frame: replace(frame, camera_ns=0)}, "bad_stamp"),
        ({"a": shifted(-20 * MS)}, "bad_stamp"),
        ({"a": shifted(-60 * MS)}, "bad_stamp"),
        ({"a": shifted(7 * MS)}, "bad_stamp"),
        ({"a": shifted(20 * MS)}, "bad_stamp"),
        ({"a": shifted(128_000 * MS)}, None),
    ],
)
def test_a_mishap_costs_one_frame_and_names_its_stage(primed, mishap, reason):
    primed.pulse(**mishap)
    for _ in range(3):
        primed.pulse()
    assert [bundle.absent.get("a") for bundle in primed.bundles] == [None, reason, None, None, None]
    assert all("b" in bundle.frames for bundle in primed.bundles)


def test_a_late_trigger_keeps_its_frame_and_says_how_late(primed):
    primed.pulse(shifted(500_000))
    primed.pulse()
    assert [round(bundle.frames["a"].late_ns, -4) for bundle in primed.bundles] == [0, 500_000, 0]


def test_a_silent_camera_holds_up_the_others_only_once(primed):
    for _ in range(FRAME_PATIENCE_NS // (20 * MS) + 5):
        primed.pulse(exposed=False)
    assert primed.bundler.idle and primed.bundles[-1].absent == {"a": "timed_out"}
    primed.pulse()
    assert not primed.bundles[-1].absent


def test_a_camera_whose_clock_is_reset_must_prove_itself_again(primed):
    for _ in range(40):
        primed.pulse(shifted(-500_010 * MS))
    assert "unidentified" in primed.bundler.lost and not primed.bundles[-1].absent


def test_lost_reports_still_count_even_at_the_end_of_a_train():
    clock = BoxClock()
    clock.pong(box.Pong(0, 0, False, 65_535), 0, MS)
    assert [p.reported for p in clock.pulsed(box.Pulsed(1, 60_000, 0), 31 * MS)] == [False, False, True]
    assert len(clock.pong(box.Pong(1, 120_000, False, 4), 60 * MS, 61 * MS)[1]) == 2


@given(st.floats(-0.005, 0.005), st.integers(0, 3 * MS), st.integers(0, 3 * MS), st.integers(0, 99))
def test_the_uncertainty_covers_any_split_of_the_delay(skew, out_ns, back_ns, seed):
    rng, fit = random.Random(seed), ClockFit(7 * 10**9, 0.01)
    for t_ns in range(10**15, 10**15 + 2000 * MS, 25 * MS):
        device_ns = round((t_ns - 10**15) * (1 + skew))
        fit.not_after(device_ns, t_ns + back_ns + rng.randrange(100_000, MS))
        fit.not_before(device_ns, t_ns - out_ns - rng.randrange(100_000, MS))
        if fit.age_ns > 300 * MS:
            assert abs(fit.to_host(device_ns) - t_ns) <= fit.uncertainty_ns(device_ns)


@given(st.integers(0, 999), st.lists(st.integers(-499, 499)))
def test_counters_unwrap_in_both_directions(count, steps):
    unwrap = Unwrapper(1000)
    for step in [0, *steps]:
        count += step
        assert unwrap(count % 1000) == count


@pytest.mark.parametrize(
    ("marks", "agree"),
    [
        (lambda edge, rng: edge, True),
        (lambda edge, rng: False, False),
        (lambda edge, rng: True, False),
        (lambda edge, rng: rng.random() < 0.1, False),
    ],
    ids=["wired", "never", "stuck", "noise"],
)
def test_markers_are_trusted_only_while_they_follow_the_edges(marks, agree):
    clock, rng, edge_ns = ImuClock(Imu(port="", filter_delay_us=0, sync_wired=True)), random.Random(0), 0
    for number in range(4000):
        t_ns = number * 2_500_000
        if edge := edge_ns <= t_ns:
            clock.sync_edge(edge_ns)
            edge_ns += rng.randint(20 * MS, 30 * MS)
        ticks = (mtdata.TICKS_WRAP - 50_000 + 25 * number) % mtdata.TICKS_WRAP
        reading = Reading(number, ticks, mtdata.SYNC_IN_MARKER * marks(edge, rng), (1, 0, 0, 0))
        ((stamped_ns, _, _),) = clock.stamp([reading], t_ns + 2_800_000)
    assert clock.markers_agree is agree and clock.time_bases == 1
    assert stamped_ns - t_ns == pytest.approx(0 if agree else 2 * MS, abs=100_000)
