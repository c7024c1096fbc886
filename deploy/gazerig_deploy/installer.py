"""Install gazerig as system services, and undo that. Neither ever touches a rig file or a recording."""

import os
import pwd
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from gazerig_deploy import environment
from gazerig_deploy.environment import run
from gazerig_deploy.system_files import (
    COMMANDS,
    DATA,
    GROUP,
    PREFIX,
    RIG_FILE,
    SERVICES,
    USER,
    VENV,
    system_files,
)
from gazerig_protocol.errors import GazerigError

ROOT = Path("/")
_CHOSEN_DATA = PREFIX / "data-folder"  # So that an upgrade keeps recording where the lab had chosen.


class Installer:
    """With a `root` other than /, it stages the files there and changes nothing else on this machine."""

    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self._root = root.absolute()
        self._live = self._root.resolve() == ROOT
        self._say = say
        if self._live and os.geteuid():
            raise GazerigError("This changes the system, so run it with sudo; or try it with --root DIR.")

    def install(
        self, wheels: Sequence[Path], python: Path | None, data: Path | None, members: Sequence[str]
    ) -> None:
        chosen = self._at(_CHOSEN_DATA)
        data = data or (Path(chosen.read_text()) if chosen.exists() else DATA)
        files, wanted = system_files(data), environment.requirements(wheels)
        python = environment.choose_python(wheels, python)
        for member in members:
            if member not in {entry.pw_name for entry in pwd.getpwall()}:
                raise GazerigError(f"There is no user named {member!r}. Check --member.")
        os.umask(0o022)
        if self._live:
            with tempfile.NamedTemporaryFile("w", suffix=".conf") as users:
                print(files[Path("/etc/sysusers.d/gazerig.conf")], file=users, flush=True)
                run("systemd-sysusers", users.name, hint="gazerig's services need systemd.")
        self._replace_environment(python, wanted, wheels)
        for path, text in {**files, _CHOSEN_DATA: str(data)}.items():
            self._at(path).parent.mkdir(parents=True, exist_ok=True)
            self._at(path).write_text(text)
        for link, target in COMMANDS.items():
            self._link(self._at(link), target)
        self._group_folder(RIG_FILE.parent, owner="root")
        self._group_folder(data, owner=USER)
        if self._live:
            self._activate(members)
        self._say(f"Installed. Recordings go to {data}.")
        if not self._at(RIG_FILE).exists():
            self._say("Next: sudo gazerigd init, then gazerigd doctor, then sudo systemctl start gazerigd")

    def uninstall(self) -> None:
        if self._live and _systemd_is_running():
            present = [name for name in SERVICES if Path("/etc/systemd/system", name).exists()]
            if present:
                run("systemctl", "disable", "--now", *present)
        for path in (*system_files(), *COMMANDS):
            if path not in COMMANDS or self._at(path).is_symlink():
                self._at(path).unlink(missing_ok=True)
        for name in SERVICES:
            self._at(Path("/etc/systemd/system/multi-user.target.wants", name)).unlink(missing_ok=True)
        for folder in (PREFIX, Path("/var/cache/gazerig"), Path("/run/gazerig")):
            shutil.rmtree(self._at(folder), ignore_errors=True)
        if self._live and _systemd_is_running():
            run("systemctl", "daemon-reload")
        self._say(
            f"Removed. The rig file, recordings and calibrations stay, with the user {USER} that owns them."
        )

    def _at(self, path: Path) -> Path:
        return self._root / path.relative_to(ROOT)

    def _replace_environment(self, python: Path, wanted: Sequence[str], wheels: Sequence[Path]) -> None:
        """The running one is replaced only by one that has been seen to work."""
        prefix = self._at(PREFIX)
        prefix.mkdir(parents=True, exist_ok=True)
        venv = Path(tempfile.mkdtemp(prefix="venv-", dir=prefix))
        venv.chmod(0o755)
        try:
            self._say(f"Building an environment on {python}. This takes a minute or two.")
            environment.build(venv, python, wanted)
            environment.check_imports(venv, wheels, USER if self._live else None)
        except BaseException:
            shutil.rmtree(venv)
            raise
        for script in (venv / "bin" / command.name for command in COMMANDS):  # pip wrote this machine's path.
            script.write_text(script.read_text().replace(str(venv), str(VENV)))
        if self._live and _systemd_is_running() and Path("/etc/systemd/system", SERVICES[0]).exists():
            run("systemctl", "stop", *SERVICES)
        self._link(self._at(VENV), Path(venv.name))
        for old in set(prefix.glob("venv-*")) - {venv}:
            shutil.rmtree(old)

    def _group_folder(self, path: Path, owner: str) -> None:
        folder = self._at(path)
        if folder.is_dir() and any(folder.iterdir()):
            if self._live and owner == USER:
                hint = f"{path} is in use, and {USER} cannot write to it. Name a new folder with --data."
                run("test", "-w", folder, user=USER, hint=hint)
            return
        folder.mkdir(parents=True, exist_ok=True)
        if self._live:
            shutil.chown(folder, owner, GROUP)
        folder.chmod(0o2770)

    def _activate(self, members: Sequence[str]) -> None:
        for member in members:
            run("usermod", "--append", "--groups", GROUP, "--", member)
            self._say(f"{member} can use the rig from their next login.")
        run("systemd-tmpfiles", "--create", "gazerig.conf")
        run("systemctl", "enable", *SERVICES)
        if Path("/run/udev/control").exists():  # A container has none.
            run("udevadm", "control", "--reload")
            run("udevadm", "trigger", *(f"--subsystem-match={name}" for name in ("usb", "tty", "usb-serial")))
        if _systemd_is_running():
            run("systemctl", "daemon-reload")
            run("systemctl", "start", "--no-block", *SERVICES)

    @staticmethod
    def _link(link: Path, target: Path) -> None:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def _systemd_is_running() -> bool:
    return Path("/run/systemd/system").is_dir()
