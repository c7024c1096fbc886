"""Bind the rig's screens to the display's outputs by name, and refuse any that differ from the rig file."""

import logging
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from gazerig_protocol.rig import Screen
from gazerig_stimulus.script import StimulusError

log = logging.getLogger(__name__)

REFRESH_TOLERANCE = 0.01  # 59.95 Hz is a 60 Hz screen.
SIZE_TOLERANCE = 0.05

_MONITOR = re.compile(r"^ *\d+: \+?\*?(\S+) (\d+)/(\d+)x(\d+)/\d+\+(-?\d+)\+(-?\d+)", re.MULTILINE)
_CONNECTOR = re.compile(r"^(\S+) connected.*\n((?: +.*\n?)*)", re.MULTILINE)
_MODE = re.compile(r"^ +(\d+)x(\d+)\S*(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Output:
    name: str
    position_px: tuple[int, int]
    size_px: tuple[int, int]  #: Of its part of the desktop.
    width_mm: int
    mode_px: tuple[int, int] | None = None  #: What the screen is being sent.
    native_px: tuple[int, int] | None = None
    refresh_hz: float | None = None


def find_outputs() -> list[Output]:
    if not os.environ.get("DISPLAY"):
        raise StimulusError("There is no display. Run this in the desktop login of the rig's screens.")
    return parse_outputs(_xrandr("--listactivemonitors"), _xrandr("--current"))


def _xrandr(option: str) -> str:
    try:
        return subprocess.run(["xrandr", option], capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise StimulusError("Screens are found with xrandr. Install it (x11-xserver-utils).") from None
    except subprocess.CalledProcessError as error:
        raise StimulusError(
            f"Cannot list the screens: {error.stderr.strip()}. Run this in the desktop login."
        ) from None


def parse_outputs(monitors: str, connectors: str) -> list[Output]:
    """From what `xrandr --listactivemonitors` and `xrandr --current` print."""
    modes, outputs = dict(_CONNECTOR.findall(connectors)), []
    for name, *numbers in _MONITOR.findall(monitors):
        width, width_mm, height, x, y = map(int, numbers)
        mode_px = native_px = refresh_hz = None
        for mode_width, mode_height, rates in _MODE.findall(modes.get(name, "")):
            size = int(mode_width), int(mode_height)
            if current := re.search(r"([\d.]+)\*", rates):
                mode_px, refresh_hz = size, float(current[1]) or None
            if "+" in rates:
                native_px = native_px or size
        outputs.append(Output(name, (x, y), (width, height), width_mm, mode_px, native_px, refresh_hz))
    return outputs


def bind(screens: Sequence[Screen], outputs: Sequence[Output]) -> list[Output]:
    """Each screen's output. Every mismatch is listed at once."""
    named, faults = {output.name: output for output in outputs}, []
    for screen in screens:
        if output := named.get(screen.output):
            faults += [f"{screen.name}: {output.name} {fault}" for fault in _mismatches(screen, output)]
            if mirrored := [
                o.name for o in outputs if o is not output and _used(o, screens) and _overlap(o, output)
            ]:
                faults.append(f"{screen.name}: {output.name} overlaps {', '.join(mirrored)} on the desktop")
        else:
            faults.append(f"{screen.name}: there is no output {screen.output}, only {', '.join(named)}")
    if faults:
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise StimulusError(
            "The screens differ from the rig file. Change the display settings or the file; "
            f"`gazerig stimulus identify` shows which output is which.{listed}"
        )
    return [named[screen.output] for screen in screens]


def _used(output: Output, screens: Sequence[Screen]) -> bool:
    return any(screen.output == output.name for screen in screens)


def _overlap(one: Output, other: Output) -> bool:
    spans = zip(one.position_px, one.size_px, other.position_px, other.size_px, strict=True)
    return all(
        start < other_start + other_size and other_start < start + size
        for start, size, other_start, other_size in spans
    )


def _mismatches(screen: Screen, output: Output) -> list[str]:
    faults = []
    if output.size_px != screen.size_px:
        faults.append(f"has {_size(output.size_px)} pixels, not {_size(screen.size_px)}")
    # A rotated screen swaps its width and height.
    if output.mode_px and sorted(output.mode_px) != sorted(output.size_px):
        faults.append(f"is scaled from {_size(output.size_px)} to {_size(output.mode_px)}")
    if output.mode_px and output.native_px and output.mode_px != output.native_px:
        faults.append(f"runs at {_size(output.mode_px)}, not at its native {_size(output.native_px)}")
    if output.refresh_hz and abs(output.refresh_hz / screen.refresh_hz - 1) > REFRESH_TOLERANCE:
        faults.append(f"refreshes at {output.refresh_hz:g} Hz, not {screen.refresh_hz:g} Hz")
    if output.width_mm and all(abs(output.width_mm / mm - 1) > SIZE_TOLERANCE for mm in screen.size_mm):
        # Only a warning, since projectors and many screens report a size that is made up.
        log.warning(
            "%s says that it is %d mm wide. Check size_mm in the rig file.", output.name, output.width_mm
        )
    return faults


def _size(size_px: tuple[int, int]) -> str:
    return f"{size_px[0]} x {size_px[1]}"
