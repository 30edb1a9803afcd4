import pytest
from dataplane.rig import Rig


@pytest.fixture
def rig():
    return Rig()
