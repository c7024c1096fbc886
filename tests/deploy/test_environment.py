from pathlib import Path

import pytest

from gazerig_deploy import environment
from gazerig_protocol.errors import GazerigError

SPINNAKER = "spinnaker_python-4.3.0.189-cp310-cp310-linux_x86_64.whl"


def wheels(folder, *names):
    for name in names:
        (folder / name).touch()
    return [folder / name for name in names]


def test_vendors_wheels_get_the_numpy_that_they_were_built_for(tmp_path):
    given = wheels(tmp_path, SPINNAKER, "gazerig-0.1.0-py3-none-any.whl")
    assert environment.requirements(given) == [*map(str, given), "numpy<2"]
    assert environment.vendor_modules(given) == ["PySpin"]


def test_gazerig_is_never_asked_of_a_package_index():
    (origin,) = environment.requirements([])
    assert Path(origin).exists()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([SPINNAKER, "xsensdeviceapi-2025.5-cp311-none-linux_x86_64.whl"], "3.10 and 3.11"),
        (["xsensdeviceapi-2021.4-cp38-none-linux_x86_64.whl"], "3.10 or later"),
        (["spinnaker.tar.gz"], "not a wheel"),
    ],
)
def test_wheels_that_cannot_work_are_refused(tmp_path, names, cause):
    with pytest.raises(GazerigError, match=cause):
        environment.requirements(wheels(tmp_path, *names))


def test_a_python_in_someones_home_is_refused(tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho 10 /home/lab/.pyenv/bin/python3.10\n")
    python.chmod(0o755)
    with pytest.raises(GazerigError, match=r"Python 3\.10, which .* outside /home"):
        environment.choose_python(wheels(tmp_path, SPINNAKER), python)
