"""Every call ends, with its result or with an error that names the job, the rank and the cause."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import uuid

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric, placed
from support.waiting import until

import netsum


def ones(length=1000, dtype=np.float32):
    return np.ones(length, dtype)


@pytest.mark.parametrize(
    ("odd_call", "words"),
    [
        (lambda g, t: g.all_reduce(ones(101)), ["100 elements", "101 elements"]),
        (lambda g, t: g.all_reduce(ones(10**6)), ["1000000 elements"]),
        (lambda g, t: g.all_reduce(ones(100, np.int32)), ["float32", "int32"]),
        (lambda g, t: g.all_reduce(t, "max"), ["op=sum", "op=max"]),
        (lambda g, t: g.broadcast(t, 2), ["all_reduce", "broadcast", "root=2"]),
        (lambda g, t: g.barrier(), ["rank 1 called barrier()", "ranks 0, 2, 3 called"]),
    ],
)
def test_a_mismatch_changes_nothing_and_the_group_goes_on(four, odd_call, words):
    tensors = [ones(100) for _ in range(4)]

    def work(group):
        tensor = tensors[group.rank]
        return odd_call(group, tensor) if group.rank == 1 else group.all_reduce(tensor)

    for rank, error in enumerate(four.errors(work)):
        assert isinstance(error, netsum.MismatchError)
        assert all(word in str(error) for word in [*words, four.name, f"rank {rank}"])
    assert np.all(np.array(tensors) == 1)
    assert np.all(np.array(four(lambda group: group.all_reduce(ones()))) == 4)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda g: g.all_reduce([1.0]), TypeError, "tensor 0 is float"),
        (lambda group: group.broadcast([1.0]), TypeError, "not list"),
        (lambda g: g.all_reduce(ones(), "prod"), ValueError, "'prod'"),
        (lambda g: g.all_reduce(ones(3, bool), "avg"), TypeError, "bool has no average"),
        (lambda g: g.all_reduce(ones(3, complex), "max"), TypeError, "no order"),
        (lambda g: g.all_reduce(np.array(["a"])), TypeError, "cannot be reduced"),
        (lambda g: g.all_reduce(np.broadcast_to(1.0, 9)), ValueError, "read-only"),
        (lambda g: g.all_reduce(np.ndarray(9, "f8", bytearray(8), 0, (0,))), ValueError, "share"),
        (lambda g: g.all_reduce(ones(), layer=-1), ValueError, "layer"),
        (lambda g: g.broadcast(np.array([None])), TypeError, "Python objects"),
        (lambda g: g.broadcast(ones(), root=4), ValueError, "0 to 3"),
        (lambda g: g.broadcast(ones(), root=1.0), TypeError, "integer"),
        (lambda g: g.all_gather(1.0, [0.0] * 4), TypeError, "into a NumPy array"),
        (lambda g: g.reduce_scatter(ones(6)), ValueError, "does not divide"),
        (lambda g: g.all_gather(ones(2), ones(12)), ValueError, "2 elements"),
        (lambda g: g.all_gather(ones(2), ones(8, int)), TypeError, "int64"),
        (lambda g: g.all_gather((t := ones(8))[2:4], t), ValueError, "overlap"),
        (lambda g: g.reduce_scatter(t := ones(8), out=t[2:4]), ValueError, "overlap"),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_sent(four, call, error, words):
    with pytest.raises(error, match=words):
        call(four.groups[0])
    assert four(lambda group: group.all_reduce(1)) == [4] * 4


def test_a_straggler_is_named_at_the_deadline(controller):
    with ThreadedJob(controller, 3, timeout=1) as job:
        errors = job.errors(lambda group: group.rank == 1 or group.all_reduce(ones()))
        for error in errors[::2]:
            assert isinstance(error, netsum.DeadlineError)
            assert error.ranks == (1,)
            assert "waiting for rank 1" in str(error)
        for error in job.errors(lambda group: group.all_reduce(ones())):
            assert isinstance(error, netsum.DeadlineError)


def test_a_signal_handler_cannot_enter_the_call_it_interrupts(controller):
    def handler(*_):
        with pytest.raises(netsum.Error, match="signal handler"):
            first.all_reduce(1000.0)
        late.append(second.all_reduce(10.0, async_op=True))

    with ThreadedJob(controller, 2) as job:
        (first, second), late = job.groups, []
        before = signal.signal(signal.SIGUSR1, handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        try:
            assert first.all_reduce(1.0) == late[0].wait() == 11
        finally:
            signal.signal(signal.SIGUSR1, before)


def test_a_callback_cannot_wait_for_its_own_thread(controller):
    def callback(_):
        with pytest.raises(netsum.Error, match="callback"):
            first.barrier()
        refused.set()

    with ThreadedJob(controller, 2) as job:
        (first, second), refused = job.groups, threading.Event()
        first.barrier(async_op=True).when_done(callback)
        second.barrier(async_op=True).wait(float("inf"))
        assert refused.wait(10)


def test_an_error_that_nobody_waited_for_is_reported_on_leaving(controller):
    with ThreadedJob(controller, 2) as job:
        job.groups[0].all_reduce(ones(3), async_op=True)
        with pytest.raises(netsum.MismatchError):
            job.groups[1].barrier(async_op=True).wait()
        with pytest.warns(UserWarning, match="never waited for"):
            job.groups[0].close()


def test_a_rank_that_left_is_named(controller):
    with ThreadedJob(controller, 2) as job:
        job.groups[1].close()
        with pytest.raises(netsum.PeerLostError, match="rank 1 left"):
            job.groups[0].barrier()
        with pytest.raises(netsum.Error, match="closed"):
            job.groups[1].barrier()


def test_a_switch_that_is_gone_is_named():
    with contextlib.ExitStack() as stack:
        job = ThreadedJob(stack.enter_context(fabric()), 2, timeout=1.5)
    with job:
        for error in job.errors(netsum.Group.barrier):
            assert isinstance(error, netsum.DeadlineError)
            assert "nothing from the switch" in str(error)


LOOPING_RANK = """
import signal, sys, netsum, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
with netsum.join(sys.argv[1], 1, 2, sys.argv[2]) as group:
    tensor = np.ones(30_000_000, np.float32)
    group.barrier()
    while True:
        group.all_reduce(tensor, "avg")
