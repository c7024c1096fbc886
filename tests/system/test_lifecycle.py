"""Starting, stopping and restarting, with real signals."""

import os
import signal
import socket
import subprocess
import sys
import threading
from itertools import islice

import psutil
import pytest
from pytest import approx

import gazerig
from gazerig.processes import halt, launched, wait_until
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.messages.acquisition import Bundle, Health, ImuSample
from gazerig_protocol.messages.truth import Truth
from gazerig_protocol.ring import FOLDER
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE
from gazerig_protocol.wire import xbus
from support.rigs import eventually, live_rig, tiny_live_rig, tiny_rig


@pytest.fixture(scope="module")
def simulator():
    with tiny_live_rig(daemon=False) as rig:
        yield rig


@pytest.fixture
def sim(simulator, monkeypatch):
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, str(simulator.runtime.folder))
    yield simulator
    if simulator.daemon:
        halt(simulator.daemon)


def rings_of(process):
    return list(FOLDER.glob(f"gazerig-{process.pid}-*"))


def ended(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_process_socket_or_shared_memory(runtime, tmp_path, number):
    with (
        Subscriber(runtime, Bundle, Health) as bus,
        launched("gazerigd", "--sim", "--config", tiny_rig(tmp_path)) as daemon,
    ):
        wait_until(
            lambda: any(isinstance(m, Bundle) for m in bus.drain()), "daemon", daemon, threading.Event()
        )
        family = psutil.Process(daemon.pid).children(recursive=True)
        assert (len(family), len(rings_of(daemon))) == (4, 3)
        daemon.send_signal(number)
        assert daemon.wait(30) == 0
        last = [message for message in bus.drain() if isinstance(message, Health)][-1]
    assert ended(family) and not rings_of(daemon) and not list(runtime.folder.iterdir())
    assert last.state == "stopped"


def test_a_client_starts_first_and_lives_through_a_kill_and_a_restart(sim):
    with gazerig.connect() as rig:
        bundles = (bundle for bundle in rig.bundles(newest=True) if bundle.frames)
        sim.start_daemon()
        first, killed = next(bundles), sim.daemon
        cameras = psutil.Process(killed.pid).children()
        killed.kill()
        eventually(lambda: ended(cameras))
        with pytest.raises(gazerig.NoAnswer, match="gazerigd"):
            rig.mark("nobody is there")
        sim.start_daemon()
        again = next(bundle for bundle in bundles if bundle.run != first.run)
        assert next(iter(again.frames.values())).any() and rig.mark("back").text == "back"
    assert not rings_of(killed)


def test_the_leds_go_dark_when_the_daemon_freezes_and_no_pulse_is_lost(sim):
    sim.start_daemon()
    with gazerig.connect() as rig:
        bundles = rig.messages(Bundle)
        first = next(bundles)
        sim.daemon.send_signal(signal.SIGSTOP)
        with Subscriber(sim.runtime, Truth) as pulses:
            assert all(pulses.receive(10) for _ in range(15))
        sim.daemon.send_signal(signal.SIGCONT)
        later = list(islice(bundles, 60))
    assert [bundle.pulse for bundle in later] == list(range(first.pulse + 1, first.pulse + 61))
    assert sum(not bundle.leds for bundle in later) >= 5 and any(bundle.leds for bundle in later[-20:])


def test_systemd_hears_ready_once_frames_flow_and_a_watchdog_fed_by_the_loop(sim):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, gazerig.connect() as rig:
        systemd.bind(path := str(sim.runtime.folder / "notify"))
        systemd.settimeout(60)
        environment = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "1000000", "JOURNAL_STREAM": "8:1"}
        sim.daemon = sim.launch("gazerigd", "--config", sim.rig_file, env=environment, stderr=subprocess.PIPE)
        heard = iter(lambda: systemd.recv(4096).decode(), "")
        assert "READY=1" in heard
        assert rig.health().state == "running"
        assert "STATUS=Simulated rig running at 30 Hz" in heard and "WATCHDOG=1" in heard
        sim.daemon.terminate()
        assert "STOPPING=1" in heard
    log = sim.daemon.communicate()[1].decode().splitlines()
    assert len(log) < 20 and all(line.startswith(("<6>", "<4>")) for line in log)


@pytest.mark.parametrize(
    ("edit", "status", "cause"),
    [
        (lambda rig: rig["acquisition"].update(gain_db=15), 78, "Gain goes from 0 to 9.83"),
        (lambda rig: rig["led_safety"].update(closest_distance_mm=50), 78, "stuck on"),
        (lambda rig: rig["sdk"].update(pyspin="absent_sdk"), 78, "Spinnaker SDK"),
        (lambda rig: rig["cameras"][0].update(seriall=1), 78, "cameras[0].seriall"),
        (
            lambda rig: (
                rig["acquisition"].update(ring_s=60),
                rig["cameras"][0]["sensor"].update(size_px=[16384] * 2),
            ),
            1,
            "shared memory",
        ),
    ],
    ids=["gain", "light", "sdk", "key", "memory"],
)
def test_a_rig_that_cannot_run_is_refused_at_the_start(sim, edit, status, cause):
    done = sim.run("gazerigd", "--config", sim.edited_rig_file(edit))
    assert done.returncode == status and cause in done.stderr and "Traceback" not in done.stderr
    assert not list(sim.runtime.folder.glob("daemon.*"))


