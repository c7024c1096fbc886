"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gazerig_protocol.messages.recording import FrameMode

if TYPE_CHECKING:
    from gazerig_protocol.rig import Rig

SYSTEM_RIG_FILE = Path("/etc/gazerig/rig.yaml")

Config = Annotated[
    Path | None,
    typer.Option(metavar="RIG.yaml", help="A rig file, or `reference` or `infant` for a shipped one."),
]
MODEL_HELP = (
    "`geometric` needs a measured rig, `polynomial` a calibration, and `preferential`, which tells left from "
    "right, `gazerig acuity train`. Or a file from `gazerig train`."
)
Model = Annotated[str, typer.Option(metavar="NAME_OR_FILE", help=MODEL_HELP)]
Workers = Annotated[int | None, typer.Option(min=1, help="All cores if left out.")]
Frames = Annotated[FrameMode, typer.Option(case_sensitive=False, help="Which pictures to record.")]
Subject = Annotated[str, typer.Option(help="Who is recorded.")]
Task = Annotated[str, typer.Option(help="What they do.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="Chooses the simulated subject.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"gazerig {version('gazerig')}")
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
]


def group(about: str | None = None) -> typer.Typer:
    """Its help is plain text, which comes in half the time that Rich's takes."""
    plain = partial(typer.Typer, add_completion=False, rich_markup_mode=None)
    return plain(help=about, no_args_is_help=True) if about else plain()


def load_config(config: Path) -> "Rig":
    from gazerig_deploy.rigs import SHIPPED
    from gazerig_protocol.rigfile import load_rig

    return load_rig(config if config.is_file() else SHIPPED.get(str(config), config))
