"""The network bridge, between two hosts that are network namespaces of this test's own."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import islice, pairwise
from pathlib import Path

import pytest

import gazerig
from gazerig.processes import halt
from gazerig_bridges.keys import Keys
from gazerig_protocol.errors import GazerigError
from gazerig_protocol.messages.acquisition import Bundle
from support.rigs import tiny_live_rig

RIG_HOST, OTHER_HOST, PORT = "198.51.100.1", "198.51.100.2", 50400
CLOCK_AHEAD_S = 86_400


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@contextmanager
def two_hosts():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    names = [f"gazerig-{side}-{secrets.token_hex(3)}" for side in ("rig", "other")]
    with ExitStack() as undo:
        for name in names:
            ip("netns", "add", name)
            undo.callback(ip, "netns", "delete", name)
        ip(
            "link",
            "add",
            "wire",
            "netns",
            names[0],
            "type",
            "veth",
            "peer",
            "name",
            "wire",
            "netns",
            names[1],
        )
        for name, address in zip(names, (RIG_HOST, OTHER_HOST), strict=True):
            ip("-n", name, "address", "add", f"{address}/30", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
        yield [["ip", "netns", "exec", name] for name in names]


class Lab:
    def __init__(self, on_other_host, folder):
        self.on_other_host, self.folder, self.keys = on_other_host, folder, Keys(folder / "keys")
        self.clients = []

    def issue(self, name):
        self.keys.issue(name, RIG_HOST, PORT, self.folder / f"{name}.key")
        return self.folder / f"{name}.key"

    def start(self, script, *arguments):
        """On a host that cannot see the rig's sockets, and whose clock differs if the kernel allows."""
        shift = ["unshare", "--time", "--fork", "--kill-child", f"--monotonic={CLOCK_AHEAD_S}"]
        self.ahead_ns = (
            0 if subprocess.run([*shift, "true"], capture_output=True).returncode else CLOCK_AHEAD_S * 10**9
        )
        command = [
            *self.on_other_host,
            *(shift if self.ahead_ns else []),
            sys.executable,
            "-c",
            script,
            *map(str, arguments),
        ]
        environment = {**os.environ, "GAZERIG_RUNTIME_DIR": "/nonexistent"}
        client = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.clients.append(client)
        return client

    def run(self, script, *arguments):
        return self.start(script, *arguments).communicate(timeout=90)[0]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with two_hosts() as (on_rig, on_other_host), tiny_live_rig(rate_hz=90):
        lab = Lab(on_other_host, tmp_path_factory.mktemp("lab"))
        lab.key = lab.issue("stimulus-pc")
        bridge = [Path(sys.executable).with_name("gazerig"), "bridge", "network", "--keys", lab.keys.folder]
        process = subprocess.Popen([*on_rig, *bridge], stderr=subprocess.PIPE, text=True)
        assert "Listening" in process.stderr.readline()
        yield lab
        for client in lab.clients:
            client.kill()
        assert halt(process) == 0
        process.stderr.close()


def test_another_host_gets_frames_and_converts_times_within_its_stated_error(lab):
    script = """if True:
        import json, sys, time, gazerig
        with gazerig.connect(key=sys.argv[1]) as rig:
            bundle = next(b for b in rig.bundles() if b.pose and not b.absent)
            start_ns = int.from_bytes(bundle.frames["right"][0, :8].tobytes(), "little")
            now_ns = time.monotonic_ns()
            error_ns, marker = rig.clock_error_ns, rig.mark("from afar", t_ns=now_ns)
            print(json.dumps([bundle.t_ns - start_ns, now_ns, marker.t_ns, error_ns, rig.health().state]))
    """
    half_exposure_ns, local_ns, marked_ns, error_ns, state = json.loads(lab.run(script, lab.key))
    assert half_exposure_ns == pytest.approx(1e6, abs=1e6) and state == "running"
    assert abs(marked_ns - (local_ns - lab.ahead_ns)) <= error_ns < 50_000_000


def test_another_host_is_told_that_a_process_is_not_running(lab):
    script = """if True:
        import sys, gazerig
        try:
            gazerig.connect(key=sys.argv[1]).start_recording()
        except gazerig.NoAnswer as error:
            print(error)
    """
    assert "is not running. Start it with `gazerig record --serve`" in lab.run(script, lab.key)


def test_without_a_key_nothing_gets_in(lab):
    script = """if True:
        import json, sys, zmq
        ticket, poller, context = json.load(open(sys.argv[1])), zmq.Poller(), zmq.Context()
        real = [ticket[key].encode() for key in ("public_key", "secret_key")]
        kinds = {"none": None, "forged": zmq.curve_keypair(), "real": real}
        sockets = {}
        for name, keys in kinds.items():
            for offset, kind in enumerate((zmq.DEALER, zmq.SUB, zmq.SUB)):
                sockets[socket := context.socket(kind)] = name
                if keys:
                    socket.curve_publickey, socket.curve_secretkey = keys
                    socket.curve_serverkey = ticket["rig_public_key"].encode()
                socket.routing_id = b"clock:" + name.encode()
                socket.connect(f"tcp://{ticket['host']}:{ticket['port'] + offset}")
                socket.subscribe(b"") if offset else socket.send(b"1")
        assert all(socket.poll(30_000) for socket, name in sockets.items() if name == "real")
        print(*(name for socket, name in sockets.items() if socket.poll(200)))
        context.destroy(linger=0)
    """
    assert lab.run(script, lab.key).split() == ["real"] * 3


def test_a_host_that_stops_reading_never_slows_the_rig(lab):
    script = """if True:
        import sys, gazerig
        with gazerig.connect(key=sys.argv[1]) as rig:
            bundles = rig.bundles()
            print(next(bundles).pulse, flush=True)
            wanted = int(input())
            next(bundle for bundle in bundles if bundle.pulse > wanted)
            print(rig.missed["bundle"])
    """
    client = lab.start(script, lab.key)
    client.stdout.readline()
    with gazerig.connect() as rig:
        local = list(islice(rig.messages(Bundle), 450))
    assert all(b.pulse == a.pulse + 1 and not b.absent for a, b in pairwise(local))
    assert int(client.communicate(f"{local[-1].pulse}\n", timeout=60)[0]) > 0


def test_a_withdrawn_key_stops_working_at_once(lab):
    script = """if True:
        import sys, gazerig
        with gazerig.connect(key=sys.argv[1]) as rig:
            try:
                for number, bundle in enumerate(rig.bundles(timeout_s=3)):
                    number or print("in", flush=True)
            except gazerig.NoAnswer:
                print("out")
    """
    client = lab.start(script, lab.issue("visitor"))
    assert client.stdout.readline() == "in\n"
    lab.keys.withdraw("visitor")
    assert client.communicate(timeout=60)[0] == "out\n"
    assert (
        lab.run("import sys, gazerig; print(gazerig.connect(key=sys.argv[1]).health().state)", lab.key)
        == "running\n"
    )


def test_keys_are_private_and_never_overwritten(tmp_path):
    keys = Keys(tmp_path / "keys")
    keys.issue("a", "rig", PORT, tmp_path / "a.key")
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))
    for name, file in (("a", "other.key"), ("b", "a.key"), ("../c", "c.key")):
        with pytest.raises(GazerigError):
            keys.issue(name, "rig", PORT, tmp_path / file)
    assert list(keys.admitted()) == ["a"]
