"""`gazerig status`: the console's overview of the rig, for a terminal."""

from collections.abc import Iterator

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gazerig_console.watch import Overview
from gazerig_protocol.messages.acquisition import Health

_STYLES = {"fault": "bold red", "warning": "yellow"}

Row = tuple[str, Text]


def show(overview: Overview, console: Console) -> None:
    rows = [*_of_daemon(overview, overview.health)] if overview.health else []
    for service, state in overview.services.items():
        rows.append((service, Text("not running") if state == "off" else _verdict(state, state == "running")))
    rows += [*_of_gaze(overview), *_of_recorder(overview)]
    rows += [(a.level, Text(f"{a.what}. {a.next_step}", _STYLES[a.level])) for a in overview.alarms]
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    console.print(table)


def _of_daemon(overview: Overview, health: Health) -> Iterator[Row]:
    settings = health.settings
    lost = ", ".join(f"{count} {reason}" for reason, count in health.lost.items())
    yield "state", _verdict(health.state + " (simulated)" * health.simulated, health.state == "running")
    yield (
        "settings",
        Text(f"{settings.rate_hz:.4g} Hz, {settings.exposure_us:.0f} us, {settings.gain_db:.1f} dB"),
    )
    yield "LEDs", Text(" | ".join(",".join(map(str, pattern)) or "dark" for pattern in settings.led_patterns))
    yield "subject", Text(repr(health.subject) if health.subject else "none named")
    yield "bundles", Text(f"{health.bundles}, now at {overview.bundle_rate_hz:.1f} Hz")
    yield "frames lost", _verdict(lost or "none", not lost)
    if health.t_uncertainty_ns is not None:
        yield "clock", Text(f"within {health.t_uncertainty_ns / 1000:.0f} us")
    rates = {f"camera:{name}": f", {hz:.1f} Hz" for name, hz in overview.camera_rates_hz.items()}
    for name, device in health.devices.items():
        counts = "".join(f", {count} {counter}" for counter, count in device.counters.items() if count)
        state = "online" + rates.get(name, "") if device.online else "OFFLINE"
        yield name, _verdict(state + counts, device.online)


def _of_gaze(overview: Overview) -> Iterator[Row]:
    if overview.model is None:
        return
    facts = f"{overview.model}, {overview.gaze_rate_hz:.1f} Hz, {overview.gaze_valid_share:.0%} valid"
    if overview.gaze_latency_ms is not None:
        facts += f", {overview.gaze_latency_ms:.0f} ms after the exposure"
    yield "gaze", Text(facts)
    if not overview.calibrations:
        yield "calibration", Text("none")
    for outcome in overview.calibrations:
        error = "too little data" if outcome.error_deg is None else f"{outcome.error_deg:.2f} degrees"
        yield (
            outcome.kind.replace("_", " "),
            _verdict(error + ", failed" * (not outcome.accepted), outcome.accepted),
        )


def _of_recorder(overview: Overview) -> Iterator[Row]:
    if (status := overview.recorder) and status.folder:
        yield "recording", Text(f"{status.folder}: {status.bundles} bundles, {status.lost} lost")
        yield "disk", Text(f"{status.minutes_left or 0:,.0f} minutes left")
    elif overview.room_minutes:
        room = ", ".join(f"{minutes:,.0f} with {mode}" for mode, minutes in overview.room_minutes.items())
        yield "disk", Text(f"minutes left, by --frames: {room}")


def _verdict(text: str, good: bool) -> Text:
    return Text(text, "green" if good else "bold red")
