import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import permutations
from types import SimpleNamespace

import msgpack
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st

from gazerig_protocol import bus, codec, commands
from gazerig_protocol import runtime as runtime_module
from gazerig_protocol.bus import Publisher, Subscriber
from gazerig_protocol.commands import Commander, CommandServer
from gazerig_protocol.errors import AlreadyRunning, GazerigError, NoAnswer, ProtocolError, Refused
from gazerig_protocol.messages.acquisition import DAEMON_COMMANDS, Bundle, Mark, Marker, Subject
from gazerig_protocol.messages.stimulus import STIMULUS_COMMANDS, Identify
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
from gazerig_protocol.topics import TOPICS
from support.rigs import eventually


def joined(publisher, *subscribers):
    """Publishes until the subscription has arrived."""
    eventually(
        lambda: publisher.publish(Marker(t_ns=0, text="")) or all(s.receive(0.05) for s in subscribers)
    )
    publisher.publish(Marker(t_ns=0, text="joined"))
    for subscriber in subscribers:
        while subscriber.receive(10).text != "joined":
            pass


@contextmanager
def marking_service(runtime):
    acted, stop = [], threading.Event()
    with CommandServer(runtime, "daemon", DAEMON_COMMANDS) as server:

        def serve():
            while not stop.is_set():
                server.socket.poll(20)
                for request in server.requests():
                    acted.append(request.command.text)
                    if request.command.text == "no":
                        request.refuse("Say yes.")
                    else:
                        request.answer(Marker(t_ns=len(acted), text=request.command.text))

        thread = threading.Thread(target=serve)
        thread.start()
        yield acted
        stop.set()
        thread.join()


def ask(runtime, payload):
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(runtime.address("daemon.cmd"))
        socket.send(payload)
        return msgpack.unpackb(socket.recv())


def test_no_topic_begins_another():
    assert not [(a.name, b.name) for a, b in permutations(TOPICS, 2) if a.name.startswith(b.name)]


def test_a_subscriber_starts_first_and_outlives_a_restart(runtime):
    with Subscriber(runtime, Marker) as subscriber:
        runs = set()
        for _ in range(2):
            with Publisher(runtime, "daemon") as publisher:
                joined(publisher, subscriber)
                publisher.publish(Subject(t_ns=1, subject="not asked for"))
                publisher.publish(Marker(t_ns=2, text="é"))
                marker = subscriber.receive(10)
                assert (marker.text, marker.run) == ("é", publisher.run)
                runs.add(marker.run)
        assert len(runs) == 2
    assert not list(runtime.folder.iterdir())


def test_a_slow_subscriber_counts_its_losses_and_costs_the_others_nothing(runtime, monkeypatch):
    monkeypatch.setattr(bus, "QUEUE_MESSAGES", 1000)
    with (
        Publisher(runtime, "daemon") as publisher,
        Subscriber(runtime, Marker) as slow,
        Subscriber(runtime, Marker) as quick,
    ):
        joined(publisher, slow, quick)
        for number in range(6000):
            publisher.publish(Marker(t_ns=number, text="x" * 2000))
            assert quick.receive(10).t_ns == number
        got = len(list(iter(lambda: slow.receive(1), None)))
        publisher.publish(Marker(t_ns=0, text="last"))
        assert slow.receive(10).text == "last"
        assert got < 6000 and got + slow.missed["marker"] == 6000 and not quick.missed


def test_newest_skips_a_backlog_and_anything_stale(runtime):
    with Publisher(runtime, "daemon") as publisher, Subscriber(runtime, Marker) as subscriber:
        joined(publisher, subscriber)
        publisher.forward("marker", codec.encode(Marker(t_ns=0, text="stale", sent_ns=1)))
        assert subscriber.newest(0.3) is None
        for number in range(100):
            publisher.forward("marker", codec.encode(Marker(t_ns=number, text="", sent_ns=2**62)))
        time.sleep(0.5)
        seen = [subscriber.newest(10).t_ns]
        while seen[-1] != 99:
            seen.append(subscriber.newest(10).t_ns)
        assert len(seen) < 50


def test_unreadable_messages_are_counted_and_skipped(runtime):
    with Publisher(runtime, "daemon") as publisher, Subscriber(runtime, Marker) as subscriber:
        joined(publisher, subscriber)
        future = msgpack.packb({"v": 2, "t_ns": 0, "text": ""})
        for payload in (b"\xc1", b"\x81\xa1x" + b"\x91" * 100_000, future, msgpack.packb({"v": 1})):
            publisher.forward("marker", payload)
        publisher.publish(Marker(t_ns=0, text="fine"))
        assert (subscriber.receive(10).text, subscriber.malformed) == ("fine", 4)


@given(
    st.binary(max_size=60)
    | st.dictionaries(st.sampled_from(Bundle.__struct_fields__), st.integers(0, 2)).map(msgpack.packb)
)
def test_decoding_anything_gives_a_protocol_error(payload):
    with pytest.raises(ProtocolError):
        codec.decode(payload, Bundle)