"""


@pytest.mark.parametrize(
    ("ending", "cause"), [(signal.SIGKILL, "stopped answering"), (signal.SIGINT, "interrupted")]
)
def test_a_rank_ended_in_mid_tensor_is_named_and_its_slots_serve_the_next_job(ending, cause):
    with fabric(slots=64, policy="static") as address, netsum.Client(address) as client:
        command = [sys.executable, "-c", LOOPING_RANK, name := uuid.uuid4().hex, address]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as peer:
            try:
                with netsum.join(name, 0, 2, address, timeout=30) as group:
                    tensor = ones(30_000_000)
                    group.barrier()
                    work = group.all_reduce(tensor, "avg", async_op=True)
                    until(lambda: group.stats().chunks >= 1000, pause=0.001)
                    peer.send_signal(ending)
                    with pytest.raises(netsum.PeerLostError, match=f"rank 1 .*{cause}") as lost:
                        work.wait()
                        group.all_reduce(tensor, "avg")  # if the signal came just too late
                    assert lost.value.ranks == (1,)
            finally:
                peer.kill()
        until(lambda: not ((status := client.status()).jobs or status.slots.in_use))
        with ThreadedJob(address, 2) as job:
            job(lambda group: group.all_reduce(ones(500_000)))
            stats = job.groups[0].stats()
            assert stats.switch_chunks >= 0.99 * stats.chunks


def test_faulty_links_give_the_same_bytes(four):
    def work(group):
        tensor = np.random.default_rng(group.rank).standard_normal(100_000, np.float32)
        return group.all_reduce(tensor).tobytes(), group.stats().retransmits

    with (
        fabric(loss=0.1, duplicate=0.05, reorder=0.1, seed=1) as address,
        ThreadedJob(address, 4) as job,
    ):
        results, retransmits = zip(*job(work), strict=True)
    assert set(results) == {four(work)[0][0]}
    assert all(retransmits)


@pytest.mark.parametrize("hosts", ["abc", "aab", "abb"])
def test_abort_ends_a_running_call_and_tells_the_peers(controller, hosts):
    with placed(hosts), ThreadedJob(controller, 3) as job:
        group, cause = job.groups[1], netsum.Error("out of data")
        with pytest.raises(TypeError, match="not a str"):
            group.abort("out of data")
        running = group.all_reduce(ones(100_000), async_op=True)
        group.abort(cause)
        group.abort(KeyError())
        with pytest.raises(netsum.Error, match="out of data"):
            running.wait()
        first, own, last = job.errors(lambda group: group.all_reduce(ones(100_000)))
    assert own is cause
    assert {(type(e), e.ranks) for e in (first, last)} == {(netsum.PeerLostError, (1,))}
