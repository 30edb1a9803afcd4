import socket
import subprocess
import sys
import threading

import pytest
from support.ranks import ThreadedJob
from support.waiting import until

import netsum
from netsum.session.path import open_path


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in ("NETSUM_CONTROLLER", "NETSUM_JOB", "RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)


def test_the_environment_gives_the_defaults(controller, monkeypatch):
    for name, value in [("NETSUM_CONTROLLER", controller), ("NETSUM_JOB", "données")]:
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RANK", " 0 ")
    monkeypatch.setenv("WORLD_SIZE", "1")
    with netsum.join() as group:
        assert (group.job, group.rank, group.world_size) == ("données", 0, 1)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"rank": None}, ValueError, "RANK is not set"),
        ({"job": None}, ValueError, "netsum run"),
        ({"rank": 1}, ValueError, "out of range"),
        ({"world_size": 2000}, netsum.AdmissionError, "at most"),
        ({"job": "x" * 999}, netsum.AdmissionError, "at most 200"),
        ({"engine": "dpdk"}, ValueError, "'dpdk'"),
        ({"precision": "low"}, ValueError, "'low'"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"window": 0}, ValueError, "window"),
        ({"remaining_time": -1}, ValueError, "remaining_time"),
        ({"controller": None, "hierarchy": False}, netsum.ControllerError, "NETSUM_CONTROLLER"),
        ({"controller": "nowhere"}, netsum.ControllerError, "HOST:PORT"),
        ({"world_size": 3, "timeout": 0.3}, netsum.DeadlineError, "ranks 1, 2"),
    ],
)
def test_a_bad_join_names_the_cause(controller, options, error, words):
    with pytest.raises(error, match=words):
        netsum.join(**{"job": "j", "rank": 0, "world_size": 1, "controller": controller} | options)


def test_a_controller_that_is_not_there_is_named():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        with pytest.raises(netsum.ControllerError, match=address):
            netsum.join("j", 0, 1, address, timeout=0.2)


def test_hints_reach_the_policy(controller):
    def priority():
        return next(job.priority for job in client.status().jobs if job.name == hinted.name)

    with (
        ThreadedJob(controller, 1, remaining_time=1e5) as hinted,
        netsum.Client(controller) as client,
    ):
        before = priority()
        hinted.groups[0].hint(remaining_time=60)
        until(lambda: priority() > before)


def test_two_launches_with_one_name_do_not_merge(controller):
    with (
        ThreadedJob(controller, 1, "twice", launch="a"),
        pytest.raises(netsum.AdmissionError, match="another launch"),
    ):
        netsum.join("twice", 0, 1, controller, launch="b")


@pytest.mark.parametrize(("largest", "words"), [(0, "blocked"), (600, "link lo .* MTU of 1500")])
def test_a_path_that_drops_packets_is_named(largest, words):
    def echo_small_ones():
        while (packet := link.recvfrom(2000))[0]:
            if len(packet[0]) <= largest:
                link.sendto(*packet)

    with socket.socket(type=socket.SOCK_DGRAM) as link:
        link.bind(("127.0.0.1", 0))
        echo = threading.Thread(target=echo_small_ones)
        echo.start()
        with pytest.raises(netsum.PathError, match=words):
            open_path(*link.getsockname(), words=360, seconds=0.5)
        link.sendto(b"", link.getsockname())
        echo.join()


def test_a_script_that_forks_and_never_closes_still_leaves_cleanly(controller):
    script = f"""
import os, sys, netsum
group = netsum.join("careless", 0, 1, {controller!r})
assert not {{"scapy", "torch"}} & set(sys.modules)
if not os.fork():
    try:
        group.barrier()
    except netsum.Error as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
group.barrier()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "after a fork" in done.stdout) == (0, True), done.stderr
    with netsum.Client(controller) as client:
        (job,) = [job for job in client.status().recent if job.name == "careless"]
    assert not job.failure


def test_only_an_absent_controller_is_given_up_on_before_the_timeout(controller, monkeypatch):
    monkeypatch.setattr("netsum.control.lease._CONNECT_SECONDS", 1e-6)  # no controller is so quick
    with ThreadedJob(controller, 2) as job:
        assert job(lambda group: group.all_reduce(1)) == [2, 2]
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        with pytest.raises(netsum.ControllerError, match="is `netsum up` running"):
            netsum.join("j", 0, 1, f"127.0.0.1:{holder.getsockname()[1]}", timeout=600)
