import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from gazerig_deploy.rigs import INFANT, REFERENCE
from gazerig_protocol.rigfile import load_rig
from gazerig_protocol.runtime import ENVIRONMENT_VARIABLE, Runtime

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def runtime(monkeypatch):
    """A private rig. Its path is short, unlike tmp_path, because it must hold Unix sockets."""
    folder = Path(tempfile.mkdtemp(prefix="gazerig-test-"))
    monkeypatch.setenv(ENVIRONMENT_VARIABLE, str(folder))
    yield Runtime(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real recordings in ../shared/data are not on this machine")
    return folder


@pytest.fixture(scope="session")
def reference_rig():
    return load_rig(REFERENCE)


@pytest.fixture(scope="session")
def infant_rig():
    return load_rig(INFANT)
