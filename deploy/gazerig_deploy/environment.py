"""Build the service's Python environment: one that suits the vendors' wheels, outside anyone's home."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

from gazerig_deploy.system_files import hidden_from_services
from gazerig_protocol.errors import GazerigError

_VENDOR_MODULES = {"spinnaker_python": "PySpin", "xsensdeviceapi": "xsensdeviceapi"}
_OUR_MODULES = (
    "gazerig_daemon.camera.worker",
    "gazerig_daemon.service",
    "gazerig_inference.service",
    "gazerig_recorder.service",
)
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/opt/python/bin"
_MINORS = range(14, 9, -1)


def run(*command: object, user: str | None = None, hint: str = "") -> str:
    try:
        done = subprocess.run(
            [str(part) for part in command],
            capture_output=True,
            text=True,
            cwd="/",
            umask=0o022,
            user=user,
            group=user,
            extra_groups=[] if user else None,
            check=False,
        )
    except OSError as error:
        raise GazerigError(f"Cannot run {command[0]}: {error.strerror}. {hint}") from None
    if done.returncode:
        tail = "\n".join((done.stdout + done.stderr).splitlines()[-15:])
        raise GazerigError(f"`{' '.join(map(str, command))}` failed. {hint}\n{tail}")
    return done.stdout


def requirements(wheels: Sequence[Path]) -> list[str]:
    """The given wheels, with gazerig from wherever this copy came if it is not among them."""
    for wheel in wheels:
        if wheel.suffix != ".whl" or not wheel.is_file():
            raise GazerigError(
                f"{wheel} is not a wheel. Give the .whl files, unpacked from the SDKs' archives."
            )
    names = [str(wheel.absolute()) for wheel in wheels]
    if not any(wheel.name.startswith("gazerig-") for wheel in wheels):
        names.append(_own_origin())
    # The vendors' wheels for these Pythons were built against NumPy 1, and do not all say so.
    if vendor_modules(wheels) and (_wheels_minor(wheels) or 99) <= 12:
        names.append("numpy<2")
    return names


def vendor_modules(wheels: Sequence[Path]) -> list[str]:
    return [
        _VENDOR_MODULES[name] for wheel in wheels if (name := wheel.name.split("-")[0]) in _VENDOR_MODULES
    ]


def choose_python(wheels: Sequence[Path], given: Path | None) -> Path:
    wanted = _wheels_minor(wheels)
    names = [f"python3.{minor}" for minor in ([wanted] if wanted else _MINORS)]
    found = [given] if given else [*(shutil.which(name, path=_SYSTEM_PATH) for name in names), sys.executable]
    for candidate in filter(None, found):
        probe = "import os, sys; print(sys.version_info[1], os.path.realpath(sys.executable))"
        minor, real = run(candidate, "-c", probe).strip().split(" ", 1)
        if int(minor) in ([wanted] if wanted else _MINORS) and not hidden_from_services(Path(real)):
            return Path(real)
    version = f"3.{wanted}, which the vendors' wheels are for," if wanted else "3.10 or later"
    raise GazerigError(
        f"The service needs a Python {version} outside /home and /root, which it cannot see. Install one "
        f"(sudo apt install {names[0] if wanted else 'python3'}-venv), or name one with --python."
    )


def build(venv: Path, python: Path, wanted: Sequence[str]) -> None:
    run(python, "-m", "venv", venv, hint=f"Run: sudo apt install {python.name}-venv")
    run(
        venv / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        *wanted,
        hint="Check the wheels and the network.",
    )


def check_imports(venv: Path, wheels: Sequence[Path], user: str | None) -> None:
    with tempfile.TemporaryDirectory() as home:  # Numba must have somewhere to write, as in the units.
        if user:
            shutil.chown(home, user)
        python = ("env", "-i", f"HOME={home}", f"PATH={_SYSTEM_PATH}", venv / "bin/python", "-B")
        for module in (*_OUR_MODULES, *vendor_modules(wheels)):
            hint = f"The service could not import {module}. An SDK needs its system libraries installed."
            run(*python, "-c", f"import {module}", user=user, hint=hint)


def _wheels_minor(wheels: Sequence[Path]) -> int | None:
    minors = {int(tag[1]) for wheel in wheels if (tag := re.search(r"-cp3(\d+)-(?!abi3)", wheel.name))}
    if len(minors) > 1:
        versions = " and ".join(f"3.{minor}" for minor in sorted(minors))
        raise GazerigError(f"The wheels are for Python {versions}. Give wheels for one version.")
    if minors and min(minors) < min(_MINORS):
        raise GazerigError(f"The wheels are for Python 3.{min(minors)}. Give wheels for 3.10 or later.")
    return min(minors, default=None)


def _own_origin() -> str:
    """Never the bare name, which a package index might answer with a stranger's package."""
    origin = json.loads(metadata.distribution("gazerig").read_text("direct_url.json") or "{}")
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    url = urlparse(origin.get("url", ""))
    if url.scheme == "file" and Path(path := unquote(url.path)).exists():
        return path
    raise GazerigError("Give gazerig's own wheel as well: `make wheel` builds it into dist/.")
