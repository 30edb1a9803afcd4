import pytest
from support.ranks import ThreadedJob, fabric


@pytest.fixture(scope="package")
def controller():
    with fabric() as address:
        yield address


@pytest.fixture(scope="package")
def four(controller):
    with ThreadedJob(controller, 4) as job:
        yield job