def test_a_rate_past_the_readout_is_refused_with_the_reason(runtime, tmp_path):
    def tall(document):
        document["cameras"][0]["sensor"]["size_px"] = [32, 2048]

    with (
        live_rig(runtime, "--config", tiny_rig(tmp_path, tall), "--loop", 1) as live,
        gazerig.connect() as rig,
    ):
        with pytest.raises(gazerig.Refused, match=r"32 x 2048 pixels at up to 90\.0 Hz, not 100"):
            rig.set_rate(100)
        assert rig.set_rate(90.1).rate_hz == approx(90.04, abs=0.01)
        frames = [frame for bundle in islice(rig.messages(Bundle), 180) for frame in bundle.frames.values()]
        assert len(frames) > 400 and not any(frame.late_ns for frame in frames)
        halt(live.daemon)
        done = live.run(
            "gazerigd", "--config", live.edited_rig_file(lambda r: r["acquisition"].update(rate_hz=100))
        )
    assert done.returncode == 78 and "up to 90.0 Hz" in done.stderr


def test_the_rig_starts_without_a_camera_and_takes_it_in_later(sim):
    sim.inject("unplug", "camera:left", 3600)
    sim.daemon = sim.launch("gazerigd", "--config", sim.rig_file)
    with gazerig.connect() as rig:
        bundles = rig.messages(Bundle)
        assert next(bundle for bundle in bundles if len(bundle.frames) == 2).absent == {
            "left": "camera_offline"
        }
        assert sim.run("gazerig", "status").returncode == 1
        sim.inject("unplug", "camera:left", 0.01)
        assert next(bundle for bundle in bundles if not bundle.absent)


def test_unrated_leds_stay_dark(sim):
    sim.start_daemon(sim.edited_rig_file(lambda rig: rig.pop("led_safety")))
    with gazerig.connect() as rig:
        with pytest.raises(gazerig.Refused, match="led_safety"):
            rig.set_leds([0])
        assert not any(bundle.leds for bundle in islice(rig.bundles(), 10))
        assert "stay dark" in rig.health().warnings[0]


@pytest.mark.skipif(os.geteuid(), reason="acting as two other users needs root")
def test_the_rig_is_open_to_its_group_and_to_nobody_else(sim):
    os.chown(sim.runtime.folder, -1, 4242)
    sim.runtime.folder.chmod(0o2775)
    sim.start_daemon(umask=0)
    script = """if True:
        import os, socket, sys
        from gazerig_protocol.ring import Ring
        folder, ring, group = sys.argv[1:]
        os.setgroups([int(group)]), os.setgid(4000), os.setuid(4001)
        paths = [f"{folder}/daemon.{name}" for name in ("pub", "cmd", "frames")]
        for attempt in (
            *(lambda path=path: socket.socket(socket.AF_UNIX).connect(path) for path in paths),
            lambda: Ring(ring),
            lambda: Ring(ring, writable=True),
        ):
            try:
                attempt()
                print("yes")
            except PermissionError:
                print("no")
    """
    command = [sys.executable, "-c", script, sim.runtime.folder, rings_of(sim.daemon)[0].name]
    assert subprocess.check_output([*command, "4242"], text=True).split() == ["yes"] * 4 + ["no"]
    assert subprocess.check_output([*command, "4343"], text=True).split() == ["no"] * 5


def test_a_real_capture_plays_through_the_running_daemon(shared_data):
    capture = shared_data / "xsens/g700/imu_gnss_nofix_100hz.bin"
    real = {p.reading.packet_counter: p.reading for p in xbus.Parser().feed(capture.read_bytes(), last=True)}
    with tiny_live_rig(lambda rig: None, "--imu-capture", capture), gazerig.connect() as rig:
        samples = list(islice(rig.messages(ImuSample), 100))
        assert next(bundle for bundle in rig.bundles() if bundle.pose)
    assert all(sample.quaternion == real[sample.packet_counter].quaternion for sample in samples)
    assert samples[-1].t_ns - samples[0].t_ns == approx(0.99e9, rel=0.05)


@pytest.mark.parametrize("driver", ["xbus", "xsensdeviceapi"])
def test_on_a_swaying_platform_the_pose_is_the_heads_within_the_rig(runtime, tmp_path, driver):
    def on_a_platform(document):
        document["imu"]["driver"] = driver
        document["platform_imu"] = {"port": "", "rate_hz": 100, "mount": {"x": "left"}}

    with (
        live_rig(runtime, "--config", tiny_rig(tmp_path, on_a_platform), "--loop", 1),
        gazerig.connect() as rig,
    ):
        next(bundle for bundle in rig.bundles() if bundle.pose)
        rig.zero_pose()
        stream = (m for m in rig.messages(Bundle, ImuSample) if m.pose or getattr(m, "imu", "") == "platform")
        messages = list(islice(stream, 1200))
    swayed = [m.quaternion for m in messages if not m.pose]
    assert max(max(part) - min(part) for part in zip(*swayed, strict=True)) > 0.01
    # One looped frame holds the head still within the rig. The straps' errors leave a little sway.
    poses = [m.pose for m in messages if isinstance(m, Bundle)]
    assert all(pose.relative_to == "platform" for pose in poses)
    assert max(abs(angle) for pose in poses for angle in (pose.yaw_deg, pose.pitch_deg, pose.roll_deg)) < 3
