"""`gazerig sim`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gazerig.cli.options import Config, Seed, group, load_config

DEFAULT_RATE_HZ = 30

app = group()


@app.callback(invoke_without_command=True)
def sim(
    context: typer.Context,
    config: Config = None,
    seed: Seed = 0,
    rate_hz: Annotated[
        float | None, typer.Option("--rate", help="Frame rate in Hz, instead of the rig file's.")
    ] = None,
    loop: Annotated[
        int,
        typer.Option(min=0, max=2000, help="Render this many frames first and loop them, for load tests."),
    ] = 0,
    imu_capture: Annotated[
        Path | None, typer.Option(help="Have the IMU send this capture or .mtb log.")
    ] = None,
    watermark: Annotated[
        bool, typer.Option(help="Write each exposure's true time into its first pixels.")
    ] = False,
    infant: Annotated[
        float | None, typer.Option(min=0, max=60, metavar="MONTHS", help="Seat an infant of this age.")
    ] = None,
    acuity: Annotated[
        float | None, typer.Option(min=0, max=60, help="The infant's, in cycles per degree. 0 is blind.")
    ] = None,
    patch: Annotated[
        Literal["left", "right"] | None,
        typer.Option(case_sensitive=False, help="Cover this eye of the infant."),
    ] = None,
) -> None:
    """Run the simulated subject and devices. By default, the reference rig at 30 Hz."""
    if context.invoked_subcommand:
        return
    if infant is None and (patch or acuity is not None):
        raise typer.BadParameter("--acuity and --patch need --infant.")
    from gazerig_protocol.lifecycle import stop_on_signals

    with stop_on_signals() as stop:
        from gazerig_protocol.rigfile import parse_rig
        from gazerig_protocol.runtime import Runtime
        from gazerig_sim.infant import draw_infant
        from gazerig_sim.room import Options
        from gazerig_sim.service import read_capture, serve

        document = load_config(config or Path("reference")).model_dump()
        if rate_hz is not None or config is None:
            document["acquisition"]["rate_hz"] = DEFAULT_RATE_HZ if rate_hz is None else rate_hz
        patched = ("left", "right").index(patch) if patch else None
        child = None if infant is None else draw_infant(seed, infant, acuity, patched)
        options = Options(seed, loop, read_capture(imu_capture) if imu_capture else (), watermark, child)
        serve(parse_rig(document, "--rate"), Runtime.own(), options, stop)


@app.command()
def fault(
    name: Annotated[str, typer.Argument(metavar="FAULT", help="Such as unplug, hang, reboot or garbage.")],
    device: Annotated[str, typer.Argument(help="box, imu, platform_imu or camera:NAME.")],
    seconds: Annotated[float, typer.Option(help="How long it lasts, if it is one that lasts.")] = 1.0,
) -> None:
    """Make a device of the running simulator misbehave. An unknown fault lists the known ones."""
    from gazerig_protocol.commands import Commander
    from gazerig_protocol.messages.sim import Inject
    from gazerig_protocol.runtime import Runtime

    with Commander(Runtime.own()) as commander:
        commander.call(Inject(name, device, seconds))
