"""Sends and receives in shared memory."""

import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum


def ends(job):
    return [group._backend.communicator for group in job.groups]


@pytest.mark.parametrize("size", [0, 1, 300_001])
def test_every_rank_sends_to_every_rank_during_a_collective(three, size):
    def work(group):
        end, values, taken = group._backend.communicator, np.arange(size), np.zeros((size, 3), int)
        sends = [end.send(values + 10 * group.rank + peer, peer) for peer in range(3)]
        receives = [end.receive(taken[:, peer], peer) for peer in range(3)]
        assert group.all_reduce(1) == 3
        assert [each.result(60) for each in sends + receives] == [0, 1, 2] * 2
        assert (taken == values[:, None] + [0, 10, 20] + group.rank).all()

    three(work)


def test_tags_choose_the_message_and_equal_tags_keep_their_order(three):
    receiver, _, sender = ends(three)
    for value, tag in enumerate([7, 7, -1, 7]):
        sender.send(np.array([value]), 0, tag)
    taken = np.zeros((4, 1), int)
    for row, tag in zip(taken, [-1, 7, 7, 7], strict=True):
        assert receiver.receive(row, None, tag).result(60) == 2
    assert taken.ravel().tolist() == [2, 0, 1, 3]


def test_a_message_that_does_not_fit_fails_at_both_ends_and_the_next_arrives(three):
    first, second, _ = ends(three)
    taken = np.zeros(2)
    for transfer in (first.send(np.ones(3), 1), second.receive(taken, 0)):
        with pytest.raises(netsum.MismatchError, match="24 bytes"):
            transfer.result(60)
    assert not taken.any()
    first.send(np.ones(2), 1)
    assert second.receive(taken, 0).result(60) == 0 and taken.all()


def test_a_message_outlives_its_sender_and_a_later_receive_names_it():
    with ThreadedJob("", 2) as job:
        first, second = ends(job)
        taken = np.zeros(100_000)
        receiving = second.receive(taken, 0)
        first.send(np.ones(100_000), 1).result(60)
        job.groups[0].close()
        assert receiving.result(60) == 0 and taken.all()
        with pytest.raises(netsum.PeerLostError, match="rank 0 left"):
            second.receive(taken, 0).result(60)


def test_a_receive_ends_by_its_deadline_or_when_the_group_closes():
    with ThreadedJob("", 2) as job:
        receiving = ends(job)[1].receive(np.zeros(1), 0, timeout=0.01)
        with pytest.raises(netsum.DeadlineError, match="waiting for rank 0"):
            receiving.result(60)
    with ThreadedJob("", 2) as job:
        receiving = ends(job)[0].receive(np.zeros(1), 1)
        job.groups[0].close()
        with pytest.raises(netsum.Error, match="closed"):
            receiving.result(0)


def test_a_receive_names_a_killed_sender(beside):
    process, group = beside("input()")
    receiving = group._backend.communicator.receive(np.zeros(1), 1)
    process.kill()
    with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
        receiving.result(5)
