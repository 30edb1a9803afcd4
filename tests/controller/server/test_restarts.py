"""Controllers are killed with SIGKILL under running jobs."""

import json
import os
import signal
import socket
import time
import urllib.request
from contextlib import closing, suppress

import pytest
from controller.server.helpers import checked_sum, kill, page_of, ready, summing
from support.ranks import ThreadedJob
from support.waiting import until

import netsum
from netsum_cli.errors import UsageError
from netsum_cli.fabric import fabric_file
from netsum_cli.fabric.embedded import embedded_switch, served_fabric
from netsum_cli.fabric.lender import Lender, Loan
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions
from netsum_controller import Pipeline, Store, SwitchError
from netsum_controller.switches.p4client import P4RuntimeSwitch
from netsum_p4runtime import p4runtime
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub
from netsum_softswitch.server.service import Service

CONTROLLER = ("controller", "--fabric", "fabric.yaml", "--state", "state")

DOOMED = """
    import os, signal, numpy as np, netsum
    with netsum.join() as group:
        group.barrier()
        if group.rank == 1:
            print(os.getpid())
            signal.pause()
        group.all_reduce(np.arange(100_000))
"""

POLICY = """
from netsum_controller.policies import Policy, Range, Share

class Mine(Policy):
    name = "mine"

    def allocate(self, view):
        return {job.name: Share((Range(0, view.slots // 2),)) for job in view.jobs}
"""


@pytest.fixture
def switch(cli, monkeypatch):
    """A switch in this process, and every table update and program that it is sent."""
    written = []
    write, load = Service.Write, Service.SetForwardingPipelineConfig

    def counted_write(self, request, context):
        written.extend(request.updates)
        return write(self, request, context)

    def counted_load(self, request, context):
        written.append("program")
        return load(self, request, context)

    monkeypatch.setattr(Service, "Write", counted_write)
    monkeypatch.setattr(Service, "SetForwardingPipelineConfig", counted_load)
    with embedded_switch(FabricOptions()) as config:
        fabric_file.write(cli.folder / "fabric.yaml", config, 256, None)
        yield config, written


def names(client):
    return [job.name for job in client.status().jobs]


def test_the_controller_comes_back_and_writes_only_the_difference(cli, switch):
    config, written = switch
    first = cli.start(*CONTROLLER, "--policy", "preempt")
    address, page = ready(first), page_of(first)
    with (
        netsum.Client(address) as client,
        ThreadedJob(address, 2, "kept") as job,
        summing(job) as goes_on,
    ):
        client.set_policy("static", {"slots_per_job": 64})
        client.update_job("kept", weight=3)
        goes_on()
        before = client.status().jobs[0]
        members = [u for u in written[1:] if u.type == u.INSERT and u.entity.table_entry.match]
        assert written[0] == "program" and members

        kill(first)
        written.clear()
        goes_on()
        second = cli.start(*CONTROLLER, "--policy", "preempt")
        assert (ready(second), page_of(second)) == (address, page)
        goes_on()
        with netsum.Client(address) as fresh:
            (after,) = fresh.status().jobs
            assert fresh.get_policy().parameters["slots_per_job"] == "64"
        assert (after.name, after.slots, after.settings.weight) == ("kept", 64, 3)
        assert after.switch_chunks > before.switch_chunks and after.seconds > before.seconds
        assert written == []
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            page + "metrics"
        ) as reply:
            assert b'"kept"' in reply.read()

        kill(second)
        lost = p4runtime.Update(type=p4runtime.Update.DELETE, entity=members[0].entity)
        write_as_controller(config, lost)
        written.clear()
        assert ready(cli.start(*CONTROLLER)) == address
        assert written == [members[0]]
        goes_on()


@pytest.mark.parametrize("stored", [True, False])
def test_a_job_keeps_its_spare_through_a_restart(cli, switch, stored):
    command = CONTROLLER if stored else CONTROLLER[:-2]
    first = cli.start(*command)
    address = ready(first)

    def counts():
        """A switch's count begins again if it has left the pool meanwhile."""
        return job.groups[0].stats().chunks_by_switch

    def listed_again():
        with netsum.Client(address) as client:
            return any(s.role == "spare" and s.groups for s in client.status().switches)

    with (
        Lender(Loan(address, Credentials())),
        ThreadedJob(address, 2, "kept") as job,
        summing(job) as goes_on,
    ):
        seen = counts()
        assert len(seen) == 2

        def keeps_both():
            goes_on()
            assert counts().keys() == seen.keys() and all(counts()[n] > seen[n] for n in seen)
            seen.update(counts())
            return True

        kill(first)
        keeps_both()
        assert ready(cli.start(*command, "--listen", address)) == address
        until(lambda: keeps_both() and listed_again())
        keeps_both()


