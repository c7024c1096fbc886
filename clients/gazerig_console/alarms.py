"""What an operator must be told, each with its next step. A fault means that data is lost or wrong."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from gazerig_console.monitor import PATIENCE_NS, RATE_WINDOW_NS, SERVICES, WINDOW_NS, Monitor
from gazerig_protocol.messages.acquisition import Health
from gazerig_protocol.messages.base import Record

LOW_MINUTES, LAST_MINUTES = 10, 2
SLOW_DISK_S = 2
POOR_CLOCK_NS = 2_000_000
HEAVY_LOSS_SHARE = 0.05
_NO_NEWS = ("camera_offline", "unidentified", "not_stored")  # It has its own alarm, or is from a replay.
_SKIPPED = ("inference_behind", "frame_overwritten")
_NAMES = {"box": "The trigger box", "imu": "The head's IMU", "platform_imu": "The platform's IMU"}


class Alarm(Record, frozen=True):
    level: Literal["fault", "warning"]
    what: str
    next_step: str


def alarms(monitor: Monitor, now_ns: int) -> list[Alarm]:
    """Faults first."""
    found = [*_of_services(monitor, now_ns), *_of_recording(monitor, now_ns)]
    if monitor.health and monitor.state("daemon", now_ns) == "running":
        found += [*_of_acquisition(monitor, monitor.health, now_ns), *_of_gaze(monitor, now_ns)]
    return sorted(found, key=lambda alarm: alarm.level)


def _of_services(monitor: Monitor, now_ns: int) -> Iterator[Alarm]:
    for service in SERVICES:
        state, start = monitor.state(service, now_ns), monitor.how_to_start[service]
        if state == "died":
            yield Alarm("fault", f"The {service} process has died", f"Read its log, then run {start}.")
        elif state == "silent":
            step = f"What it last said is stale. If this lasts, end it and run {start}."
            yield Alarm("fault", f"The {service} process has gone silent", step)
        elif state == "off" and service == "daemon":
            yield Alarm("fault", "The daemon is not running", f"Start it with {start}.")
        elif state == "off" and service == "inference":
            yield Alarm("warning", "There is no gaze", f"Start it with {start}.")
        elif state == "off" and service == "recorder" and monitor.recorder and monitor.recorder.data:
            yield Alarm("fault", "The recorder service has ended", f"Read its log, then run {start}.")
        elif service == "stimulus" and monitor.just_ended(service, now_ns):
            yield Alarm("warning", "The stimulus process has ended", f"Start it with {start}.")


def _of_recording(monitor: Monitor, now_ns: int) -> Iterator[Alarm]:
    if monitor.cut_short:
        step = f"{Path(monitor.cut_short).name} holds what came before. Start a new recording."
        yield Alarm("fault", "The recording ended when the recorder died", step)
    status = monitor.recorder
    if status and status.failure:
        yield Alarm("fault", "The recording failed", status.failure)
    if not (status and status.folder and monitor.state("recorder", now_ns) == "running"):
        return
    if status.lost:
        step = "The disk or the CPU did not keep up. Keep fewer frames, or lower the rate."
        yield Alarm("fault", f"The recording has lost {status.lost:,} bundles", step)
    if status.behind_s > SLOW_DISK_S:
        yield Alarm(
            "warning", f"The disk is {status.behind_s:.0f} s behind", "Stop whatever else writes to it."
        )
    if status.minutes_left is not None and status.minutes_left < LOW_MINUTES:
        yield Alarm(
            "fault" if status.minutes_left < LAST_MINUTES else "warning",
            f"The disk will be full in {status.minutes_left:.1f} minutes",
            "Free some space, or finish the recording.",
        )


def _of_acquisition(monitor: Monitor, health: Health, now_ns: int) -> Iterator[Alarm]:
    for name, device in health.devices.items():
        if not device.online:
            title = _NAMES.get(name) or f"The {name.partition(':')[2]} camera"
            yield Alarm("fault", f"{title} is offline", f"{device.detail[:1].upper()}{device.detail[1:]}.")
    if health.state == "stopped":
        if all(device.online for device in health.devices.values()):
            yield Alarm(
                "warning", "The cameras are stopped", "Start them, here or with `gazerig control start`."
            )
    elif health.state == "priming":
        yield Alarm("warning", "The cameras are starting", "Frames follow in a moment.")
    elif not monitor.flowing(now_ns) and now_ns - monitor.flowing_since_ns > PATIENCE_NS["daemon"]:
        yield Alarm("fault", "No frames are coming", "Check the trigger box and its cable.")
    reasons = Counter(why for b in monitor.bundles for why in b.absent.values() if why not in _NO_NEWS)
    if lost := reasons.total():
        heavy = lost > HEAVY_LOSS_SHARE * sum(len(b.frames) + len(b.absent) for b in monitor.bundles)
        step = (
            "The simulator may be short of CPU"
            if health.simulated
            else "Check the cables, and run `gazerigd doctor`"
        )
        yield Alarm(
            "fault" if heavy else "warning",
            f"Frames lost in the last {WINDOW_NS / 1e9:.0f} s: {lost}",
            f"Mostly `{reasons.most_common(1)[0][0]}`. {step}.",
        )
    if (health.t_uncertainty_ns or 0) > POOR_CLOCK_NS and health.state == "running":
        step = "Plug the trigger box straight into the host, and close busy programs."
        yield Alarm("warning", f"Times are good to only {(health.t_uncertainty_ns or 0) / 1e6:.1f} ms", step)
    for warning in health.warnings:
        what, _, step = warning.partition(". ")
        yield Alarm("warning", what.rstrip("."), step)
    if health.state == "running" and not any(health.settings.led_patterns):
        yield Alarm("warning", "The LEDs are dark", "Gaze needs their glints. Light them.")


def _of_gaze(monitor: Monitor, now_ns: int) -> Iterator[Alarm]:
    if not (monitor.gazes and monitor.flowing(now_ns) and monitor.state("inference", now_ns) == "running"):
        return
    gaze = monitor.gazes[-1]
    if monitor.gaze_overdue(now_ns) or gaze.reason in _SKIPPED:
        yield Alarm(
            "fault", "Gaze is stale", "Inference is not keeping up. Close busy programs, or lower the rate."
        )
    elif gaze.reason == "camera_moved":
        yield Alarm("fault", "A camera has moved", "Gaze is invalid until the rig is measured again.")
    elif monitor.recorder and monitor.recorder.folder:
        seen_ns = next(
            (one.sent_ns for one in reversed(monitor.gazes) if one.valid), monitor.gazes[0].sent_ns
        )
        if now_ns - seen_ns > RATE_WINDOW_NS:
            yield Alarm("warning", "The recording is getting no gaze", f"`{gaze.reason}`. Check the subject.")
