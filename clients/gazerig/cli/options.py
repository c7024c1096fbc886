"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="Chooses the simulated subject.")]


def load_config(config: Path) -> "Rig":
    from gazerig_deploy.rigs import SHIPPED
    from gazerig_protocol.rigfile import load_rig

    return load_rig(config if config.is_file() else SHIPPED.get(str(config), config))
