"""Ranks in shared memory that die, pause, leave, are late or are interrupted."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support.ranks import ThreadedJob
from support.waiting import until

import netsum

IN_A_CALL = """
work = group.all_reduce(np.ones(500_000), async_op=True)
while group.stats().seconds < 0.01:
    pass
print(flush=True)
print(work.wait().sum())
"""


def shared_bytes():
    """The size of the groups' memory that this process has mapped."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if "memfd:netsum" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def test_a_killed_rank_is_named_even_while_another_is_late(beside):
    process, first, late = beside(IN_A_CALL, rank=0, size=3)
    work = first.all_reduce(np.ones(500_000), async_op=True)
    process.stdout.readline()
    process.kill()
    for call in (lambda: work.wait(5), first.barrier, late.barrier):
        with pytest.raises(netsum.PeerLostError, match="rank 0 stopped answering") as caught:
            call()
        assert caught.value.ranks == (0,)


def test_many_waiters_that_share_the_looking_all_hear_of_a_death(beside):
    process, *groups = beside("input()", size=9)
    works = [group.barrier(async_op=True) for group in groups]
    until(lambda: all(group.stats().seconds > 0.25 for group in groups))
    process.kill()
    for work in works:
        with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
            work.wait(5)


def test_a_rank_whose_child_outlives_it_is_named_and_nothing_is_left(beside):
    script = """
        if not os.fork():
            try:
                group.barrier()
            except netsum.Error as error:
                held = open("/proc/self/maps").read()
                held += "".join(os.path.realpath(f"/proc/self/fd/{n}") for n in range(99))
                print(error, "memfd:netsum" in held, flush=True)
        input()
    """
    before = shared_bytes(), set(os.listdir("/proc/self/fd"))
    process, group = beside(script)
    assert process.stdout.readline().endswith("after a fork: join in the child False\n")
    assert 0 < shared_bytes() - before[0] < 2 << 20
    process.kill()
    with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
        group.barrier(async_op=True).wait(5)
    group.close()
    opened = set(os.listdir("/proc/self/fd")) - before[1]
    assert not any("memfd" in os.path.realpath(f"/proc/self/fd/{number}") for number in opened)
    assert shared_bytes() == before[0]


def test_a_paused_rank_is_waited_for_asleep(beside):
    process, group = beside(IN_A_CALL)
    process.stdout.readline()
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    clock = time.pthread_getcpuclockid(group.enqueue(threading.get_ident).wait())
    work = group.all_reduce(np.ones(500_000), async_op=True)
    until(lambda: group.stats().seconds > 0.5)
    assert not work.done() and time.clock_gettime(clock) < 0.1
    process.send_signal(signal.SIGCONT)
    assert work.wait().sum() == float(process.stdout.readline()) == 1_000_000


def test_ctrl_c_ends_a_blocking_call_and_the_others_hear(beside):
    script = """
        def interrupt(*_):
            if group.stats().seconds:
                signal.setitimer(signal.ITIMER_REAL, 0)
                try:
                    group.barrier()
                except netsum.Error as error:
                    print(error)
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        group.all_reduce(np.ones(1))
    """
    process, group = beside(script)
    said, traceback = process.communicate(timeout=30)
    assert "a signal handler or a callback cannot wait" in said
    assert traceback.endswith("KeyboardInterrupt\n")
    with pytest.raises(netsum.PeerLostError, match="rank 1 failed or was interrupted"):
        group.all_reduce(np.ones(1))


def test_a_deadline_names_the_late_rank_on_every_rank_and_for_good():
    with ThreadedJob("", 3) as job:
        job.groups[0].timeout = 0.35
        errors = job.errors(lambda group: group.rank == 2 or group.barrier())
        assert "timed out after 0.35 s, waiting for rank 2" in str(errors[0])
        assert "rank 0's call timed out, waiting for rank 2" in str(errors[1])
        for group, error in zip(job.groups, job.errors(netsum.Group.barrier), strict=True):
            assert isinstance(error, netsum.DeadlineError) and error.ranks == (2,)
            assert group.failure is error


def test_a_rank_that_has_left_is_named():
    with ThreadedJob("", 2) as job:
        job.groups[1].close()
        with pytest.raises(netsum.PeerLostError, match="rank 1 left before this call"):
            job.groups[0].all_reduce(np.ones(1))
        with pytest.raises(netsum.Error, match="closed"):
            job.groups[1].all_reduce(np.ones(1))


def test_abort_ends_a_call_with_its_cause():
    with ThreadedJob("", 2) as job:
        first, second = job.groups
        work, cause = first.barrier(async_op=True), netsum.Error("enough")
        until(lambda: first.stats().seconds)
        first.abort(cause)
        with pytest.raises(netsum.Error, match="enough"):
            work.wait(5)
        with pytest.raises(netsum.PeerLostError, match="rank 0 failed"):
            second.barrier()
