"""Spare hosts that come and go under a running job, as processes in network namespaces."""

import json
import re
import signal
import subprocess
import sys

import pytest
from controller.server.helpers import kill, ready
from support.lan import inside, lan
from support.waiting import until

CONTROLLER = "10.0.0.1:7000"
SUMS = """
    import json, os, time, numpy as np, netsum
    ramp, before = np.arange(200_000, dtype=np.int32), {}
    with netsum.join() as group:
        for step in range(1 << 20):
            tensor, began = ramp * (group.rank + 1) + step, time.monotonic()
            tensor[0] = os.path.exists("stop")
            total = group.all_reduce(tensor)
            assert (total == 3 * ramp + 2 * step)[1:].all(), step
            if total[0]:
                break
            if group.rank == 0:
                now = group.stats().chunks_by_switch
                used = [at.split(":")[0] for at in now if now[at] > before.get(at, 0)]
                before = now
                with open("steps", "a") as steps:
                    print(json.dumps([time.monotonic() - began, used]), file=steps)
"""


class Cluster:
    """The home switch and the controller on host 1, a job on 2 and 3, and a spare on 4."""

    def __init__(self, cli, net):
        self._cli, self.net, self.spare = cli, net, net.hosts[3]
        self._steps = cli.folder / "steps"
        self._steps.touch()
        with inside(net.hosts[0]):
            cli.start("switch", "--write-fabric", "f", "--advertise", "10.0.0.1").stdout.readline()
        self.start_controller()
        token = cli("token", "create", "--tls", "tls", "--job", "job").stdout
        env = {"NETSUM_CONTROLLER": CONTROLLER, "NETSUM_JOB": "job", "NETSUM_TOKEN": token}
        env |= {"WORLD_SIZE": "2", "NETSUM_LEND": "0"}
        self._ranks = []
        for rank, host in enumerate(net.hosts[1:3]):
            with inside(host):
                command = [sys.executable, cli.script(SUMS)]
                self._ranks.append(cli.spawn(command, RANK=str(rank), **env))

    def start_controller(self):
        flags = ("--fabric", "f", "--listen", CONTROLLER, "--tls", "tls", "--state", "state")
        with inside(self.net.hosts[0]):
            self.controller = self._cli.start("controller", *flags)
        ready(self.controller)

    def lend(self):
        """Pastes the controller's command, and waits for the job to use the spare."""
        variable, _, *command = (self._cli.folder / "tls/lend").read_text().split()
        with inside(self.spare):
            lender = self._cli.start(*command, NETSUM_TOKEN=variable.partition("=")[2])
        assert lender.stdout.readline() == f"lent {self.spare.ip}\n", lender.stderr.read()
        self.goes_on(using=True)
        return lender

    def goes_on(self, using=None):
        """Waits for more sums, with or without the spare. Returns the time of the longest."""
        start = len(self._read())

        def summed():
            for rank in self._ranks:
                assert rank.poll() is None, rank.stderr.read()
            last = self._read()[start:][-5:]
            return len(last) == 5 and all(using in (None, self.spare.ip in u) for _, u in last)

        until(summed, pause=0.05)
        return max(seconds for seconds, _ in self._read()[max(0, start - 1) :])

    def finish(self):
        (self._cli.folder / "stop").touch()
        for rank in self._ranks:
            assert rank.wait(60) == 0, rank.stderr.read()

    def _read(self):
        return list(map(json.loads, self._steps.read_text().split("\n")[:-1]))


def test_a_spare_that_leaves_is_killed_or_is_cut_off_costs_no_job_and_no_bit(cli):
    with lan(4, rate="200mbit") as net:
        cluster = Cluster(cli, net)
        cluster.goes_on(using=False)

        lender = cluster.lend()
        lender.send_signal(signal.SIGTERM)
        assert lender.wait(20) == 0
        cluster.goes_on(using=False)

        kill(cluster.lend())
        cluster.goes_on(using=False)

        lender = cluster.lend()
        kill(cluster.controller)
        cluster.goes_on(using=True)
        net.cut(cluster.spare)
        cluster.goes_on(using=False)
        net.mend(cluster.spare)
        cluster.goes_on(using=True)

        cluster.start_controller()
        assert any("back in the pool" in line for line in lender.stderr)
        cluster.goes_on(using=True)
        net.cut(cluster.spare)
        cluster.goes_on(using=False)
        cluster.finish()


@pytest.fixture
def two_networks(cli):
    """A controller that listens on both, and a host to lend."""
    with lan(2, networks=2) as net:
        with inside(net.hosts[0]):
            ready(
                cli.start("up", "--listen", "0.0.0.0:7000", "--advertise", "10.0.0.1", "--insecure")
            )
        yield net.hosts


def listening(lender):
    """The addresses of the process's UDP sockets and TCP listeners."""
    sockets = subprocess.check_output(["ss", "-Hlntup"], text=True).splitlines()
    own = [line.split() for line in sockets if f"pid={lender.pid}," in line]
    return {(fields[0], re.sub(r":\d+$", "", fields[4])) for fields in own}


def test_a_lender_listens_on_one_interface_that_workers_can_reach(cli, two_networks):
    server, spare = two_networks
    for host, flags, address in [
        (spare, ["10.0.1.1:7000"], "10.0.1.2"),
        (spare, ["10.0.1.1:7000", "--advertise", "10.0.0.2"], "10.0.0.2"),
        # As the controller's own name resolves on Debian.
        (server, ["127.0.1.1:7000"], "10.0.0.1"),
    ]:
        with inside(host):
            lender = cli.start("switch", "--controller", *flags)
            assert lender.stdout.readline() == f"lent {address}\n", lender.stderr.read()
            assert listening(lender) == {("udp", address)}

    def refusal(host, *flags):
        with inside(host):
            return cli("switch", "--controller", CONTROLLER, *flags, status=2).stderr

    assert "cannot reach 127.0.0.1" in refusal(server, "--advertise", "127.0.0.1")
    spare.run("ip", "link", "set", "eth0", "mtu", "1300")
    assert "MTU of 1300" in (narrow := refusal(spare)) and "--words 304" in narrow
