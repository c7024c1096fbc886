"""`gazerig bridge lsl`, read by a pylsl inlet. Both stay in a network namespace that has only loopback."""

import json
import math
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from select import select
from xml.etree import ElementTree

import msgspec
import pytest

from bridges.scripted import BOTH_PX, LEFT_MM, LEFT_PX, RIG, RIGHT_MM, RIGHT_PX, blink, sample
from gazerig.processes import halt
from gazerig_protocol.bus import Publisher
from gazerig_protocol.messages.acquisition import Marker, Pose, Trigger
from support.recordings import fake_daemon, imu_sample
from support.rigs import eventually

INLETS = """if True:
    import json, pylsl
    inlets = {
        kind: pylsl.StreamInlet(pylsl.resolve_byprop("type", kind, timeout=60)[0])
        for kind in ("Gaze", "MoCap", "Markers", "Events")
    }
    for inlet in inlets.values():
        inlet.open_stream(60)
    infos = {kind: inlet.info(60).as_xml() for kind, inlet in inlets.items()}
    print(json.dumps([infos, pylsl.local_clock()]))
    while True:
        print(json.dumps(inlets[input()].pull_sample(60)))
"""
STRANGER = """if True:
    import os, pylsl
    found = pylsl.resolve_byprop("type", "Gaze", timeout=60)[0]
    os.setuid(4001)
    print(pylsl.StreamInlet(found).pull_sample(1.5)[0], flush=True)
    os._exit(0)
"""


@pytest.fixture
def isolated():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    name = f"gazerig-lsl-{secrets.token_hex(3)}"
    subprocess.run(["ip", "netns", "add", name], check=True)
    with ExitStack() as undo:
        undo.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        subprocess.run(["ip", "-n", name, "link", "set", "lo", "up"], check=True)

        def python(*arguments, **options):
            command = ["ip", "netns", "exec", name, sys.executable, "-u", *arguments]
            process = undo.enter_context(subprocess.Popen(command, text=True, **options))
            undo.callback(halt, process)
            return process

        yield python


def test_an_inlet_gets_each_eye_the_head_and_markers_at_their_own_times(runtime, isolated, monkeypatch):
    def pull(kind):
        print(kind, file=reader.stdin, flush=True)
        values, t_s = json.loads(reader.stdout.readline())
        labels = [channel.findtext("label") for channel in infos[kind].iter("channel")]
        return dict(zip(labels, values, strict=True)), t_s

    monkeypatch.delenv("LSLAPICFG", raising=False)
    began_s = time.monotonic()
    with fake_daemon(runtime, RIG, streaming=False) as daemon, Publisher(runtime, "inference") as inference:
        bridge = isolated("-m", "gazerig", "bridge", "lsl")
        reader = isolated("-c", INLETS, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        eventually(
            lambda: daemon.publish(daemon._description().health) or select([reader.stdout], [], [], 0.1)[0]
        )
        documents, clock_s = json.loads(reader.stdout.readline())
        infos = {kind: ElementTree.fromstring(text) for kind, text in documents.items()}
        assert began_s < clock_s < time.monotonic()  # LSL's clock is the rig's.

        listing = "import os; os.execlp('ss', 'ss', '-Hltn')"
        ports = isolated("-c", listing, stdout=subprocess.PIPE).communicate()[0].splitlines()
        assert len(ports) == 4 and all("%lo:" in port for port in ports)

        inference.publish(gaze := sample("right"))
        values, t_s = pull("Gaze")
        assert t_s == gaze.t_ns / 1e9
        for eye, pixel in {"gaze": BOTH_PX, "left": LEFT_PX, "right": RIGHT_PX}.items():
            assert (values[f"{eye}_screen"], values[f"{eye}_x"], values[f"{eye}_y"]) == (2, *pixel)
            assert (
                tuple(values[f"{eye}_direction_{axis}"] for axis in "xyz")
                == getattr(gaze, eye, gaze).direction
            )
        for eye, expected in {"left": (*LEFT_MM, 3, 0.25), "right": (*RIGHT_MM, 5, 0.75)}.items():
            names = ("position_x", "position_y", "position_z", "pupil", "confidence")
            assert tuple(values[f"{eye}_{name}"] for name in names) == expected
        inference.publish(blink())
        assert all(v == 0 if "confidence" in label else math.isnan(v) for label, v in pull("Gaze")[0].items())

        head = msgspec.structs.replace(imu_sample(3), pose=Pose((0.8, 0.1, 0.5, 0.3), 10.0, 20.0, 30.0, None))
        daemon.publish(msgspec.structs.replace(imu_sample(2), imu="platform"))
        daemon.publish(head)
        quaternion = {"quaternion_w": 0.8, "quaternion_x": 0.1, "quaternion_y": 0.5, "quaternion_z": 0.3}
        assert pull("MoCap") == ({"yaw": 10, "pitch": 20, "roll": 30, **quaternion}, head.t_ns / 1e9)

        daemon.publish(Marker(t_ns=7_500_000_000, text="<trial é>"))
        assert pull("Markers") == ({"marker": "<trial é>"}, 7.5)
        daemon.publish(Trigger(t_ns=8 * 10**9, line="button", level=True, t_uncertainty_ns=0, box_ticks=0))
        values, t_s = pull("Events")
        assert (json.loads(values["event"])["line"], t_s) == ("button", 8)

        stranger = isolated("-c", STRANGER, stdout=subprocess.PIPE)
        eventually(lambda: inference.publish(sample()) or stranger.poll() is not None)
        assert stranger.stdout.read() == "None\n"
        assert halt(bridge) == 0

    rates = {kind: float(info.findtext("nominal_srate")) for kind, info in infos.items()}
    assert rates == {"Gaze": 50, "MoCap": 400, "Markers": 0, "Events": 0}
    described = {
        c.findtext("label"): [c.findtext(key) for key in ("eye", "type", "unit")]
        for c in infos["Gaze"].iter("channel")
    }
    assert described["left_pupil"] == ["left", "Diameter", "millimeters"]
    assert described["gaze_y"] == ["both", "ScreenY", "pixels"]
    assert infos["Gaze"].findtext("desc/synchronization/can_drop_samples") == "true"
    assert infos["Gaze"].findtext("desc/screens/screen[index='2']/name") == "right"
    assert len({info.findtext("source_id") for info in infos.values()}) == 4
