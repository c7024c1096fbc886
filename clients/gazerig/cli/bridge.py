"""`gazerig bridge`."""

import socket
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_PORT = 50400

app = typer.Typer(help="Carry the rig to other hosts and programs.", no_args_is_help=True)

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
