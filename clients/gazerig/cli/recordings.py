"""Commands that make, check and convert recordings."""

import enum
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from gazerig.cli.options import Json
from gazerig.cli.progress import progress_bar

app = typer.Typer()

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The recording's folder.")]


class Frames(str, enum.Enum):
    full = "full"
    eyes = "eyes"
    captures = "captures"
    none = "none"


def _data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "gazerig", "recordings")


@app.command()
def record(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="A new or empty folder.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0.01, max=1e7, help="Else until Ctrl-C.")] = None,
    frames: Annotated[
        Frames, typer.Option(help="Which pictures to keep.", case_sensitive=False)
    ] = Frames.full,
    subject: Annotated[str, typer.Option(help="The rig's current subject if left out.")] = "",
    task: str = "",
    serve: Annotated[bool, typer.Option("--serve", help="Run the service that records on request.")] = False,
    data: Annotated[Path | None, typer.Option(help="Where the service puts its recordings.")] = None,
    start: Annotated[bool, typer.Option("--start", help="Have the service start a recording.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the running recording.")] = False,
    compress: Annotated[bool, typer.Option(help="Compress losslessly with spare CPU time.")] = True,
    speed_check: Annotated[bool, typer.Option(help="Refuse a disk that is too slow.")] = True,
) -> None:
    """Record the running rig."""
    from gazerig_protocol.commands import Commander
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.messages.recording import RecorderStatus, StartRecording, StopRecording
    from gazerig_protocol.runtime import Runtime
    from gazerig_recorder.service import Recorder

    if (folder is not None) + serve + start + stop != 1 or (data and not serve):
        raise typer.BadParameter("Give one of DIR, --serve [--data DIR], --start and --stop.")
    if seconds and not folder:
        raise typer.BadParameter("--seconds goes with DIR. A recording of the service runs until --stop.")
    if seconds != seconds:
        raise typer.BadParameter("--seconds must be a number.")
    runtime, order = Runtime.find(), StartRecording(subject, task, frames.value, seconds)

    def show(status: RecorderStatus) -> None:
        if status.folder and sys.stderr.isatty():
            line = f"{status.bundles} bundles, {status.lost} lost, room for {status.minutes_left:.0f} min"
            print(f"{line}\x1b[K", end="\r", file=sys.stderr)

    if start or stop:
        with Commander(runtime) as commander:
            if start:
                started = commander.call(order)
                print(f"Recording into {started.folder}, with room for {started.minutes_left:.0f} minutes.")
                return
            saved = commander.call(StopRecording())
    else:
        with stop_on_signals() as stopping, Recorder(runtime, show) as recorder:
            if folder is None:
                recorder.serve(data or _data_folder(), stopping)
                return
            saved = recorder.record(folder, order, stopping, compress=compress, check_speed=speed_check)
    print(f"Saved {saved.bundles} bundles in {saved.folder}; {saved.lost} lost.")


@app.command()
def verify(folder: Folder, as_json: Json = False) -> None:
    """Check every byte of a recording and account for every pulse. Exits 0 if it is whole."""
    from gazerig_dataset import Recording
    from gazerig_dataset.verify import verify

    with progress_bar() as progress:
        verdict = verify(Recording(folder), progress)
    if as_json:
        print(json.dumps(verdict.as_dict()))
    else:
        print(f"{'topic':<12}{'stored':>10}  lost, by stage")
        for name, account in verdict.accounts.items():
            lost = ", ".join(f"{count} {stage}" for stage, count in account.lost.items())
            print(f"{name:<12}{account.stored:>10}  {lost or '0'}")
        print(*verdict.faults, f"{folder} is {'whole' if verdict.whole else 'not whole'}.", sep="\n")
    raise typer.Exit(0 if verdict.whole else 1)
