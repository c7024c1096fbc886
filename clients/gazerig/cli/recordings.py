"""Commands that make, check and convert recordings."""

import enum
import json
import os
import sys
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from gazerig.cli.options import Config, Frames, Json, Model, Subject, Task, Workers, group, load_config
from gazerig.cli.progress import progress_bar
from gazerig_protocol.errors import GazerigError

app = group()

Format = Literal["parquet", "csv", "video", "bids"]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The recording's folder.")]


class Service(str, enum.Enum):
    inference = "inference"
    recorder = "recorder"
    stimulus = "stimulus"


#: By way of recording.
_OPTIONS_OF_RECORD = {
    "folder": ("seconds", "frames", "subject", "task", "compress", "speed_check"),
    "serve": ("data", "compress", "speed_check"),
    "start": ("frames", "subject", "task"),
    "stop": (),
}


@app.command()
def record(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="A new or empty folder.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0.01, max=1e7, help="Else until Ctrl-C.")] = None,
    frames: Frames = "full",
    subject: Annotated[str, typer.Option(help="The rig's current subject if left out.")] = "",
    task: Task = "",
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
    from gazerig_protocol.runtime import Runtime, user_data_folder
    from gazerig_recorder.service import Recorder

    ways = [name for name in _OPTIONS_OF_RECORD if context.params[name]]
    if len(ways) != 1:
        raise typer.BadParameter("Give one of DIR, --serve, --start and --stop.")
    for option in context.command.params:
        if (
            option.name not in (*ways, *_OPTIONS_OF_RECORD[ways[0]])
            and context.params[str(option.name)] != option.default
        ):
            way = "DIR" if folder else f"--{ways[0]}"
            raise typer.BadParameter(
                f"{'/'.join(option.opts + option.secondary_opts)} does nothing with {way}."
            )
    if seconds != seconds:
        raise typer.BadParameter("--seconds must be a number.")
    runtime, order = Runtime.find(), StartRecording(subject, task, frames, seconds)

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
        with (
            stop_on_signals() as stopping,
            Recorder(runtime, show, compress=compress, speed_check=speed_check) as recorder,
        ):
            if folder is None:
                recorder.serve(data or user_data_folder() / "recordings", stopping)
                return
            saved = recorder.record(folder, order, stopping)
    print(f"Saved {saved.bundles} bundles in {saved.folder}; {saved.lost} lost.")
    _tell_incomplete(saved.incomplete)


def _tell_incomplete(count: int) -> None:
    if count:
        print(f"{count} bundles came without a frame from every camera. `gazerig report` gives the reasons.")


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
        _tell_incomplete(verdict.incomplete)
    raise typer.Exit(0 if verdict.whole else 1)


@app.command()
def report(
    folder: Folder,
    page: Annotated[Path | None, typer.Option("--out", metavar="PAGE.html", help="Else DIR.html.")] = None,
) -> None:
    """Write a page on a recording's quality. It has timing, losses, calibration, accuracy and precision."""
    from gazerig_dataset import Recording
    from gazerig_dataset.report import render, write_page

    page = page or Path(f"{folder.resolve()}.html")
    with progress_bar() as progress:
        write_page(page, lambda: render(Recording(folder), progress))
    print(f"Wrote {page}")


@app.command()
def export(
    folder: Folder,
    out: Annotated[
        Path, typer.Argument(metavar="OUT", help="A new folder; a BIDS dataset; or NAME.csv or NAME.parquet.")
    ],
    format_: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Else by OUT's ending.")
    ] = None,
) -> None:
    """Convert a recording for other programs."""
    from gazerig_dataset import Recording
    from gazerig_dataset.export import export

    name = format_ or out.suffix[1:].lower()
    if name not in get_args(Format):
        raise typer.BadParameter(f"Give --format: {', '.join(get_args(Format))}.")
    with progress_bar() as progress:
        paths = export(Recording(folder), out, name, progress)
    print(f"Wrote {len(paths)} files in {out}" if len(paths) > 1 else f"Wrote {paths[0]}")


@app.command()
def replay(
    folder: Folder,
    speed: Annotated[float, typer.Option(min=0.01, max=100, help="Times the recorded pace.")] = 1.0,
    everything: Annotated[bool, typer.Option("--all", help="Also the recorded gaze and stimuli.")] = False,
    wait_for: Annotated[list[Service] | None, typer.Option(help="Begin once this process runs.")] = None,
    paused: Annotated[bool, typer.Option("--paused", help="Begin on `gazerig control start`.")] = False,
) -> None:
    """Play a recording in place of the daemon. It gets a bus of its own."""
    from contextlib import ExitStack
    from tempfile import TemporaryDirectory

    from gazerig_daemon.inline import InlineServer
    from gazerig_dataset import Recording
    from gazerig_protocol.lifecycle import stop_on_signals
    from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime
    from gazerig_recorder.replay import Replay

    with stop_on_signals() as stop, ExitStack() as resources:
        if os.environ.get(ENVIRONMENT_VARIABLE):
            runtime = Runtime.own()
        else:  # Never where clients look for the live rig.
            runtime = Runtime(Path(resources.enter_context(TemporaryDirectory(prefix="gazerig-replay-"))))
        player = resources.enter_context(
            Replay(runtime, Recording(folder), speed=speed, everything=everything)
        )
        resources.enter_context(InlineServer(runtime))
        player.paused = paused
        print(f"Run clients with {ENVIRONMENT_VARIABLE}={runtime.folder}", flush=True)
        services = [service.value for service in wait_for or ()]
        player.play(stop, services, resources.enter_context(progress_bar()))


@app.command()
def reprocess(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Recordings, or folders of them.")],
    out: Annotated[Path, typer.Option(help="Where the results go. Give it again to resume.")],
    model: Model = "geometric",
    config: Config = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler that sees the same files.")] = None,
) -> None:
    """Run a gaze model over recordings again. The originals are only read."""
    from gazerig.reprocess import plan, run_all
    from gazerig_inference.catalogue import locate

    jobs, failures = plan(folders, out, locate(model), load_config(config) if config else None), 0
    with progress_bar() as progress:
        for outcome in run_all(jobs, workers=workers, scheduler=scheduler, progress=progress):
            failures += outcome.failed
            print(f"{outcome.job.source}: {outcome.summary}", flush=True)
    if failures:
        raise GazerigError(f"{failures} of {len(jobs)} recordings failed. The others are in {out}.")


@app.command("import")
def import_(
    sources: Annotated[list[Path], typer.Argument(help="A video or a folder of images for each camera.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new recording.")],
    config: Config = None,
    rate: Annotated[float | None, typer.Option(min=1, max=2000, help="Hz. A video's own, or 30.")] = None,
    field_mm: Annotated[
        float | None, typer.Option(min=10, max=2000, help="What a frame spans at the eyes.")
    ] = None,
    subject: Subject = "",
    task: Task = "",
) -> None:
    """Turn footage that you already have into a recording."""
    from gazerig_dataset.footage import import_footage

    with progress_bar() as progress:
        count = import_footage(
            sources,
            folder,
            rig=load_config(config) if config else None,
            rate_hz=rate,
            field_mm=field_mm,
            subject=subject,
            task=task,
            progress=progress,
        )
    print(f"Saved {count} bundles in {folder}.")
