import pytest
from ranks import Job, fabric


@pytest.fixture(scope="package")
def controller():
    with fabric() as address:
        yield address


@pytest.fixture(scope="package")
def four(controller):
    with Job(controller, 4) as job:
        yield job
