"""How the ranks of one host find each other, and whom they keep out."""

import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from docs.pages import example

import netsum
from netsum.local import Listener, meet
from netsum.settings import Identity


def outcomes(*ranks, **options):
    """Joins each (rank, world size, group), and gives the sum of a group's ranks, or the error."""
    job = uuid.uuid4().hex

    def run(rank, size, name=""):
        with netsum.join(job, rank, size, group=name, **options) as group:
            return group.all_reduce(rank)

    with ThreadPoolExecutor(len(ranks)) as threads:
        calls = [threads.submit(run, *each) for each in ranks]
    return [call.exception() or call.result() for call in calls]


def test_the_groups_of_a_job_are_apart():
    ranks = (0, 2, "a"), (0, 3, "b"), (1, 3, "b"), (1, 2, "a"), (2, 3, "b")
    assert outcomes(*ranks) == [1, 3, 3, 1, 3]


def test_one_name_serves_again_at_once():
    job = uuid.uuid4().hex

    def run(rank):
        for turn in range(20):
            with netsum.join(job, rank, 3) as group:
                assert group.all_reduce(turn) == 3 * turn

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(run, range(3)))


@pytest.mark.parametrize(("present", "missing"), [(0, (1, 2)), (1, (0,))])
def test_a_rank_that_never_comes_is_named_with_the_way_to_other_hosts(present, missing):
    (error,) = outcomes((present, 3), timeout=0.05)
    assert isinstance(error, netsum.DeadlineError) and error.ranks == missing
    assert "NETSUM_CONTROLLER" in str(error)


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        ([(0, 2), (1, 3)], "the world size is 2 on rank 0, and 3 on rank 1"),
        ([(0, 3), (1, 3), (1, 3)], "two processes are rank 1"),
        ([(0, 257)], "at most 256 ranks"),
    ],
)
def test_ranks_that_do_not_fit_are_refused(ranks, words):
    for error in outcomes(*ranks):
        assert isinstance(error, netsum.AdmissionError) and words in str(error)


def test_ranks_meet_in_a_python_that_was_built_as_conda_forges_is(monkeypatch):
    for name in ("os.memfd_create", "os.MFD_CLOEXEC", "fcntl.F_ADD_SEALS", "fcntl.F_SEAL_SHRINK"):
        monkeypatch.delattr(name, raising=False)
    with netsum.join("conda", 0, 1) as group:
        assert group.all_reduce(2) == 2


def test_a_launch_on_several_machines_is_told_at_once_to_name_a_controller(monkeypatch):
    for name, value in {"RANK": 0, "WORLD_SIZE": 4, "LOCAL_WORLD_SIZE": 2}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(netsum.ControllerError, match=r"several machines.*NETSUM_CONTROLLER"):
        netsum.join("far")


TWO_LAUNCHES = """
import multiprocessing, sys
import netsum

def rank(number, value):
    with netsum.join(rank=number, world_size=2) as group:
        assert group.all_reduce(value) == 2 * value and "grpc" not in sys.modules

def spawn(function, *arguments):
    children = [multiprocessing.get_context("fork").Process(target=function, args=each)
                for each in arguments]
    for child in children:
        child.start()
    for child in children:
        child.join()
    sys.exit(any(child.exitcode for child in children))

netsum.join
spawn(spawn, (rank, (0, 1), (1, 1)), (rank, (1, 5), (0, 5)))
"""


def test_spawned_ranks_need_no_name_and_no_grpc_and_launches_stay_apart():
    done = subprocess.run([sys.executable, "-c", TWO_LAUNCHES], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


A_PARENT_AND_A_CHILD = """
import multiprocessing, sys
import netsum

def rank(number, value, timeout=60):
    try:
        with netsum.join(sys.argv[1], number, 2, timeout=timeout) as group:
            print(f"{group.all_reduce(value)} ", end="", flush=True)
    except netsum.DeadlineError:
        print("alone ", end="", flush=True)

def spawn(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    return child

def after_a_stranger():
    spawn(rank, 1, 100, 0.3).join()
    rank(1, 1)

netsum.join
child = spawn(after_a_stranger)
rank(0, 1)
child.join()
spawn(rank, 0, 2)
rank(1, 2)
"""


def test_a_parent_may_be_a_rank_and_meets_only_its_own_children():
    command = [sys.executable, "-c", A_PARENT_AND_A_CHILD, uuid.uuid4().hex]
    done = subprocess.run(command, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == ["2", "2", "4", "4", "alone"], done.stderr


def test_the_manuals_example(tmp_path):
    (script := tmp_path / "train.py").write_text(example("docs/one-machine.md"))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.stdout.count("[1.5 1.5 1.5]"), done.stderr) == (4, "")


STRANGER = """
import json, os, socket, sys
from netsum.local import sockets
from netsum.local.library import VERSION

os.setuid(65534)
print(sockets.connect(sys.argv[1]))
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
    sock.connect("\\0" + sys.argv[1])
    try:
        sock.send(json.dumps(dict(rank=1, size=2, version=VERSION, processors=[])).encode())
        print(socket.recv_fds(sock, 999, 1)[1])
    except ConnectionError:
        print([])
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_not_handed_the_memory_and_does_not_spoil_the_meeting():
    first, second = (Identity("mine", "", "", rank, 2) for rank in range(2))
    with Listener() as listener, ThreadPoolExecutor(1) as thread:
        leading = thread.submit(meet, first, listener, 60)
        command = [sys.executable, "-c", STRANGER, listener.address]
        done = subprocess.run(command, capture_output=True, text=True)
        meet(second, listener.address, 60).close()
        leading.result().close()
    assert done.stdout.split() == ["None", "[]"], done.stderr
