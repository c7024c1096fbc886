"""`gazerig status`: the running rig's health, for a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gazerig_protocol.messages.acquisition import Health


def is_well(health: Health) -> bool:
    return all(device.online for device in health.devices.values())


def show(health: Health, services: dict[str, bool], console: Console) -> None:
    settings = health.settings
    leds = " | ".join(",".join(map(str, pattern)) or "dark" for pattern in settings.led_patterns)
    lost = ", ".join(f"{count} {reason}" for reason, count in health.lost.items())
    rows: list[tuple[str, Text]] = [
        ("state", _verdict(health.state + " (simulated)" * health.simulated, health.state == "running")),
        (
            "settings",
            Text(f"{settings.rate_hz:.4g} Hz, {settings.exposure_us:.0f} us, {settings.gain_db:.1f} dB"),
        ),
        ("LEDs", Text(leds)),
        ("subject", Text(repr(health.subject) if health.subject else "none named")),
        ("bundles", Text(str(health.bundles))),
        ("frames lost", _verdict(lost or "none", not lost)),
    ]
    if health.t_uncertainty_ns is not None:
        rows.append(("clock", Text(f"within {health.t_uncertainty_ns / 1000:.0f} us")))
    for name, device in health.devices.items():
        counts = "".join(f", {count} {counter}" for counter, count in device.counters.items() if count)
        rows.append(
            (
                name,
                _verdict(
                    ("online" if device.online else f"OFFLINE: {device.detail}") + counts, device.online
                ),
            )
        )
    rows += [(name, Text("running" if running else "not running")) for name, running in services.items()]
    rows += [("warning", Text(warning, "yellow")) for warning in health.warnings]
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def _verdict(text: str, good: bool) -> Text:
    return Text(text, "green" if good else "bold red")
