import socket

import pytest
from support.terminal import Terminal


@pytest.fixture
def cli(tmp_path):
    terminal = Terminal(tmp_path, forked=True)
    yield terminal
    terminal.close()


@pytest.fixture(scope="session")
def controller(tmp_path_factory):
    """One fabric for the tests that leave its settings alone."""
    terminal = Terminal(tmp_path_factory.mktemp("fabric"))
    yield terminal.up()[1]
    terminal.close()


@pytest.fixture
def dead_address():
    """A port that this test holds, and that nothing listens on."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
