import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from gazerig_deploy import firmware
from support.boxes import FirmwareBench, SimulatedBench


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if not (shutil.which("avr-gcc") and Path("/usr/include/simavr").is_dir()):
        pytest.skip("needs Debian's gcc-avr, avr-libc, libsimavr-dev and libelf-dev")
    folder = tmp_path_factory.mktemp("firmware")
    source, harness = Path(__file__).with_name("harness.c"), folder / "harness"
    subprocess.run(
        ["cc", "-O2", "-I/usr/include/simavr", source, "-o", harness, "-lsimavr", "-lelf"], check=True
    )
    return harness, firmware.build(folder)


@pytest.fixture
def chip(built):
    with closing(FirmwareBench(*built)) as bench:
        yield bench


@pytest.fixture(params=["firmware", "simulated"])
def bench(request):
    return request.getfixturevalue("chip") if request.param == "firmware" else SimulatedBench()
