"""Calls in the background overlap, yet keep their order and their deadlines."""

import threading
import time

import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum


def test_a_call_sees_what_earlier_calls_and_functions_wrote(four):
    def work(group):
        tensor, gathered = np.ones(50_000, np.float32), np.empty((4, 25_000), np.float32)
        group.all_reduce(tensor, async_op=True)
        group.all_reduce(tensor[::-2], async_op=True)
        if group.rank == 2:
            group.enqueue(lambda: (time.sleep(0.02), np.negative(tensor, out=tensor)))
        group.all_gather(tensor[1::2], gathered, async_op=True)
        group.broadcast(tensor, 2)
        return np.unique(gathered, axis=1).tolist(), np.unique(tensor).tolist()

    assert four(work) == [([[16], [16], [-16], [16]], [-16, -4])] * 4


def test_calls_go_on_while_a_callback_holds_their_thread(controller):
    with ThreadedJob(controller, 2) as job:
        (first, second), release = job.groups, threading.Event()
        first.barrier(async_op=True).when_done(lambda _: release.wait(30))
        later = first.all_reduce(np.ones(400_000, np.float32), async_op=True)
        second.barrier()
        assert np.all(second.all_reduce(np.ones(400_000, np.float32)) == 2)
        assert not later.done()
        release.set()
        assert np.all(later.wait() == 2)


def test_a_later_call_with_a_shorter_timeout_ends_by_its_own_deadline(controller):
    with ThreadedJob(controller, 2) as job:
        group = job.groups[0]
        calls = [group.barrier(async_op=True) for _ in range(3)]
        group.timeout = 0.2
        for call in [group.barrier(async_op=True), *calls]:
            with pytest.raises(netsum.DeadlineError):
                call.wait(10)


def test_one_mismatch_among_many_calls_spoils_no_other(four):
    def work(group):
        tensors = [np.ones(5000 + (index == 7) * group.rank, np.float32) for index in range(20)]
        calls = [group.all_reduce(tensor, async_op=True) for tensor in tensors]
        with pytest.raises(netsum.MismatchError, match="5003 elements"):
            calls[7].wait()
        calls[-1].wait()
        return [set(tensor) for tensor in tensors]

    assert four(work) == [[{4}] * 7 + [{1}] + [{4}] * 12] * 4


@pytest.mark.parametrize("fence", [False, True])
def test_ctrl_c_while_a_call_is_being_posted_ends_the_group(controller, monkeypatch, fence):
    def interrupt(_):
        raise KeyboardInterrupt

    with ThreadedJob(controller, 2, timeout=5) as job:
        (first, second), tensor = job.groups, np.ones(1000, np.float32)
        monkeypatch.setattr(first._backend.sequencer.queue, "start", interrupt)
        with pytest.raises(KeyboardInterrupt):
            first.enqueue(list) if fence else first.all_reduce(tensor, async_op=True)
        with pytest.raises(netsum.PeerLostError, match="rank 0"):
            second.all_reduce(np.ones(1000, np.float32))
        assert np.all(tensor == 1)
