"""Real processes that are paused or killed, and controllers that restart with no stored state."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.live import Live
from support.ranks import ThreadedJob, placed
from support.waiting import until

import netsum
from netsum_controller import Controller

PEER = """
import os, sys, netsum
with netsum.join("job", 1, 2, sys.argv[1], hierarchy=False) as group:
    if sys.argv[2] == "forks" and not os.fork():
        sys.stdin.read()
        os._exit(0)
    while group.all_reduce(1) == 2:
        pass
"""


@contextlib.contextmanager
def pair(live, kind="plain", **options):
    command = [sys.executable, "-c", PEER, live.controller.address, kind]
    quiet = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **quiet) as peer:
        try:
            with netsum.join("job", 0, 2, live.controller.address, **options) as group:
                assert group.all_reduce(1) == 2
                yield group, peer
        finally:
            peer.kill()


def pause(peer):
    os.killpg(peer.pid, signal.SIGSTOP)
    os.waitpid(peer.pid, os.WUNTRACED)


def two_sums(group):
    """The peer may have sent its part of the first."""
    return [group.all_reduce(1, async_op=True) for _ in range(2)][-1]


def logged(live, text):
    return any(text in event.text for event in live.client.job("job").events)


def test_a_paused_rank_is_waited_for_and_regains_its_lease(caplog):
    with Live(lease_seconds=0.25) as live, pair(live) as (group, peer):
        pause(peer)
        call = two_sums(group)
        until(lambda: logged(live, "rank 1: its lease ran out"))
        os.killpg(peer.pid, signal.SIGCONT)
        assert call.wait() == 2
        until(lambda: not live.client.job("job").job.failure)

        pause(peer)
        group.timeout = 1.5
        with pytest.raises(netsum.DeadlineError, match="waiting for rank 1"):
            two_sums(group).wait()
        assert "stood still for 1 s, waiting for rank 1" in caplog.text


@pytest.mark.parametrize("engine", ["native", "scapy"])
def test_a_killed_rank_is_named_with_no_controller_and_despite_its_forked_child(engine):
    with Live() as live, pair(live, "forks", engine=engine, timeout=20) as (group, peer):
        live.controller.close()
        peer.kill()
        with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
            two_sums(group).wait()


def test_a_rank_killed_with_its_exit_monitor_is_named_as_when_its_container_ends():
    with Live(lease_seconds=2) as live, pair(live, timeout=20) as (group, peer):
        # The peer reports its waits once it holds its lease.
        while not live.client.job("job").ranks[0].waited_for_seconds:
            group.all_reduce(1)
        (monitor,) = Path(f"/proc/{peer.pid}/task/{peer.pid}/children").read_text().split()
        os.kill(int(monitor), signal.SIGKILL)
        peer.kill()
        with pytest.raises(netsum.PeerLostError, match="rank 1 stopped answering"):
            two_sums(group).wait()


def restart(live, **changes):
    live.controller.close()
    fabric, address = live.fabric(**changes), live.controller.address
    live.controller = live.enter_context(Controller(fabric, listen=address))


@pytest.mark.parametrize("hosts", ["abc", "aab"])
def test_a_job_rides_through_a_restart_with_no_state(hosts):
    def work(group):
        return group.all_reduce(np.arange(20_000) * (group.rank + 1))

    with (
        Live(lease_seconds=1) as live,
        placed(hosts),
        ThreadedJob(live.controller.address, 3, "job") as job,
    ):
        restart(live)
        assert np.array_equal(job(work), [np.arange(20_000) * 6] * 3)
        with netsum.Client(live.controller.address) as client:
            until(lambda: [each.groups for each in client.status().jobs] == [1])
        assert np.array_equal(job(work), [np.arange(20_000) * 6] * 3)


def test_a_lease_that_cannot_be_regained_fails_the_call_with_that_cause():
    with Live(lease_seconds=1) as live, ThreadedJob(live.controller.address, 2, timeout=20) as job:
        live.stop_switch()
        live.start_switch()
        restart(live)
        for error in job.errors(netsum.Group.barrier):
            assert isinstance(error, netsum.ControllerError)
            assert "cannot be regained: the switch has no UDP port" in str(error)
