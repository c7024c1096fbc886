"""Commands that talk to the running rig."""

import json
from typing import Annotated

import typer

import gazerig
from gazerig.cli.options import Json, group

app = group()
control = group("Start, stop and set up the running rig.")


@app.command()
def status(as_json: Json = False) -> None:
    """Show how the running rig is doing, as the console does. Exits 1 if there is a fault."""
    import msgspec
    from rich.console import Console

    from gazerig import status as report
    from gazerig_console.watch import Watch
    from gazerig_protocol.runtime import Runtime

    with Watch(Runtime.find()) as watch:
        watch.describe()
        overview = watch.listen()
    if as_json:
        fields = msgspec.to_builtins(overview)
        print(json.dumps((fields.pop("health") or {}) | fields))
    else:
        report.show(overview, Console())
    raise typer.Exit(any(alarm.level == "fault" for alarm in overview.alarms))


@control.command()
def start() -> None:
    """Start triggering, and wait until frames flow."""
    with gazerig.connect() as rig:
        rig.start()


@control.command()
def stop() -> None:
    """Stop triggering. The LEDs go dark."""
    with gazerig.connect() as rig:
        rig.stop()


@control.command()
def rate(rate_hz: float) -> None:
    """Set the frame rate, in Hz."""
    with gazerig.connect() as rig:
        print(f"{rig.set_rate(rate_hz).rate_hz:.4g} Hz")


@control.command()
def exposure(exposure_us: float) -> None:
    """Set the exposure and the LEDs' flash, in microseconds."""
    with gazerig.connect() as rig:
        print(f"{rig.set_exposure(exposure_us).exposure_us:.0f} us")


@control.command()
def gain(gain_db: float) -> None:
    """Set the cameras' gain, in dB."""
    with gazerig.connect() as rig:
        print(f"{rig.set_gain(gain_db).gain_db:.2f} dB")


@control.command()
def leds(patterns: Annotated[list[str], typer.Argument(help="Such as 0,1,2,3 or dark.")]) -> None:
    """Light these channels. Several patterns take turns, one for each pulse."""
    try:
        channels = [
            [] if text.lower() == "dark" else [int(part) for part in text.split(",")] for text in patterns
        ]
    except ValueError:
        raise typer.BadParameter("a pattern is channels with commas between them, or dark.") from None
    with gazerig.connect() as rig:
        lit = rig.set_leds(*channels).led_patterns
    print(", then ".join(" and ".join(map(str, pattern)) or "dark" for pattern in lit))


@control.command()
def zero() -> None:
    """Take the head's present pose as facing the screens."""
    with gazerig.connect() as rig:
        rig.zero_pose()


@control.command()
def fire(
    label: Annotated[str, typer.Argument()] = "",
    width_us: Annotated[int, typer.Option(help="How long the line stays up.")] = 5000,
    at_pulse: Annotated[int | None, typer.Option(help="Raise it with this pulse instead of now.")] = None,
) -> None:
    """Raise the stimulus TTL line, and print when it rose."""
    with gazerig.connect() as rig:
        print(rig.fire(label, width_us=width_us, at_pulse=at_pulse).t_ns)


@control.command()
def mark(text: str) -> None:
    """Put a marker on the bus, and print its time."""
    with gazerig.connect() as rig:
        print(rig.mark(text).t_ns)


@control.command()
def subject(name: str) -> None:
    """Name a new subject. That ends the last one's calibration and head zero."""
    with gazerig.connect() as rig:
        rig.new_subject(name)
