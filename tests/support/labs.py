"""The rig's clients as real processes, and a browser for the console."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from gazerig.processes import wait_until

_QUIET_BROWSER = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def start_services(rig, *names):
    """Their processes by name, once they answer. Whatever they save goes into the rig's runtime folder."""
    folder = rig.runtime.folder
    commands = {
        "inference": ("infer", "--calibrations", folder / "calibrations"),
        "recorder": ("record", "--serve", "--data", folder / "recordings"),
        "stimulus": ("stimulus", "serve", "--offscreen"),
    }
    processes = {name: rig.launch("gazerig", *commands[name]) for name in names or commands}
    for name, process in processes.items():
        wait_until(partial(rig.runtime.is_running, name), name, process, threading.Event())
    return processes


def start_console(rig):
    """Its process and its address."""
    process = rig.launch("gazerig", "console", "--no-browser", stdout=subprocess.PIPE)
    with process.stdout:
        return process, process.stdout.readline().split()[-1].decode()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=_QUIET_BROWSER) as browser,
    ):
        yield browser
