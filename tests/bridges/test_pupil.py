"""`gazerig bridge pupil`, driven by Pupil Labs' own client."""

import math
import os
import pwd
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import msgpack
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from pupil_labs.pupil_core_network_client import Device

from bridges.scripted import RIG, blink, sample, three_free_ports
from gazerig.processes import halt, launched
from gazerig_bridges.pupil.datums import Translator
from gazerig_bridges.pupil.errands import marker_for
from gazerig_protocol import codec
from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.commands import CommandServer
from gazerig_protocol.messages.acquisition import Mark, Marker
from gazerig_protocol.messages.gaze import INFERENCE_COMMANDS, Calibration, EyeEvent, EyeGaze
from gazerig_protocol.messages.recording import RECORDER_COMMANDS, RecorderStatus
from gazerig_protocol.messages.stimulus import STIMULUS_COMMANDS, Abort
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from support.recordings import fake_daemon
from support.rigs import eventually

SURFACE = "surfaces.psychopy_iohub_surface"


@pytest.fixture(scope="module")
def lab():
    with ExitStack() as resources:
        enter = resources.enter_context
        runtime, port = Runtime(Path(enter(tempfile.TemporaryDirectory()))), three_free_ports()
        enter(pytest.MonkeyPatch.context()).setenv(ENVIRONMENT_VARIABLE, str(runtime.folder))
        markers = enter(Subscriber(runtime, Marker))
        daemon = enter(fake_daemon(runtime, RIG, streaming=False))
        bridge = enter(launched("gazerig", "bridge", "pupil", "--port", port))
        inference = enter(Publisher(runtime, "inference"))
        device = Device(port=port)
        resources.callback(device.disconnect)
        daemon.publish(daemon._description().health)
        yield SimpleNamespace(runtime=runtime, port=port, inference=inference, device=device, markers=markers)
        assert halt(bridge) == 0


def subscribed(lab, *topics):
    subscription = lab.device.subscribe([*topics, "~hello"])  # Subscriptions arrive in order.
    eventually(lambda: lab.device.send_message({"topic": "~hello"}) and subscription.recv_new_message(50))
    return subscription


def next_of(subscription, prefix):
    while not (message := subscription.recv_new_message(60_000)).topic.startswith(prefix):
        pass
    assert message.payload["topic"] == message.topic
    return message.payload


def translated(lab, gaze, *topics):
    """What a client gets for one sample, by topic and in order."""
    with subscribed(lab, "pupil.", "gaze.", "surfaces.", *topics) as subscription:
        eventually(lambda: lab.inference.publish(gaze) or subscription.recv_new_message(100))
        lab.inference.publish(gaze)
        got = [next_of(subscription, "pupil.0.3d")]
        while len(got) < 4 + len(topics):
            got.append(next_of(subscription, ""))
    return {datum["topic"]: datum for datum in got}


def next_request(server):
    return eventually(lambda: list(server.requests()))[0]


def test_eyes_and_axes_are_pupils(lab):
    got = translated(lab, gaze := sample())
    assert list(got) == ["pupil.0.3d", "pupil.1.3d", "gaze.3d.01.", SURFACE]
    right, left, both, surface = got.values()
    assert both["base_data"] == [right, left] and (right["id"], left["id"]) == (0, 1)
    assert [(eye["diameter_3d"], eye["diameter"]) for eye in (right, left)] == [(5, 20), (3, 12)]
    assert (right["norm_pos"], left["norm_pos"]) == ([0.25, 0.75], [0.75, 0.75])
    assert right["confidence"] > left["confidence"] >= 0.6
    assert both["norm_pos"] == [0.25, 0.8] and both["timestamp"] == gaze.t_ns / 1e9
    assert both["eye_centers_3d"] == {"0": [34, -8, -10], "1": [-30, -12, 10]}
    assert both["gaze_point_3d"] == pytest.approx([-597 / 4, -0.3 * 336, 600])
    (right_x, right_y, right_z), (left_x, *_) = both["gaze_normals_3d"].values()
    assert right_x < left_x < 0 and right_y < 0 < right_z
    # A camera that faces the subject sees a look to their upper left go to its upper right.
    assert -math.pi / 2 < left["phi"] < right["phi"] < 0 and right["theta"] > math.pi / 2
    (mapped,) = surface["gaze_on_surfaces"]
    assert mapped["norm_pos"] == [0.25, 0.8] and mapped["on_surf"] is True
    assert mapped["base_data"] == ["gaze.3d.01.", both["timestamp"]]


