"""The commands as users run them, with real sockets and signals."""

import hashlib
import json
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import distributed
import numpy as np
import pytest

import gazerig
from gazerig import reprocess
from gazerig.processes import halt, launched
from gazerig_dataset import Recording, RecordingError
from gazerig_dataset.footage import import_footage
from gazerig_dataset.verify import verify
from gazerig_protocol.bus import Subscriber
from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import NoAnswer, Refused
from gazerig_protocol.messages.acquisition import Bundle, Mark, Marker, Start
from gazerig_protocol.messages.gaze import Gaze
from gazerig_protocol.messages.recording import StartRecording, StopRecording
from gazerig_protocol.ring import FrameReader
from support.recordings import fake_daemon, pixels, small_rig, write_session
from support.rigs import eventually, live_rig, tiny_rig

RIG = small_rig(64, 48, ring_s=30)


def stored(folder):
    with suppress(RecordingError):
        return list(Recording(folder).bundles())
    return []


def test_the_real_daemon_is_recorded_through_a_restart(runtime, tmp_path):
    config = tiny_rig(tmp_path, lambda rig: rig["acquisition"].update(ring_s=20))
    with live_rig(runtime, "--config", config, "--loop", 2, daemon=False) as rig:
        recorder = rig.launch("gazerig", "record", tmp_path / "r")
        eventually(lambda: runtime.is_running("recorder"))
        rig.start_daemon()
        eventually(lambda: stored(tmp_path / "r"))
        halt(rig.daemon)
        rig.start_daemon()
        rig.call(Mark("back"))
        eventually(lambda: len({bundle.run for bundle in stored(tmp_path / "r")}) == 2)
        assert halt(recorder) == 0
    with launched("gazerig", "verify", tmp_path / "r", "--json", stdout=subprocess.PIPE) as checker:
        verdict = json.loads(checker.communicate()[0])
    assert (checker.returncode, verdict["lost"], verdict["bundles"]) == (0, 0, len(stored(tmp_path / "r")))
    assert {"imu", "health", "truth", "marker", "recorder"} <= verdict["streams"].keys()
    assert gazerig.open(tmp_path / "r").manifest.simulated


def test_a_killed_recorder_leaves_what_it_had_made_durable(runtime, tmp_path):
    with fake_daemon(runtime, RIG), launched("gazerig", "record", tmp_path / "r") as recorder:
        before = eventually(lambda: len(found := stored(tmp_path / "r")) > 20 and found)
        recorder.kill()
    after = stored(tmp_path / "r")
    assert [bundle.pulse for bundle in after[: len(before)]] == [bundle.pulse for bundle in before]
    assert np.array_equal(after[-1].frames["left"], pixels(RIG.cameras[0], after[-1].pulse))
    assert "not closed" in verify(Recording(tmp_path / "r")).faults[0]


def test_the_service_confirms_starts_and_stops_and_refuses_with_reasons(runtime, tmp_path):
    with Commander(runtime) as commander, fake_daemon(runtime, RIG) as daemon:
        with pytest.raises(NoAnswer, match="record --serve"):
            commander.call(StartRecording(), 0.2)
        with launched("gazerig", "record", "--serve", "--data", tmp_path) as service:
            eventually(lambda: runtime.is_running("recorder"))
            daemon.subject = "../P 1"
            for command, cause in [
                (StopRecording(), "No recording"),
                (StartRecording("P2"), "set up for"),
                (StartRecording(expected_s=1e7), "has room for"),
            ]:
                with pytest.raises(Refused, match=cause):
                    commander.call(command)
            folder = Path(commander.call(StartRecording(task="a/b", frames="captures")).folder)
            first = stored(folder)[0]
            assert folder.parent == tmp_path
            assert folder.name.endswith("_P-1_a-b")
            with pytest.raises(Refused, match="already running"):
                commander.call(StartRecording())
            commander.call(Mark("keep", first.t_ns, capture=True))
            saved, recording = commander.call(StopRecording()), Recording(folder)
            assert (verify(recording).whole, verify(recording).bundles) == (True, saved.bundles)
            assert [bundle.pulse for bundle in recording.bundles() if bundle.frames] == [first.pulse]
            assert recording.manifest.subject == "../P 1"
            assert commander.call(StartRecording()).folder != saved.folder
            service.send_signal(signal.SIGKILL)
            service.wait()
            with pytest.raises(NoAnswer):
                commander.call(StopRecording(), 0.3)


