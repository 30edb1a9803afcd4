import os
import time

import pytest

# Otherwise each of the many processes that import NumPy starts threads that spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture
def wait_until():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the condition never held"
            time.sleep(0.02)

    return wait
