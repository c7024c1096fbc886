"""`gazerig console`: the operator's page."""

import os
import sys
from typing import Annotated

import typer

from gazerig.cli.options import group

app = group()

Browser = Annotated[
    bool, typer.Option(help="Open the console in the desktop's browser, if there is a desktop.")
]


@app.command()
def console(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. A free one if left out.")] = 0,
    browser: Browser = True,
) -> None:
    """Serve the operator's page. It has cameras, gaze, health and controls, and only you can open it."""
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import Runtime

    def announce(address: str) -> None:
        print(f"The console is at {address}", flush=True)
        if browser:
            open_in_browser(address)

    with stop_on_signals() as stop:
        from gazerig_console.server import serve

        serve(Runtime.find(), port, announce, stop)


def open_in_browser(address: str) -> None:
    """From another process, since browsers print, may not return, and must outlive Ctrl-C."""
    from subprocess import DEVNULL, Popen

    if any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        command = [sys.executable, "-I", "-m", "webbrowser", address]
        Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
