"""Each worker's host lends its job one switch, which ends with the job however that ends."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from hostlib.faults.processes import hear, tell
from support.lan import lan
from support.waiting import until

from netsum import settings
from netsum.control.lending import process
from netsum.control.lending.client import Loan, prepared
from netsum_protocol.channel import Credentials
from netsum_protocol.launches import rank_variables
from netsum_protocol.v1 import controller_pb2 as pb

RANK = """
import os, sys, numpy as np, netsum
with netsum.join(timeout=30) as group, netsum.join(group="second", timeout=30) as second:
    for each in group, second:
        assert (each.all_reduce(np.ones(100_000, np.int32)) == group.world_size).all()
    used = [at.partition(":")[0] for at, n in second.stats().chunks_by_switch.items() if n]
    print("used", *sorted(used), flush=True)
    if sys.stdin.readline():
        try:
            group.barrier()
        except netsum.PeerLostError as error:
            print("lost", *error.ranks, flush=True)
"""


def lenders(host):
    found = []
    for task in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            here = os.path.samefile(task / "ns/net", host.namespace)
            if here and process.__file__ in (task / "cmdline").read_text(errors="replace"):
                found.append(int(task.name))
    return found


@pytest.fixture
def stack():
    with ExitStack() as made:
        yield made


def start(stack, host, *arguments, env=None):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    started = stack.enter_context(host.popen([sys.executable, *arguments], env, text=True, **pipes))
    stack.callback(started.kill)
    return started


def launch(stack, folder, placed, each=lambda rank: {}):
    """Returns the hosts, the fabric on the first of them, and a rank on each host in placed."""
    hosts = stack.enter_context(lan(max(placed) + 1)).hosts
    flags = "--listen", f"{hosts[0].ip}:0", "--insecure", "--web", "off", "--words", "64"
    env = {"NETSUM_RUNTIME_DIR": str(folder / "run")}
    fabric = start(stack, hosts[0], "-m", "netsum_cli", "up", *flags, env=env)
    env["NETSUM_CONTROLLER"] = hear(fabric).partition("=")[2]
    variables = rank_variables("job", "launch", [hosts[n].ip for n in placed])
    return (
        hosts,
        fabric,
        [
            start(stack, hosts[n], "-c", RANK, env=env | variables[rank] | each(rank))
            for rank, n in enumerate(placed)
        ],
    )


def test_leaders_keep_one_switch_a_host_until_they_leave(stack, tmp_path):
    def each(rank):
        return {"NETSUM_LEND": "0"} if rank == 4 else {}

    hosts, _, ranks = launch(stack, tmp_path, [0, 1, 1, 2, 3], each)
    used = "used " + " ".join(host.ip for host in hosts[:3])
    assert list(map(hear, ranks)) == [used, used, "used", used, used]
    assert [len(lenders(host)) for host in hosts] == [0, 1, 1, 0]
    for rank in ranks:
        rank.stdin.close()
    assert [(rank.stderr.read(), rank.wait()) for rank in ranks] == [("", 0)] * 5
    until(lambda: not any(map(lenders, hosts)))


def test_a_rank_that_dies_with_its_switch_and_the_fabric_is_named(stack, tmp_path):
    hosts, fabric, ranks = launch(stack, tmp_path, [1, 1, 2], lambda _: {"NETSUM_HIERARCHY": "0"})
    assert all(hosts[1].ip in hear(rank) for rank in ranks)
    (_,), (doomed,) = lenders(hosts[1]), lenders(hosts[2])
    fabric.kill()
    os.kill(doomed, signal.SIGKILL)
    ranks[2].kill()
    for rank in ranks[:2]:
        tell(rank)
    assert list(map(hear, ranks[:2])) == ["lost 2"] * 2


def test_a_lender_ends_with_a_killed_rank_whose_child_lives_on(stack, live):
    program = f"""
import os, sys
from netsum.control.lending.client import Credentials, Loan, pb
launch = pb.JoinRequest(job="killed")
loan = Loan.acquire("{live.controller.address}", Credentials(), "127.0.0.1", launch)
loan.wait(30)
if not os.fork():
    print("forked", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    rank = stack.enter_context(subprocess.Popen([sys.executable, "-c", program], **pipes))
    hear(rank)
    assert len(live.client.status().switches) == 2
    rank.kill()
    until(lambda: len(live.client.status().switches) == 1)


def test_a_switch_that_cannot_start_is_mentioned_once(live, caplog):
    def acquire():
        launch = pb.JoinRequest(job="unlucky")
        return Loan.acquire(live.controller.address, Credentials(), "192.0.2.1", launch)

    with prepared():
        loans = [acquire(), acquire()]
    for loan in loans:
        loan.wait(30)
    assert [loan.ticket for loan in loans] == ["", ""]
    (message,) = caplog.messages
    assert "'unlucky' goes on without a switch" in message and message.count("192.0.2.1") > 1
    for loan in loans:
        loan.release()


def test_a_bad_word_for_lending_is_refused(monkeypatch):
    monkeypatch.setenv("NETSUM_LEND", "never")
    with pytest.raises(ValueError, match=r"NETSUM_LEND is .* not 'never'"):
        settings.lend()
