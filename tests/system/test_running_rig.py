"""One simulator and one daemon, used as researchers use them."""

import json
import re
import subprocess
import sys
import time
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import gazerig
from gazerig_protocol.messages import acquisition
from gazerig_protocol.messages.acquisition import Bundle, ImuSample, Marker, Trigger
from gazerig_protocol.topics import TOPICS
from support.rigs import eventually, tiny_live_rig, true_start_ns

DOCS = Path(__file__).parents[2] / "docs"
PROTOCOL_PAGE = (DOCS / "protocol.md").read_text()
ALL = tuple(range(8))


@pytest.fixture(scope="module")
def live():
    with tiny_live_rig() as rig:
        yield rig


@pytest.fixture
def rig(live):
    with gazerig.connect() as connection:
        yield connection


def take(stream, count):
    return list(islice(stream, count))


def whole(rig, count, **options):
    return take((b for b in rig.bundles(**options) if b.pose and not b.absent and b.leds), count)


def subscribed(rig, *kinds):
    """A stream of these kinds that has been seen to work."""
    stream = rig.messages(Bundle, *kinds)
    next(stream)
    return (message for message in stream if not isinstance(message, Bundle))


@pytest.mark.parametrize("inline", [False, True])
def test_each_bundle_holds_its_own_pulses_frames_at_the_true_time(rig, inline):
    pulses = []
    for bundle in islice(rig.bundles(inline=inline), 30):
        pulses.append(bundle.pulse)
        assert bundle.header.simulated and len(bundle.frames) + len(bundle.absent) == 3
        for pixels in bundle.frames.values():
            assert pixels.shape == (96, 128) and pixels.flags.writeable
            assert abs(true_start_ns(pixels) + 999_000 - bundle.t_ns) < bundle.t_uncertainty_ns
    assert pulses[-1] - pulses[0] + 1 == 30 + rig.missed["bundle"]


def test_the_imu_stream_comes_at_its_full_rate(rig):
    samples = take(rig.messages(ImuSample), 400)
    assert np.median(np.diff([sample.t_ns for sample in samples])) == approx(2_500_000, rel=1e-3)
    assert all((b.packet_counter - a.packet_counter - 1) % 65536 == b.missed for a, b in pairwise(samples))


def test_settings_are_read_back_and_stated_by_each_bundle(rig):
    before = whole(rig, 1)[0]
    assert (rig.set_exposure(1000).exposure_us, rig.set_gain(3).gain_db) == approx((1002.16, 3))
    assert rig.set_rate(120).rate_hz == 120
    bundles = whole(rig, 60)
    assert (bundles[0].header.exposure_us, bundles[0].header.gain_db) == approx((1002.16, 3))
    assert np.median(np.diff([bundle.t_ns for bundle in bundles])) == approx(1e9 / 120, rel=2e-3)
    assert bundles[0].run == before.run and bundles[-1].frames["left"].any()
    rig.set_rate(30), rig.set_exposure(2000), rig.set_gain(0)


def test_led_patterns_take_turns(rig):
    rig.set_leds([0, 7], [3])
    lit = [bundle.leds for bundle in whole(rig, 12)]
    rig.set_leds(ALL)
    assert set(lit[2:]) == {(0, 7), (3,)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rig: rig.set_gain(20), "up to 9.83 dB"),
        (lambda rig: rig.set_rate(200), "at most 1250 us"),
        (lambda rig: rig.set_leds([9]), "channels"),
        (lambda rig: rig.fire(at_pulse=0), "Name a later one"),
        (lambda rig: rig.fire(width_us=1), "width_us"),
    ],
)
def test_a_refusal_gives_the_reason_and_changes_nothing(rig, change, cause):
    settings = rig.health().settings
    with pytest.raises(gazerig.Refused, match=cause):
        change(rig)
    assert rig.health().settings == settings


def test_stop_accounts_for_every_pulse_and_start_goes_on_counting(rig):
    stream = rig.messages(Bundle)
    next(stream)
    rig.stop()
    stopped = rig.health()
    time.sleep(0.3)
    assert (stopped.state, rig.health().bundles) == ("stopped", stopped.bundles)
    rig.start()
    assert next(b.pulse for b in stream if b.t_ns > stopped.t_ns) == stopped.bundles and not rig.missed


def test_marks_keep_the_callers_time(rig):
    markers = subscribed(rig, Marker)
    rig.mark("=trial 1", t_ns=12345)
    before_ns, marker, after_ns = time.monotonic_ns(), rig.mark("now"), time.monotonic_ns()
    assert [(m.text, m.t_ns) for m in take(markers, 2)] == [("=trial 1", 12345), ("now", marker.t_ns)]
    assert before_ns < marker.t_ns < after_ns


