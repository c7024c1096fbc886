"""`gazerig infer` as a process, on the simulator and the real daemon."""

import itertools
import signal
import stat
import subprocess
import time

import pytest
import yaml
from typer.testing import CliRunner

from gazerig.cli.main import EXIT_BAD_CONFIGURATION, app
from gazerig.processes import halt
from gazerig_deploy.rigs import INFANT
from gazerig_inference.store import Store
from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.errors import Refused
from gazerig_protocol.messages import gaze as messages
from gazerig_protocol.messages.acquisition import NameSubject
from gazerig_protocol.messages.gaze import Calibration, Gaze, Look
from gazerig_protocol.messages.stimulus import Stimulus
from inference.sitting import grid
from support.recordings import small_rig
from support.rigs import eventually, live_rig

pytestmark = pytest.mark.alone


@pytest.fixture
def slow_rig(tmp_path):
    document = yaml.safe_load(INFANT.read_text())
    document["acquisition"]["rate_hz"] = 20
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(document))
    return tmp_path / "rig.yaml"


def next_gaze(subscriber, condition):
    return eventually(lambda: next(filter(condition, subscriber.drain()), None), 120)


def test_a_session_from_calibration_to_the_next_visit(runtime, slow_rig, tmp_path):
    with (
        live_rig(runtime, "--config", slow_rig, "--seed", 3, daemon=False) as rig,
        Subscriber(runtime, Gaze) as gazes,
        Subscriber(runtime, Calibration) as published,
        Publisher(runtime, "stimulus") as screens,
    ):
        inference = rig.launch("gazerig", "infer", "--calibrations", tmp_path / "saved")
        eventually(lambda: runtime.is_running("inference"), 180)
        with pytest.raises(Refused, match="daemon"):
            rig.call(messages.Calibrate(()))
        rig.start_daemon()
        next_gaze(gazes, lambda gaze: gaze.valid and not gaze.calibrated)
        rig.call(NameSubject("../P 01"))

        looks = []
        for target in grid(rig.rig, (0.5,)):
            start_ns = time.monotonic_ns()
            screens.publish(Stimulus(t_ns=start_ns, phase="calibration", target=target))
            seen = [
                next_gaze(gazes, lambda g, after=start_ns + 10**9: g.valid and g.t_ns > after)
                for _ in range(8)
            ]
            looks.append(Look(target, start_ns, seen[-1].t_ns))
        calibration = rig.call(messages.Calibrate(tuple(looks)))
        assert calibration.accepted and calibration.subject == "../P 01"
        assert published.receive(30).parameters == calibration.parameters
        assert rig.call(messages.Validate(tuple(looks))).error_deg < 0.5
        assert [one.kind for one in rig.call(messages.CurrentCalibrations())] == ["calibration", "validation"]
        (saved,) = (tmp_path / "saved").iterdir()
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600

        # Frozen for longer than the ring holds frames, it still accounts for every bundle.
        pulses = [next_gaze(gazes, lambda gaze: gaze.calibrated)]
        inference.send_signal(signal.SIGSTOP)
        time.sleep(2.2)
        inference.send_signal(signal.SIGCONT)
        resumed_ns = time.monotonic_ns()
        while pulses[-1].t_ns < resumed_ns or not pulses[-1].valid:
            pulses.append(gazes.receive(60))
        assert {b.pulse - a.pulse for a, b in itertools.pairwise(pulses)} == {1}
        assert "inference_behind" in {gaze.reason for gaze in pulses}

        halt(rig.daemon)
        rig.start_daemon()
        assert next_gaze(
            gazes, lambda gaze: gaze.valid and gaze.bundle_run != pulses[0].bundle_run
        ).calibrated
        assert rig.health().subject == "../P 01"

        rig.call(NameSubject("P02"))
        next_gaze(gazes, lambda gaze: not gaze.calibrated)
        with pytest.raises(Refused, match="No geometric calibration"):
            rig.call(messages.LoadCalibration())
        rig.call(NameSubject("../P 01"))
        named_ns = time.monotonic_ns()
        next_gaze(gazes, lambda gaze: gaze.t_ns > named_ns)
        assert (
            "Calibration (geometric): accepted" in CliRunner().invoke(app, ["calibration", "--load"]).output
        )
        next_gaze(gazes, lambda gaze: gaze.calibrated)

        assert CliRunner().invoke(app, ["model", "polynomial"]).exit_code == 0
        next_gaze(gazes, lambda gaze: gaze.model == "polynomial" and gaze.reason == "not_calibrated")
        assert halt(inference) == 0
        assert not list(runtime.folder.glob("inference.*"))


def test_the_3d_model_exits_on_a_drawn_rig(runtime, slow_rig):
    with live_rig(runtime, "--config", slow_rig, "--loop", 2, daemon=False) as rig:
        drawn = slow_rig.with_name("drawn.yaml")
        drawn.write_text(yaml.safe_dump(yaml.safe_load(rig.rig_file.read_text()) | {"geometry": "drawn"}))
        rig.rig_file = drawn
        rig.start_daemon()
        inference = rig.launch("gazerig", "infer", stderr=subprocess.PIPE)
        assert b"--model polynomial" in inference.communicate(timeout=180)[1]
        assert inference.returncode == EXIT_BAD_CONFIGURATION


@pytest.mark.parametrize("content", [b"", b"{", b'{"version": 2, "calibrations": []}', b"\xff\xfe"])
def test_a_damaged_saved_calibration_is_refused(tmp_path, content):
    store = Store(tmp_path)
    store.path("reference", "geometric", "P01").write_bytes(content)
    with pytest.raises(Refused, match="Calibrate again"):
        store.load(small_rig(), "geometric", "P01")


def test_a_saved_calibration_does_not_outlive_the_rigs_geometry(tmp_path):
    store, rig = Store(tmp_path), small_rig()
    fields = {"kind": "calibration", "accepted": True, "detail": "", "error_deg": 0.2, "points": ()}
    saved = Calibration(t_ns=1, subject="P01", model="polynomial", parameters={"a": [1.0]}, **fields)
    store.save(rig, [saved])
    assert store.load(small_rig(ring_s=1), "polynomial", "P01") == saved
    moved = rig.model_copy(update={"leds": rig.leds[:-1]})
    with pytest.raises(Refused, match="leds have changed"):
        store.load(moved, "polynomial", "P01")


def test_every_name_has_a_file_of_its_own_inside_the_folder(tmp_path):
    names = ["..", "../x", "a/b", "a%2Fb", "\0", "é" * 4000, "é" * 4001]
    paths = {Store(tmp_path).path("rig", "geometric", name) for name in names}
    for path in paths:
        path.touch()
    assert len(list(tmp_path.iterdir())) == len(names)
