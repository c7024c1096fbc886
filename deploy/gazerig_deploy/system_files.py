"""The files that make gazerig a system service, by where they go."""

import re
from pathlib import Path
from string import Template

from gazerig_protocol.errors import GazerigError

USER = GROUP = "gazerig"
PREFIX = Path("/opt/gazerig")
VENV = PREFIX / "venv"
RIG_FILE = Path("/etc/gazerig/rig.yaml")
DATA = Path("/var/lib/gazerig/recordings")
SERVICES = ("gazerigd.service", "gazerig-recorder.service", "gazerig-inference.service")
COMMANDS = {Path("/usr/local/bin", name): VENV / "bin" / name for name in ("gazerig", "gazerigd")}

_SOURCES = Path(__file__).with_name("units")
_HIDDEN_FROM_SERVICES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")


def system_files(data: Path = DATA) -> dict[Path, str]:
    if not re.fullmatch(r"(/[\w.+-]+)+", str(data), re.ASCII) or ".." in data.parts:
        raise GazerigError("Give the data folder as a full path of letters, digits and . _ + - only.")
    if hidden_from_services(data):
        raise GazerigError(f"The services cannot see {data}. Choose a data folder such as /srv/gazerig.")
    values = {"common": _source("common.conf").rstrip(), "data": data}
    return {
        **{
            Path("/etc/systemd/system", name): Template(_source(name)).substitute(values) for name in SERVICES
        },
        Path("/etc/udev/rules.d/70-gazerig.rules"): _source("70-gazerig.rules"),
        Path("/etc/sysusers.d/gazerig.conf"): _source("gazerig.sysusers"),
        Path("/etc/tmpfiles.d/gazerig.conf"): _source("gazerig.tmpfiles"),
    }


def hidden_from_services(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _HIDDEN_FROM_SERVICES)


def _source(name: str) -> str:
    return (_SOURCES / name).read_text()
