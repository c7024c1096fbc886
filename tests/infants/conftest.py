import pytest

from infants.nursery import Nursery, seated_at


@pytest.fixture(scope="session")
def nursery(reference_rig):
    return Nursery(seated_at(reference_rig, 840))
