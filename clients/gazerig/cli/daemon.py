"""The `gazerigd` commands."""

import logging
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import SYSTEM_RIG_FILE, Config, Version, group, load_config
from gazerig_protocol.errors import GazerigError

app = group()

Root = Annotated[
    Path, typer.Option(help="Stage the files under this folder instead, and change nothing else.")
]


@app.callback(invoke_without_command=True)
def daemon(
    context: typer.Context,
    config: Config = None,
    sim: Annotated[bool, typer.Option("--sim", help="Run on the simulator, starting it if need be.")] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="With --sim: chooses the subject.")] = None,
    imu_capture: Annotated[Path | None, typer.Option(help="With --sim: the IMU sends this capture.")] = None,
    version: Version = False,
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
    """Print a live IMU, a capture or an .mtb log as CSV. Each data message is a row."""
    from gazerig_daemon.imu.dump import dump
    from gazerig_protocol.lifecycle import stop_on_signals

    with stop_on_signals() as stop:
        dump(source, sys.stdout, stop)


@app.command()
def doctor(config: Config = None) -> None:
    """Check this host and its devices. It prints the fix for each fault, and exits 1 if there is one."""
    from itertools import chain

    from gazerig.technician import Terminal
    from gazerig_daemon.commissioning.device_checks import check_devices
    from gazerig_daemon.commissioning.host_checks import check_host
    from gazerig_protocol.commands import Commander
    from gazerig_protocol.messages.acquisition import Describe
    from gazerig_protocol.rigfile import parse_rig
    from gazerig_protocol.runtime import Runtime

    logging.disable(logging.WARNING)  # The findings say it all.
    terminal, runtime = Terminal(), Runtime.find()
    if running := runtime.is_running("daemon"):
        with Commander(runtime) as commander:
            rig = parse_rig(commander.call(Describe()).rig)
        terminal.tell("Checking the rig that the daemon is running.")
    else:
        runtime = Runtime.own()
        config = config or _first_file(runtime.folder / "sim.yaml", SYSTEM_RIG_FILE) or Path("reference")
        rig = load_config(config)
        terminal.tell(f"Checking against the rig file {config}.")
    faults = terminal.report(chain(check_host(rig, running), check_devices(rig, runtime)))
    terminal.tell(f"Faults: {faults or 'none'}." + " The devices are simulated." * rig.simulated)
    raise typer.Exit(1 if faults else 0)


@app.command()
def init(
    out: Annotated[Path, typer.Argument(metavar="RIG.yaml", help="The rig file to write.")] = SYSTEM_RIG_FILE,
    like: Annotated[
        Path | None,
        typer.Option(help="The template: `reference`, `infant` or a rig file.", show_default="reference"),
    ] = None,
    port: Annotated[
        list[Path] | None, typer.Option(help="Ask only this serial port. May be repeated.")
    ] = None,
) -> None:
    """Write a first rig file. It finds the devices, and has you name each view and place each LED."""
    from gazerig.technician import Terminal
    from gazerig_daemon.commissioning.first_rig import first_rig
    from gazerig_protocol.rigfile import dump_rig
    from gazerig_protocol.runtime import Runtime

    if not os.access(out.parent, os.W_OK):
        raise GazerigError(
            f"Cannot write in {out.parent}. Run `sudo gazerigd install` first, or name another file."
        )
    if out.exists():
        raise GazerigError(f"{out} exists, and is never overwritten. Move it away, or name another file.")
    logging.disable(logging.WARNING)
    terminal, runtime = Terminal(), Runtime.own()
    template = load_config(like or _first_file(runtime.folder / "sim.yaml") or Path("reference"))
    devices = template.trigger_box, template.imu, template.platform_imu
    known = [Path(device.port) for device in devices if device and Path(device.port).exists()]
    rig = first_rig(template, port or known, runtime, terminal)
    with out.open("x") as file:
        file.write(dump_rig(rig))
    out.chmod(0o664)
    terminal.tell(f"Wrote {out}. Set its screens and positions, then run: gazerigd doctor --config {out}")


@app.command()
def flash(port: Annotated[Path, typer.Argument(help="The Arduino's serial port.")]) -> None:
    """Build the trigger box's firmware and flash it. The box is an Uno or a Nano."""
    from gazerig_deploy import firmware

    firmware.flash(port)
    print("Flashed and verified.")


@app.command()
def install(
    wheels: Annotated[
        list[Path] | None, typer.Argument(help="The vendors' wheels, and gazerig's own.")
    ] = None,
    member: Annotated[
        list[str] | None, typer.Option(help="A user who may use the rig. May be repeated.")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Where the recorder service puts recordings.")] = None,
    python: Annotated[
        Path | None, typer.Option(help="The Python to build on, if none that suits is found.")
    ] = None,
    root: Root = Path("/"),
) -> None:
    """Install or upgrade the systemd services. They are the daemon, the recorder and inference."""
    from gazerig_deploy.installer import Installer

    Installer(root, print).install(wheels or [], python, data, member or [])


@app.command()
def uninstall(root: Root = Path("/")) -> None:
    """Undo `install`. The rig file, recordings and calibrations stay."""
    from gazerig_deploy.installer import Installer

    Installer(root, print).uninstall()


def _first_file(*paths: Path) -> Path | None:
    return next((path for path in paths if os.access(path, os.R_OK)), None)