def test_triggers_fire_now_back_to_back_or_with_a_pulse(rig):
    edges = subscribed(rig, Trigger)
    before_ns, first, _, after_ns = time.monotonic_ns(), rig.fire("a"), rig.fire("b"), time.monotonic_ns()
    assert before_ns < first.t_ns < after_ns
    seen = take(edges, 4)
    assert [(edge.label, edge.level) for edge in seen] == [
        ("a", True),
        ("a", False),
        ("b", True),
        ("b", False),
    ]
    assert seen[1].t_ns - seen[0].t_ns == approx(5_000_000, abs=500_000)
    bundles = rig.messages(Bundle)
    pulse = next(bundles).pulse + 45
    assert rig.fire(at_pulse=pulse).box_ticks == next(b for b in bundles if b.pulse == pulse).box_ticks


@pytest.mark.parametrize("line", ["button", "photodiode"])
def test_inputs_are_stamped_by_the_box(live, rig, line):
    edges = subscribed(rig, Trigger)
    live.inject(line, "box", 0.1)
    press, release = take((edge for edge in edges if edge.line == line), 2)
    assert (press.level, release.level, release.t_ns - press.t_ns) == (True, False, approx(1e8, abs=2e6))


def test_the_head_zero_ends_with_the_subject(rig):
    zeroed = rig.zero_pose()
    assert (zeroed.yaw_deg, zeroed.pitch_deg, zeroed.roll_deg) == approx((0, 0, 0), abs=1e-3)
    assert whole(rig, 1)[0].pose.zeroed_ns == zeroed.zeroed_ns
    rig.new_subject("s01")
    assert whole(rig, 1)[0].pose.zeroed_ns is None and rig.health().subject == "s01"


def test_a_cut_sync_wire_is_noticed_and_poses_go_on(live, rig):
    live.inject("cut_sync", "imu", 4)
    eventually(lambda: "sync markers" in "".join(rig.health().warnings))
    assert whole(rig, 1)
    eventually(lambda: not rig.health().warnings)


@pytest.mark.parametrize("quirk", ["bursts", "split"])
def test_samples_keep_their_times_through_bursts_and_split_messages(live, rig, quirk):
    live.inject(quirk, "imu", 1.5)
    samples = take((sample for sample in rig.messages(ImuSample) if sample.quaternion), 400)
    assert np.percentile(np.diff([sample.t_ns for sample in samples]), (5, 95)) == approx(2_500_000, rel=0.01)
    assert whole(rig, 1) and not rig.health().devices["imu"].counters.get("outages")


def test_a_reader_that_is_too_slow_is_told_and_newest_stays_fresh(rig):
    newest = rig.bundles(newest=True)
    old = next(bundle for bundle in newest if bundle.frames)
    eventually(lambda: rig.health().bundles > old.pulse + 250)
    with pytest.raises(gazerig.FrameGone):
        list(old.frames.values())
    assert next(newest).pulse > old.pulse + 200


@pytest.mark.parametrize(
    ("number", "expected"), [(0, r"\d+ left \(96, 128\) \d+ -?\d"), (1, r"\w+ \(96, 128\)"), (2, "trial 1")]
)
def test_the_protocol_pages_scripts_run(live, number, expected):
    script = re.findall(r"```python\n(.*?)```", PROTOCOL_PAGE, re.DOTALL)[number]
    assert "gazerig" not in "".join(re.findall(r"^(?:import|from) .*", script, re.MULTILINE))
    assert re.search(expected, subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60))


def test_the_protocol_page_is_complete():
    assert not [t.name for t in TOPICS if f"| `{t.name}` | {t.service} | {t.when} |" not in PROTOCOL_PAGE]
    kinds = [topic.type for topic in TOPICS if topic.service == "daemon"]
    kinds += [*acquisition.DAEMON_COMMANDS, acquisition.Frame, acquisition.Pose]
    names = [name for kind in kinds for name in (*kind.__struct_fields__, kind.__struct_config__.tag) if name]
    assert not [name for name in (*names, *acquisition.Absence.__args__) if f"`{name}`" not in PROTOCOL_PAGE]


def test_the_command_line_shows_and_steers_the_rig(live):
    assert live.run("gazerig", "control", "exposure", 1500).stdout == "1500 us\n"
    status = json.loads(live.run("gazerig", "status", "--json").stdout)
    assert (status["state"], round(status["settings"]["exposure_us"])) == ("running", 1500)
    assert re.search(r"camera:left +online", live.run("gazerig", "status").stdout)
    live.run("gazerig", "control", "exposure", 2000)
    unknown = live.run("gazerig", "sim", "fault", "melt", "box")
    assert unknown.returncode == 1 and "unplug, hang" in unknown.stderr and "Traceback" not in unknown.stderr


def test_a_second_daemon_is_refused_and_the_first_is_undisturbed(live, rig):
    run = whole(rig, 1)[0].run
    for arguments in (["--sim"], ["--config", live.rig_file]):
        second = live.run("gazerigd", *arguments)
        assert second.returncode == 1 and "already running" in second.stderr
    assert whole(rig, 1)[0].run == run


def test_a_second_daemon_is_refused_from_another_runtime_folder_too(live, rig, runtime):
    second = live.run("gazerigd", "--config", live.rig_file, GAZERIG_RUNTIME_DIR=str(runtime.folder))
    assert second.returncode == 78 and "a second gazerigd" in second.stderr
    assert whole(rig, 1)
