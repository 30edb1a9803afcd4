import pytest
from support.live import Live
from support.terminal import Terminal


@pytest.fixture(scope="package")
def live():
    """Its leases are ten minutes long, so a job that goes from its status has left."""
    with Live(slots=64) as fabric:
        yield fabric


@pytest.fixture
def job(request):
    return request.node.name.replace("[", "-").rstrip("]")[-60:].lstrip("_-")


@pytest.fixture
def cli(tmp_path):
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.close()