def test_a_replay_gives_clients_the_same_bundles(runtime, tmp_path):
    folder = write_session(tmp_path / "r", RIG, 40)
    with (
        Subscriber(runtime, Bundle, Gaze, Marker) as subscriber,
        Commander(runtime) as commander,
        launched("gazerig", "replay", folder, "--all", "--paused") as replay,
    ):
        eventually(lambda: runtime.is_running("daemon"))
        with pytest.raises(Refused, match="replay"):
            commander.call(Mark("x"), 30)
        commander.call(Start())
        reader, messages = FrameReader(), []
        while len(messages) < 81:
            messages.append(message := subscriber.receive(30))
            assert time.monotonic_ns() - message.sent_ns < 30e9
            if isinstance(message, Bundle):
                assert np.array_equal(
                    reader.copy(message.frames["right"]), pixels(RIG.cameras[2], message.pulse)
                )
        assert replay.wait() == 0
    assert [m.t_ns for m in messages if isinstance(m, Bundle)] == [bundle.t_ns for bundle in stored(folder)]
    assert not list(Path("/dev/shm").glob(f"gazerig-{replay.pid}-*"))


def test_real_eyes_go_through_import_replay_and_inference(runtime, shared_data, tmp_path):
    images = sorted((shared_data / "eyes" / "inp_half").rglob("*.png"))[:40]
    (tmp_path / "eye").mkdir()
    for number, image in enumerate(images):
        (tmp_path / "eye" / f"{number}.png").symlink_to(image)
    count = import_footage([tmp_path / "eye"], tmp_path / "r", rate_hz=20)
    with (
        Subscriber(runtime, Gaze) as subscriber,
        launched("gazerig", "infer", "--model", "polynomial", "--calibrations", tmp_path),
        launched("gazerig", "replay", tmp_path / "r", "--wait-for", "inference"),
    ):
        samples = [subscriber.receive(120) for _ in range(count)]
    assert [sample.pulse for sample in samples] == list(range(40))
    assert sum(any(view.pupil_px for view in s.left.views + s.right.views) for s in samples) >= 30


@pytest.mark.parametrize("where", ["cores", "cluster"])
def test_reprocessing_resumes_and_leaves_the_originals_alone(tmp_path, where):
    def digests():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in tmp_path.glob("study/*/r/*")}

    for subject in "abc":
        write_session(tmp_path / "study" / subject / "r", RIG, 12, subject=subject)
    before, jobs = digests(), reprocess.plan([tmp_path / "study"], tmp_path / "out", "polynomial")

    def interrupt(task, done, total):
        if done > 5:
            raise KeyboardInterrupt

    reprocess.run(jobs[0])
    with pytest.raises(KeyboardInterrupt):
        reprocess.run(jobs[1], interrupt)
    if where == "cores":
        outcomes = list(reprocess.run_all(jobs, workers=2))
    else:
        options = {
            "host": "127.0.0.1",
            "protocol": "tcp",
            "processes": False,
            "dashboard_address": "127.0.0.1:0",
        }
        with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
            outcomes = list(reprocess.run_all(jobs, scheduler=cluster.scheduler_address))
    assert sorted(outcome.summary[:10] for outcome in outcomes) == ["12 bundles", "12 bundles", "already do"]
    result = Recording(tmp_path / "out" / "b" / "r")
    assert verify(result).whole
    assert result.gaze["model"].to_pylist() == ["polynomial"] * 12
    assert result.markers == Recording(jobs[1].source).markers
    assert digests() == before
    assert "other results" in reprocess.run(reprocess.Job(jobs[0].source, jobs[0].out, "geometric")).summary
