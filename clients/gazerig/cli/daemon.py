"""The `gazerigd` commands."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Config, load_config

app = typer.Typer(add_completion=False)


@app.callback(invoke_without_command=True)
def daemon(
    context: typer.Context,
    config: Config = None,
    sim: Annotated[bool, typer.Option("--sim", help="Run on the simulator, starting it if need be.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="With --sim: chooses the subject.")] = None,
    imu_capture: Annotated[Path | None, typer.Option(help="With --sim: the IMU sends this capture.")] = None,
) -> None:
    """Drive the cameras, the IMU and the trigger box, and publish what they see."""
    if context.invoked_subcommand:
        return
    if not sim and (config is None or seed is not None or imu_capture):
        raise typer.BadParameter("give --config RIG.yaml for real devices, or --sim for simulated ones.")
    from gazerig_protocol.lifecycle import stop_on_signals

    with stop_on_signals() as stop, ExitStack() as resources:
        from gazerig.processes import simulator
        from gazerig_daemon.service import serve
        from gazerig_protocol.runtime import Runtime

        runtime, rig = Runtime.own(), load_config(config) if config else None
        with runtime.claim("daemon"):  # Refuse a second daemon before it disturbs anything.
            pass
        if sim or rig is None:
            given = {"--config": config, "--seed": seed, "--imu-capture": imu_capture}
            arguments = [part for option in given.items() if option[1] is not None for part in option]
            rig = resources.enter_context(simulator(runtime, arguments, stop))
        serve(rig, runtime, stop)


@app.command()
def imu(source: Annotated[Path, typer.Argument(metavar="PORT_OR_FILE")]) -> None:
    """Print a live IMU, a capture or an .mtb log as CSV, one row for each data message."""
    from gazerig_daemon.imu.dump import dump
    from gazerig_protocol.lifecycle import stop_on_signals

    with stop_on_signals() as stop:
        dump(source, sys.stdout, stop)
