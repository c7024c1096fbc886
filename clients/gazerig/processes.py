"""Start gazerig's own processes from one another."""

import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from gazerig_protocol.commands import Commander
from gazerig_protocol.errors import GazerigError, NoAnswer
from gazerig_protocol.lifecycle import die_with_parent
from gazerig_protocol.messages.sim import DescribeSim
from gazerig_protocol.rig import Rig
from gazerig_protocol.rigfile import parse_rig
from gazerig_protocol.runtime import Runtime

_STOP_S = 20
_START_S = 180  # A first start compiles, perhaps on a busy machine.


@contextmanager
def launched(program: str, *arguments: object, **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """`gazerig` or `gazerigd` from this installation, stopped with the block or with this process."""
    entry = f"import sys; del sys.path[0]; from gazerig.cli.main import {program}; {program}()"
    process = subprocess.Popen(
        [sys.executable, "-c", entry, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the parent, which stops things in order.
        preexec_fn=partial(die_with_parent, signal.SIGTERM),
        **options,
    )
    try:
        yield process
    finally:
        halt(process)


def halt(process: "subprocess.Popen[bytes]") -> int:
    process.terminate()
    process.send_signal(signal.SIGCONT)
    try:
        return process.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def wait_until(
    ready: Callable[[], object], what: str, process: "subprocess.Popen[bytes] | None", stop: threading.Event
) -> None:
    deadline_s = time.monotonic() + _START_S
    while not ready():
        if process and process.poll() is not None:
            raise GazerigError(
                f"The {what} ended as it started, with status {process.returncode}. See its log."
            )
        if time.monotonic() > deadline_s:
            raise GazerigError(f"The {what} did not start within {_START_S} s. See its log.")
        if stop.wait(0.05):
            raise GazerigError(f"Stopped while the {what} was starting.")


@contextmanager
def simulator(runtime: Runtime, arguments: Sequence[object], stop: threading.Event) -> Iterator[Rig]:
    """The rig of the running simulator, or else of one that lasts as long as the block."""
    if runtime.is_running("sim"):
        if arguments:
            raise GazerigError(
                f"A simulator is already running in {runtime.folder}, with options of its own. "
                "Stop it, or give only --sim to use it."
            )
        yield simulated_rig(runtime, None, stop)
    else:
        with launched("gazerig", "sim", *arguments) as process:
            yield simulated_rig(runtime, process, stop)


def simulated_rig(runtime: Runtime, process: "subprocess.Popen[bytes] | None", stop: threading.Event) -> Rig:
    documents = []

    def described() -> bool:
        with suppress(NoAnswer):
            documents.append(commander.call(DescribeSim(), timeout_s=0.3))
        return bool(documents)

    with Commander(runtime) as commander:
        wait_until(described, "simulator", process, stop)
    return parse_rig(documents[0])
