"""A controller and the embedded switch, both served on loopback."""

from contextlib import ExitStack

import pytest
from support.live import Live


@pytest.fixture
def launch():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Live(**options))


@pytest.fixture(scope="module")
def shared():
    """For tests that leave it as they found it."""
    with Live(slots=64) as live:
        yield live