def write_as_controller(config, update):
    with closing(P4RuntimeSwitch(config, Pipeline.load(config.p4info))) as switch:

        def connected():
            with suppress(SwitchError):  # The switch has not yet noticed the last one's death.
                switch.connect()
            return switch.connected

        until(connected)
        switch.write([update])


def test_a_rank_dies_while_the_controller_is_down_for_three_leases(cli, switch):
    lease = 2
    command = (*CONTROLLER, "--lease", lease, "--policy", "static")
    first = cli.start(*command)
    address = ready(first)
    doomed = cli.start(
        *("run", "-n", 2, "--job", "doomed", "--", cli.script(DOOMED)), NETSUM_CONTROLLER=address
    )
    pid = int(doomed.stdout.readline())
    with ThreadedJob(address, 2, "alive") as job, summing(job) as goes_on:
        with netsum.Client(address) as client:
            until(lambda: client.status().slots.in_use)
            assert [each.slots for each in client.status().jobs] == [128, 128]
        kill(first)
        back = time.monotonic() + 3 * lease
        os.kill(pid, signal.SIGKILL)
        while time.monotonic() < back:
            goes_on()
        assert doomed.wait(60) == 1

        assert ready(cli.start(*command)) == address
        with netsum.Client(address) as client:
            until(lambda: names(client) == ["alive"])
            goes_on()
            until(lambda: client.status().slots.in_use == 0)
            status = client.status()
    assert (status.jobs[0].slots, status.jobs[0].failure) == (256, "")
    assert status.recent[0].name == "doomed" and "lease ran out" in status.recent[0].failure


def test_a_job_outlives_the_switch_and_the_controller_together(cli, inline):
    first = cli.start("up", "--state", "state", "--slots", 64)
    address = ready(first)
    assert "in use by another" in inline("up", "--state", "state", status=2).stderr
    with ThreadedJob(address, 3, "kept") as job, summing(job) as goes_on:
        goes_on()
        kill(first)
        assert ready(cli.start("up", "--state", "state")) == address
        goes_on()
        before = job.groups[0].stats().switch_chunks
        goes_on()
        assert job.groups[0].stats().switch_chunks > before
        status = json.loads(inline("status", "--json").stdout)
    assert (status["slots"]["total"], status["jobs"][0]["name"]) == (64, "kept")


def test_the_switch_and_the_controller_run_apart_and_the_switch_restarts(cli):
    (cli.folder / "mine.py").write_text(POLICY)
    command = ("switch", "--slots", 32, "--words", 32, "--policy", "mine.py:Mine")
    command += ("--write-fabric", "the fabric.yaml")
    first = cli.start(*command)
    assert first.stdout.readline() == "the fabric.yaml\n", first.stderr.read()
    address = ready(cli.start("controller", "--fabric", "the fabric.yaml"))
    with netsum.Client(address) as client, ThreadedJob(address, 2) as job:
        job(checked_sum)
        status = client.status()
        assert (status.policy, status.words, status.slots.total) == ("mine", 32, 32)
        assert status.jobs[0].slots == 16 and status.jobs[0].switch_chunks
        kill(first)
        cli.start(*command)
        job(checked_sum)


def served(folder, **flags):
    return served_fabric(FabricOptions(words=32), ServingOptions(state=folder, **flags), None)


def test_a_restart_keeps_the_lease_and_does_not_shorten_it_under_jobs(tmp_path):
    def lease_of(job, udp_port, **flags):
        with served(tmp_path, **flags) as controller, connect(controller.address) as channel:
            api = ControllerStub(channel)
            path = api.GetPath(pb.GetPathRequest())
            rank = {"world_size": 1, "host": "127.0.0.1", "udp_port": udp_port}
            return api.Join(pb.JoinRequest(job=job, path=path, **rank)).lease_seconds

    with socket.socket(type=socket.SOCK_DGRAM) as rank:
        rank.bind(("127.0.0.1", 0))
        assert lease_of("first", rank.getsockname()[1], lease=600) == 600
        with pytest.raises(UsageError, match="renew a lease of 600 s"), served(tmp_path, lease=5):
            pass
        with socket.socket(type=socket.SOCK_DGRAM) as other:
            other.bind(("127.0.0.1", 0))
            assert lease_of("second", other.getsockname()[1]) == 600


def test_a_forgotten_flag_does_not_drop_tls(tmp_path):
    with served(tmp_path, tls=tmp_path / "tls"):
        pass
    with pytest.raises(UsageError, match="Give --tls again"), served(tmp_path):
        pass
    with served(tmp_path, insecure=True):
        pass
    with Store(tmp_path) as store:
        assert not store.launch.tls
