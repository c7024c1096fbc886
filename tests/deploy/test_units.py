import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gazerig_deploy.system_files import SERVICES, VENV, system_files
from gazerig_protocol.errors import GazerigError

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


@pytest.fixture
def units(tmp_path):
    """With this installation's commands in place of the service's, since `verify` looks for them."""
    for path, text in system_files().items():
        (tmp_path / path.name).write_text(text.replace(str(VENV), sys.prefix))
    return [tmp_path / name for name in SERVICES]


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)


@needs_systemd
def test_systemd_accepts_the_units_and_would_notice_a_slip(units):
    done = analyze("verify", "--recursive-errors=no", *units)
    assert (done.returncode, done.stderr) == (0, "")
    units[0].write_text(units[0].read_text().replace("WatchdogSec", "WatchdogSek"))
    assert analyze("verify", "--recursive-errors=no", units[0]).returncode


@needs_systemd
def test_systemd_rates_every_unit_as_hardened(units):
    for unit in units:
        assert analyze("security", "--offline=true", "--threshold=30", unit).returncode == 0


@needs_systemd
def test_the_service_user_and_its_runtime_folder_can_be_made(tmp_path):
    for path, text in system_files().items():
        (tmp_path / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path.relative_to("/")).write_text(text)
    done = subprocess.run(
        ["systemd-sysusers", "--dry-run", f"--root={tmp_path}"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "Creating user 'gazerig'" in done.stderr


def test_the_units_run_commands_that_exist(units):
    for unit in units:
        command = next(line for line in unit.read_text().splitlines() if line.startswith("ExecStart="))
        words = [word for word in command.removeprefix("ExecStart=").split() if not word.startswith("$")]
        assert subprocess.run([*words, "--help"], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    "folder", ["data", "/srv/my data", "/srv/a\nUser=root", "/home/lab/data", "/srv/../home"]
)
def test_a_data_folder_that_a_unit_cannot_use_is_refused(folder):
    with pytest.raises(GazerigError, match="data folder"):
        system_files(Path(folder))
