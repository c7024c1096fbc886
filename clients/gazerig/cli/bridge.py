"""`gazerig bridge`."""

import socket
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Frames, group
from gazerig.cli.stimulus import Points
from gazerig_protocol.errors import GazerigError

DEFAULT_PORT = 50400
PUPIL_PORT = 50020

app = group("Carry the rig to other hosts and programs.")

KeyFolder = Annotated[Path, typer.Option("--keys", help="Where the rig's keys are kept.", show_default=False)]
FirstPort = Annotated[int, typer.Option(min=1, max=65533, help="The first of three ports in a row.")]
_KEYS = Path(typer.get_app_dir("gazerig"), "keys")


@app.command()
def network(
    address: Annotated[str, typer.Option(help="The address or interface to listen on; * for all.")] = "*",
    port: FirstPort = DEFAULT_PORT,
    keys: KeyFolder = _KEYS,
) -> None:
    """Serve this rig, encrypted, to other hosts that hold a key."""
    from gazerig_bridges.keys import Keys
    from gazerig_bridges.network import serve
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import Runtime

    with stop_on_signals() as stop:
        serve(Runtime.find(), Keys(keys), address, port, stop)


@app.command()
def key(
    name: Annotated[str, typer.Argument(help="What to call the other host.")],
    host: Annotated[
        str | None, typer.Option(help="This rig's name or address, as the other host knows it.")
    ] = None,
    port: FirstPort = DEFAULT_PORT,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Shut that host out instead.")] = False,
    keys: KeyFolder = _KEYS,
) -> None:
    """Write NAME.key, with which another host can reach this rig."""
    from gazerig_bridges.keys import Keys

    if withdraw:
        Keys(keys).withdraw(name)
        return
    Keys(keys).issue(name, host or socket.gethostname(), port, Path(f"{name}.key"))
    print(f'Move {name}.key to the other host. There, use gazerig.connect(key="{name}.key").')


@app.command()
def pupil(
    port: FirstPort = PUPIL_PORT,
    screen: Annotated[
        str | None, typer.Option(help="The experiment's screen. By default, the one straight ahead.")
    ] = None,
    surface: Annotated[str, typer.Option(help="What scripts call that screen.")] = "psychopy_iohub_surface",
    frames: Frames = "eyes",
    points: Points = 5,
) -> None:
    """Speak Pupil Remote on this host. Pupil Core scripts and PsychoPy's Pupil Labs plugin then work."""
    from functools import partial

    from gazerig.calibrating import choose_screen, stimulus_process
    from gazerig_bridges.pupil.server import Options, serve
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.messages.recording import StartRecording
    from gazerig_protocol.messages.stimulus import RunCalibration
    from gazerig_protocol.runtime import Runtime

    runtime = Runtime.find()
    options = Options(
        port,
        surface,
        partial(choose_screen, name=screen),
        StartRecording(frames=frames),
        RunCalibration(points),
        partial(stimulus_process, runtime),
    )
    with stop_on_signals() as stop:
        serve(runtime, options, stop)


@app.command()
def lsl(
    network: Annotated[
        bool, typer.Option("--network", help="Let other hosts find the streams. LSL has no access control.")
    ] = False,
) -> None:
    """Publish to the Lab Streaming Layer. It gets gaze, head pose, markers and events."""
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import Runtime

    try:
        from gazerig_bridges.lsl import serve
    except (ImportError, RuntimeError) as error:  # pylsl raises the second if it has no liblsl.
        raise GazerigError(f"LSL cannot be loaded ({error}). Install it: pip install '.[lsl]'") from None
    with stop_on_signals() as stop:
        serve(Runtime.find(), stop, network=network)