def test_a_lost_eye_and_a_blink_are_never_passed_off_as_gaze(lab):
    got = translated(lab, sample(right=EyeGaze("no_pupil")))
    assert got["gaze.3d.1."]["base_data"] == [got["pupil.1.3d"]] and got["pupil.0.3d"]["confidence"] == 0
    assert got["gaze.3d.1."]["eye_center_3d"] == [-30, -12, 10]
    got = translated(lab, blink())
    (mapped,) = got[SURFACE]["gaze_on_surfaces"]
    assert got["gaze.3d.01."]["confidence"] == mapped["confidence"] == 0 and mapped["on_surf"] is False


def test_any_screen_is_a_surface_for_whoever_asks(lab):
    got = translated(lab, sample("right"), "surfaces.right", "pupil.1.2d")
    (there,), (ahead,) = (got[topic]["gaze_on_surfaces"] for topic in ("surfaces.right", SURFACE))
    assert there["norm_pos"] == [0.25, 0.8] and there["on_surf"]
    assert ahead["norm_pos"][0] > 1 and not ahead["on_surf"] and got["pupil.1.2d"]["diameter"] == 12


def test_fixations_and_blinks():
    translator, gaze = Translator(RIG, RIG.screen("middle")), sample()
    translator.sample(gaze, 0, {})
    first, same, second = (
        translator.event(EyeEvent(t_ns=gaze.t_ns, kind="fixation", end_ns=end_ns), 0)
        for end_ns in (None, gaze.t_ns + 250_000_000, None)
    )
    assert first["id"] == same["id"] != second["id"]
    assert (same["duration"], same["norm_pos"], same["timestamp"]) == (250, [0.25, 0.8], gaze.t_ns / 1e9)
    offset = translator.event(EyeEvent(t_ns=10**9, kind="blink", end_ns=2 * 10**9), 5)
    assert (offset["topic"], offset["type"], offset["timestamp"]) == ("blinks", "offset", 7)


def test_setting_the_time_moves_only_what_clients_see(lab):
    device, before_s = lab.device, time.monotonic()
    assert device._send_recv_command("T 100") == "Timesync successful."
    shift_s = 100 - before_s
    assert 100 <= device.request_current_pupil_time() <= time.monotonic() + shift_s
    gaze = sample()
    timestamp = translated(lab, gaze)["gaze.3d.01."]["timestamp"]
    assert timestamp == pytest.approx(gaze.t_ns / 1e9 + shift_s, abs=time.monotonic() - before_s)
    assert device.send_annotation("at that sample", timestamp, duration=0) == "Message forwarded."
    marker = lab.markers.receive(60)
    assert marker.text == "at that sample" and marker.t_ns == pytest.approx(gaze.t_ns, abs=1000)


def test_annotations_also_come_by_the_backbone_with_all_their_fields(lab):
    with subscribed(lab, "annotation") as others, lab.device.high_frequency_message_sending():
        now_s = time.time()  # A client that never asked for our clock.
        marker = eventually(
            lambda: lab.device.send_annotation("é", now_s, trial=3) and lab.markers.receive(0.2)
        )
        assert next_of(others, "annotation")["trial"] == 3
    assert marker.text == f'é {{"timestamp": {now_s}, "trial": 3}}' and marker.t_ns <= time.monotonic_ns()


@given(
    st.dictionaries(
        st.sampled_from(["label", "timestamp", "duration", 1]),
        st.one_of(st.floats(), st.text("aé\0"), st.binary(), st.none(), st.integers()),
    )
)
def test_any_annotation_makes_a_valid_marker(annotation):
    mark = marker_for(annotation, 0.0, 10**10)
    assert codec.convert(codec.unpack(codec.encode(mark)), Mark) == mark


def test_a_calibration_always_ends_in_a_notification(lab):
    def begun():
        assert lab.device.request_calibration_start() == "OK"
        next_request(inference).answer(())
        return next_request(stimulus)

    def outcome():
        next_of(notes, "notify.calibration.started")
        return next_of(notes, "notify.calibration.")

    unread = {"t_ns": 0, "kind": "calibration", "subject": "", "model": "", "points": (), "parameters": {}}
    with (
        subscribed(lab, "notify.calibration") as notes,
        CommandServer(lab.runtime, "inference", INFERENCE_COMMANDS) as inference,
        Publisher(lab.runtime, "stimulus"),
        CommandServer(lab.runtime, "stimulus", STIMULUS_COMMANDS) as stimulus,
    ):
        begun().answer(Calibration(accepted=True, detail="", error_deg=0.3, **unread))
        assert outcome()["subject"] == "calibration.successful"
        begun().answer(Calibration(accepted=False, detail="Too far off.", error_deg=3.0, **unread))
        assert outcome()["reason"] == "Too far off."
        running = begun()
        assert lab.device.request_calibration_stop() == "OK"
        abort = next_request(stimulus)
        assert isinstance(abort.command, Abort)
        abort.answer()
        running.refuse("It was stopped.")
        assert outcome()["subject"] == "calibration.stopped"
        with subscribed(lab, "notify.calibration", "gaze.3d.") as psychopy:
            begun().answer(Calibration(accepted=True, detail="", error_deg=0.3, **unread))
            assert next_of(psychopy, "notify.calibration.repeat")["subject"].endswith("successful")


