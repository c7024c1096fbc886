"""gazerig as a lab gets it: from a wheel or a git URL, outside the checkout. These download packages."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from gazerig_deploy.environment import check_imports

pytestmark = [pytest.mark.installs, pytest.mark.timeout(600)]

CHECKOUT = Path(__file__).parents[2]
SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture
def folder():
    """One that another user can enter."""
    with tempfile.TemporaryDirectory(prefix="gazerig-test-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def vendors_wheel(folder, source):
    """A wheel named like Teledyne's, for the system's Python."""
    tag = run(SYSTEM_PYTHON, "-c", "import sys; print('cp%d%d' % sys.version_info[:2], end='')") + "-none-any"
    path, info = folder / f"spinnaker_python-4.0-{tag}.whl", "spinnaker_python-4.0.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("PySpin.py", source)
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: spinnaker_python\nVersion: 4.0\n")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


def test_a_wheel_from_a_git_url_installs_as_a_service_runs_the_demo_and_is_undone(folder):
    gazerigd, root = Path(sys.executable).with_name("gazerigd"), folder / "root"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", folder, f"git+file://{CHECKOUT}")
    wheels = [*folder.glob("gazerig-*.whl"), vendors_wheel(folder, "import numpy")]
    run(gazerigd, "install", *wheels, "--root", root, "--data", "/srv/eyes")
    assert "--data /srv/eyes" in (root / "etc/systemd/system/gazerig-recorder.service").read_text()
    assert (root / "srv/eyes").stat().st_mode & 0o7777 == 0o2770
    assert (root / "opt/gazerig/venv/bin/gazerigd").read_text().startswith("#!/opt/gazerig/venv/bin/python")

    check_imports(root / "opt/gazerig/venv", wheels, None if os.geteuid() else "daemon")
    python = root / "opt/gazerig/venv/bin/python"
    assert run(python, "-c", "import PySpin; print(PySpin.numpy.__version__)", cwd=folder).startswith("1.26")
    summary = json.loads(run(python, "-m", "gazerig", "demo", "--seconds", 12, "--json", cwd=folder))
    assert summary["bundles"] > 300 and summary["gaze_error_deg"] < 1.5

    (root / "srv/eyes/kept").touch()
    (root / "etc/gazerig/rig.yaml").touch()
    run(gazerigd, "uninstall", "--root", root)
    assert sorted(path.name for path in root.rglob("*") if not path.is_dir() or path.is_symlink()) == [
        "kept",
        "rig.yaml",
    ]
