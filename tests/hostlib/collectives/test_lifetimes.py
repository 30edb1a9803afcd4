"""Groups and calls let go of what they hold by reference count, and a process may just return."""

import gc
import subprocess
import sys
import weakref

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric, placed
from support.waiting import until

import netsum


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("fails", [False, True])
def test_a_call_in_the_background_lets_go_of_its_tensor(four, no_collector, fails):
    def work(group):
        tensor = np.ones(10_000 + fails * group.rank, np.float32)
        call = group.all_reduce(tensor, async_op=True)
        call.when_done(lambda _: None)
        until(call.done)
        if fails:
            held = weakref.ref(tensor)
            del tensor
            with pytest.raises(netsum.MismatchError):
                call.wait()
            return held
        return weakref.ref(call.wait())

    tensors = four(work)
    until(lambda: all(tensor() is None for tensor in tensors))


@pytest.mark.parametrize("hosts", ["abc", "aab"])
def test_a_closed_group_is_in_no_cycle(controller, no_collector, hosts):
    def parts(group):
        group.all_reduce(np.ones(20_000, np.float32), async_op=bool(group.rank))
        session = group._backend
        held = [group._check._fusion, session]
        if hosts == "aab":
            session = session._uplink and session._uplink.session
        if session:
            transport = session.transport
            held += [
                session,
                session.sequencer._calls,
                session.runner,
                session.sequencer,
                transport,
            ]
            held += [transport.engine, transport.endpoint, transport.endpoint.lease]
        return [weakref.ref(part) for part in held]

    with placed(hosts), ThreadedJob(controller, 3) as job:
        held = [part for rank in job(parts) for part in rank]
    del job
    until(lambda: all(part() is None for part in held))


def test_a_new_timeout_bounds_later_calls(controller):
    with ThreadedJob(controller, 2) as job:
        job.groups[0].timeout = 0.2
        with pytest.raises(netsum.DeadlineError, match=r"after 0\.2 s"):
            job.groups[0].barrier()


FORKED_RANKS = """
import multiprocessing, sys, threading, netsum, numpy as np

def rank(number):
    group = netsum.join("forked", number, 3, sys.argv[1])
    def work():
        threading.main_thread().join()
        group.all_reduce(np.ones(500_000, np.float32), async_op=True).when_done(
            lambda call: sys.stdout.write(f"{call.wait().min()} ")
        )
    threading.Thread(target=work).start()

ranks = [multiprocessing.get_context("fork").Process(target=rank, args=[n]) for n in range(3)]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(process.exitcode for process in ranks))
"""


def test_forked_ranks_that_just_return_finish_their_calls_and_leave():
    with fabric(loss=0.02) as address, netsum.Client(address) as client:
        command = [sys.executable, "-c", FORKED_RANKS, address]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        assert printed.split() == ["3.0"] * 3
        assert [job.failure for job in client.status().recent] == [""]
