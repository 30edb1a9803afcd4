import pytest
from p4src.dataplane.rig import Rig


@pytest.fixture
def rig():
    return Rig()
