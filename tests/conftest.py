import os

import pytest
from support.needs import require

from netsum_testbed import requirements

# Otherwise each of the many processes that import NumPy starts threads that spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NETSUM_CFLAGS", "-Werror")


@pytest.fixture(scope="session")
def mininet():
    require(*requirements.needed())


@pytest.fixture(scope="session")
def bmv2(mininet):
    if not requirements.bmv2().passed:
        pytest.skip("simple_switch_grpc is not on PATH")
