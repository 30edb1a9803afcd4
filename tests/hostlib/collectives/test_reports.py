"""A rank that leaves tells the controller the type of its failure."""

import pytest
from support.ranks import ThreadedJob

import netsum
from netsum.control.lease import Lease
from netsum_protocol.v1.controller_pb2 import Failure


@pytest.fixture
def failures(monkeypatch):
    told, close = {}, Lease.close

    def record(lease, report=None, failure=None):
        if failure:
            told[failure.rank] = failure
        close(lease, report, failure)

    monkeypatch.setattr(Lease, "close", record)
    return told


def test_an_interrupted_rank_and_its_peer_give_different_causes(controller, failures):
    with ThreadedJob(controller, 2) as job:
        job.groups[1].abort(KeyboardInterrupt())
        with pytest.raises(netsum.PeerLostError):
            job.groups[0].barrier()
    assert (failures[0].cause, failures[1].cause) == (Failure.PEER_LOST, Failure.INTERRUPTED)
    assert failures[0].detail == "rank 1 failed or was interrupted"


def test_a_timeout_is_a_deadline(controller, failures):
    with ThreadedJob(controller, 2) as job:
        job.groups[0].timeout = 0.1
        with pytest.raises(netsum.DeadlineError):
            job.groups[0].barrier()
    assert failures[0].cause == Failure.DEADLINE