def test_a_second_publisher_is_refused_and_harms_nothing(runtime):
    with Publisher(runtime, "daemon"):
        with pytest.raises(AlreadyRunning):
            Publisher(runtime, "daemon")
        assert runtime.is_running("daemon")
    assert not runtime.is_running("daemon")


def test_commands_are_answered_or_refused(runtime):
    with marking_service(runtime), Commander(runtime) as commander:
        assert commander.call(Mark("yes"), timeout_s=20) == Marker(t_ns=1, text="yes")
        with pytest.raises(Refused, match="Say yes"):
            commander.call(Mark("no"), timeout_s=20)


def test_a_retry_acts_once(runtime):
    request = msgpack.packb({"v": 1, "id": "a", "command": "mark", "text": "once"})
    with marking_service(runtime) as acted:
        assert ask(runtime, request) == ask(runtime, request)
    assert acted == ["once"]


def test_a_command_that_timed_out_never_acts_later(runtime):
    with Commander(runtime) as commander:
        with pytest.raises(NoAnswer, match="Start it with `gazerigd --config"):
            commander.call(Mark("absent"), timeout_s=0.2)
        with CommandServer(runtime, "daemon", DAEMON_COMMANDS) as frozen:
            with pytest.raises(NoAnswer):
                commander.call(Mark("frozen"), timeout_s=0.4)
            time.sleep(0.05)
            assert not list(frozen.requests())


def test_a_slow_command_waits_for_a_service_at_work_and_not_for_a_frozen_one(runtime, monkeypatch):
    clock = SimpleNamespace(now_s=0.0, monotonic_ns=time.monotonic_ns)
    clock.monotonic = lambda: clock.now_s
    monkeypatch.setattr(commands, "time", clock)
    monkeypatch.setattr(commands, "_RETRY_S", 0.02)
    with (
        Commander(runtime) as commander,
        ThreadPoolExecutor() as pool,
        CommandServer(runtime, "stimulus", STIMULUS_COMMANDS) as server,
    ):
        result = pool.submit(commander.call, Identify())
        (request,) = eventually(lambda: list(server.requests()))
        while clock.now_s < 40:  # Time passes only as retries are answered.
            assert server.socket.poll(60_000) and not list(server.requests())
            clock.now_s += 1
        request.answer()
        assert result.result(60) is None

        result = pool.submit(commander.call, Identify())
        eventually(lambda: list(server.requests()))
        clock.now_s += 16
        with pytest.raises(NoAnswer, match="did not answer"):
            result.result(60)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"", "not msgpack"),
        (b"\x91" * 200_000, "nests"),
        (b"\xdd\xff\xff\xff\xff", "not msgpack"),
        (bytes(2_000_000), "limit"),
        ([1], "not a msgpack map"),
        ({"id": "a", "command": "stop"}, "no version"),
        ({"v": 1, "command": "stop"}, "`id`"),
        ({"v": 1, "id": "a", "command": "launch"}, "launch"),
        ({"v": 1, "id": "a", "command": "mark", "text": 5}, "`text`"),
        ({"v": 1, "id": "a", "command": "mark", "text": "x" * 5000}, "4096"),
        ({"v": 1, "id": "a", "command": "mark", "text": "", "tns": 5}, "tns"),
    ],
    ids=range(11),
)
def test_a_bad_request_gets_its_cause_and_harms_nothing(runtime, request_, cause):
    with marking_service(runtime) as acted, Commander(runtime) as commander:
        reply = ask(runtime, request_ if isinstance(request_, bytes) else msgpack.packb(request_))
        assert not reply["ok"] and cause in reply["error"]
        commander.call(Mark("after"), timeout_s=20)
    assert acted == ["after"]


@pytest.mark.parametrize("umask", [0o000, 0o077])
def test_a_new_runtime_folder_is_for_the_group_whatever_the_umask(runtime, umask):
    named, previous = Runtime(runtime.folder / "rig"), os.umask(umask)
    try:
        with Publisher(named, "daemon"):
            modes = {
                path.name: stat.S_IMODE(path.stat().st_mode)
                for path in [named.folder, *named.folder.iterdir()]
            }
    finally:
        os.umask(previous)
    assert modes == {"rig": 0o2770, "daemon.pub": 0o660, "daemon.lock": 0o660}


def test_a_runtime_folder_that_anyone_can_write_to_is_refused(runtime):
    runtime.folder.chmod(0o777)
    with pytest.raises(GazerigError, match="Other users"):
        Subscriber(runtime, Marker)


def test_clients_find_the_system_service_else_the_users_daemon(runtime, monkeypatch):
    system, own = Runtime(runtime.folder / "system"), Runtime(runtime.folder / "gazerig")
    monkeypatch.delenv(ENVIRONMENT_VARIABLE)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime.folder))
    monkeypatch.setattr(runtime_module, "SYSTEM_FOLDER", system.folder)
    assert Runtime.find() == own
    system.prepare()
    assert Runtime.find() == system
    with Publisher(own, "daemon"):
        assert Runtime.find() == own
        with Publisher(system, "daemon"):
            assert Runtime.find() == system


def test_importing_gazerig_loads_nothing_heavy():
    probe = "import sys, gazerig; print(*{'numba', 'cv2', 'scipy', 'pydantic', 'zmq'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == []
