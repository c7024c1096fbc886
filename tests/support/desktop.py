"""A virtual X server, which this process and its children use."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def virtual_desktop(width_px, height_px):
    if not (all(map(shutil.which, ("Xvfb", "xdotool", "xrandr")))):
        pytest.skip("real windows are tested with Xvfb, xdotool and xrandr")
    command = [
        "Xvfb",
        "-displayfd",
        "1",
        "-screen",
        "0",
        f"{width_px}x{height_px}x24",
        "-nolisten",
        "tcp",
        "-noreset",
    ]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("DISPLAY", f":{int(server.stdout.readline())}")
            yield
        finally:
            server.terminate()
