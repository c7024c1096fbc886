"""Whether what was learnt on one rig holds on another."""

from typing import Any

from gazerig_protocol.rig import Rig

_LAYOUT = {
    "cameras": {"name", "serial", "position_mm", "aim_mm", "roll_deg", "lens", "sensor", "roi"},
    "leds": {"channel", "position_mm"},
    "screens": {"name", "size_px", "size_mm", "centre_mm", "yaw_deg", "pitch_deg", "roll_deg"},
}


def differences(one: Rig, other: Rig) -> list[str]:
    """Which of the parts that gaze depends on differ. Ports, outputs and rates do not matter."""
    parts = [part for part, keys in _LAYOUT.items() if _layout(one, part, keys) != _layout(other, part, keys)]
    return parts + ["imu"] * (bool(one.imu) != bool(other.imu))


def _layout(rig: Rig, part: str, keys: set[str]) -> list[dict[str, Any]]:
    return [item.model_dump(include=keys) for item in getattr(rig, part)]
