"""The entry points of `gazerig` and `gazerigd`."""

import logging
import os
import sys

import typer

from gazerig.cli import (
    acuity,
    bridge,
    console,
    daemon,
    demo,
    eyes,
    gaze,
    moving_window,
    network,
    recordings,
    rig,
    sim,
    stimulus,
)
from gazerig.cli.options import Version, group
from gazerig_protocol.errors import GazerigError, RigFileError

EXIT_BAD_CONFIGURATION = 78  # The units do not restart on this: only a person can mend it.

app = group("An open multi-camera eye tracker.")
for area in (demo, rig, console, recordings, gaze, network, eyes):
    app.add_typer(area.app)
stimulus.app.add_typer(moving_window.app)
app.add_typer(stimulus.app, name="stimulus")
app.add_typer(acuity.app, name="acuity")
app.add_typer(sim.app, name="sim")
app.add_typer(rig.control, name="control")
app.add_typer(bridge.app, name="bridge")


@app.callback()
def _options(version: Version = False) -> None:
    pass


def gazerig() -> None:
    _run(app, "gazerig")


def gazerigd() -> None:
    _run(daemon.app, "gazerigd")


def _run(commands: typer.Typer, name: str) -> None:
    # Our matrices are tiny, and a BLAS thread pool spinning beside them would steal the cameras' CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _log_to_stderr()
    try:
        typer.main.get_command(commands)(prog_name=name)
    except GazerigError as error:
        print(f"{name}: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_CONFIGURATION if isinstance(error, RigFileError) else 1)
    except OSError as error:
        if error.filename is None:
            raise
        step = (
            "Choose another place, or join the group that owns it"
            if isinstance(error, PermissionError)
            else "Check the path and its disk"
        )
        sys.exit(f"{name}: Cannot use {error.filename}: {error.strerror}. {step}.")


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    if "JOURNAL_STREAM" in os.environ and not sys.stderr.isatty():
        # The journal adds its own time, and reads a leading <N> as the syslog priority.
        for level, priority in {logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}.items():
            logging.addLevelName(level, f"<{priority}>")
        handler.setFormatter(logging.Formatter("%(levelname)s%(message)s"))
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    handler.addFilter(lambda record: record.name.startswith("gazerig") or record.levelno >= logging.WARNING)
    logging.basicConfig(level=logging.INFO, handlers=[handler])