def test_a_recording_that_cannot_start_is_not_called_ok(lab):
    with subscribed(lab, "logging.error") as log:
        assert "gazerig record --serve" in lab.device.request_recording_start()
        assert "did not start" in next_of(log, "logging.error")["msg"]


def test_a_trial_does_not_end_the_operators_recording(lab):
    with (
        subscribed(lab, "notify.recording") as notes,
        Publisher(lab.runtime, "recorder") as recorder,
        CommandServer(lab.runtime, "recorder", RECORDER_COMMANDS) as server,
        zmq.Context.instance().socket(zmq.REQ) as client,
    ):
        status = RecorderStatus(t_ns=0, folder="/data/whole-session", bundles=1, lost=0)
        eventually(lambda: recorder.publish(status) or notes.recv_new_message(100))
        client.connect(f"tcp://127.0.0.1:{lab.port}")
        client.send_string("R ../../trial 1")
        request = next_request(server)
        assert request.command.task == "trial 1" and lab.device.request_version()  # Others need not wait.
        request.refuse("A recording is already running.")
        assert client.recv_string() == lab.device.request_recording_stop() == "OK"
        assert not list(server.requests())


@pytest.mark.parametrize(
    ("parts", "reply"),
    [
        ([b""], "Unknown command."),
        ([b"\xff"], "Unknown command."),
        ([b"T nan"], "cannot be converted"),
        ([b"annotation", b"\xc1"], "msgpack map"),
        ([b"notify.recording.should_start", msgpack.packb([1])], "msgpack map"),
        ([b"\xff", b"", b""], "Message forwarded."),
    ],
)
def test_every_request_gets_a_reply(lab, parts, reply):
    with zmq.Context.instance().socket(zmq.REQ) as client:
        client.connect(f"tcp://127.0.0.1:{lab.port}")
        client.send_multipart(parts)
        assert client.poll(60_000) and reply in client.recv_string()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can play another user")
def test_only_the_rigs_own_users_get_gaze_or_an_answer(lab):
    script = f"""if True:
        import os, sys, zmq
        context = zmq.Context()
        os.setuid(int(sys.argv[1]))
        remote, gazes = context.socket(zmq.REQ), context.socket(zmq.SUB)
        remote.connect("tcp://127.0.0.1:{lab.port}"), gazes.connect("tcp://127.0.0.1:{lab.port + 1}")
        remote.send(b"v"), gazes.subscribe(b"gaze")
        print([bool(socket.poll(int(sys.argv[2]))) for socket in (remote, gazes)], flush=True)
        os._exit(0)
    """

    def gets(user, wait_ms):
        command = [sys.executable, "-c", script, str(user.pw_uid), str(wait_ms)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            eventually(lambda: lab.inference.publish(sample()) or client.poll() is not None)
            return client.stdout.read().strip()

    user = pwd.getpwnam("nobody")
    assert gets(user, 500) == "[False, False]"
    os.chown(lab.runtime.folder, -1, user.pw_gid), lab.runtime.folder.chmod(0o770)
    assert gets(user, 60_000) == "[True, True]"


def test_what_a_browser_could_send_is_not_taken_for_a_request(lab):
    # ZeroMQ's oldest dialect would read the first 81 bytes as a name, and the rest as the request `v`.
    received = b""
    with (
        socket.create_connection(("127.0.0.1", lab.port), timeout=60) as browser,
        suppress(ConnectionResetError),
    ):
        browser.sendall(b"POST / HTTP/1.1\r\n\r\n".ljust(81) + b"\x01\x01\x02\x00v")
        while b"3.5.1" not in received and (more := browser.recv(100)):
            received += more
    assert b"3.5.1" not in received


@pytest.mark.parametrize(("taken", "cause"), [(True, "another --port"), (False, "left, middle, right")])
def test_a_taken_port_or_an_unknown_screen_is_named(lab, taken, cause):
    arguments = ("--port", lab.port) if taken else ("--port", three_free_ports(), "--screen", "centre")
    with launched("gazerig", "bridge", "pupil", *arguments, stderr=subprocess.PIPE, text=True) as second:
        assert cause in second.communicate(timeout=60)[1] and second.returncode == 1
