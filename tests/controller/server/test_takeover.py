"""A silent controller loses its switch to the next, and a live one never does."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from controller.core.rig import pipeline
from controller.server.forwarding import forwarding
from controller.server.helpers import ready
from support.namespaces import mac, star
from support.waiting import until

from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import SwitchError
from netsum_controller.switches import election
from netsum_controller.switches.p4client import P4RuntimeSwitch


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def client(stack):
    """Makes a controller's client for one switch, and the forwarder that it goes through."""
    config = stack.enter_context(embedded_switch(FabricOptions(words=32)))

    def client():
        way = stack.enter_context(forwarding(config.address))
        switch = P4RuntimeSwitch(config.model_copy(update={"address": way.address}), pipeline())
        return stack.enter_context(closing(switch)), way

    return client


def test_a_live_controller_keeps_writing_while_others_are_started(client, monkeypatch):
    monkeypatch.setattr(election, "DEFENCE_SECONDS", 30)
    first, _ = client()
    first.connect()

    def intrude(switch):
        with pytest.raises(SwitchError, match="another controller is its primary"):
            switch.connect()

    with ThreadPoolExecutor(3) as threads:
        intruders = [threads.submit(intrude, client()[0]) for _ in range(12)]
        while not all(each.done() for each in intruders):
            first.write([])
    assert [each.result() for each in intruders] and first.connected
    first.write([])


def test_a_silent_controller_is_replaced_and_does_not_come_back(client, monkeypatch):
    """The switch still believes in it, as one with no keepalives does."""
    monkeypatch.setattr(election, "DEFENCE_SECONDS", 0.2)
    (old, way), (new, _) = client(), client()
    old.connect()
    way.passing.clear()
    new.connect()
    way.passing.set()
    until(lambda: not old.connected)
    new.write([])
    new.close()
    with pytest.raises(SwitchError, match="another controller has taken it over"):
        old.connect()


def test_a_controller_does_not_wait_for_its_own_earlier_stream(client, monkeypatch):
    monkeypatch.setattr(election, "DEFENCE_SECONDS", 3600)
    switch, _ = client()
    switch.connect()
    with closing(switch._session) as earlier:
        switch._session = None
        switch.connect()
        until(lambda: not earlier.primary)
        switch.write([])


SWITCH_AND_JOB = """
import sys, time, numpy as np, netsum
from pathlib import Path
from netsum_cli.fabric import fabric_file
from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions

with embedded_switch(FabricOptions(words=32), "10.0.0.254", "10.0.0.254:9559") as config:
    fabric_file.write(Path("fabric.yaml"), config, 64, None)
    print("switch", flush=True)
    address = input()
    with netsum.join("kept", 0, 1, address) as group, netsum.Client(address, timeout=60) as client:
        updates = client.watch(3600)
        next(updates)
        print("joined", flush=True)
        try:
            next(updates)
        except netsum.ControllerError as error:
            print(error.__cause__.code().name, flush=True)
        input()
        client = netsum.Client(address)
        group.hint(layers=7)
        while client.job("kept").hints.layers != 7:  # until the worker's own calls arrive
            time.sleep(0.05)
        assert (group.all_reduce(np.arange(5000)) == np.arange(5000)).all()
    print(repr(client.job("kept").job.failure), client.job("kept").running, flush=True)
"""


@pytest.mark.timeout(60)
def test_a_job_goes_on_when_its_controllers_host_goes_silent(cli, stack):
    """Two hosts have one address, and a bridge leads to one at a time."""
    centre, hosts = stack.enter_context(star(2, addressed=False))
    centre.ip(
        f"link add br0 address {mac(254)} up type bridge",
        "addr add 10.0.0.254/24 dev br0",
        f"neigh add 10.0.0.1 lladdr {mac(1)} dev br0",
        "link set p1 master br0",
        # With no port, the bridge would lose its carrier, and its senders would be told.
        "link add spare up master br0 type veth peer idle",
        "link set idle up",
    )
    for host in hosts.values():
        host.ip(f"link set eth0 arp on address {mac(1)}", "addr add 10.0.0.1/24 dev eth0")

    def controller(host):
        with hosts[host].entered():
            flags = ("--state", "state", "--listen", "10.0.0.1:7000", "--insecure", "--web", "off")
            return cli.start("controller", "--fabric", "fabric.yaml", *flags)

    with centre.entered():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        job = subprocess.Popen([sys.executable, "-c", SWITCH_AND_JOB], cwd=cli.folder, **pipes)
    stack.enter_context(job)
    stack.callback(job.kill)
    assert job.stdout.readline() == "switch\n"
    first = controller(1)
    print(ready(first), file=job.stdin, flush=True)
    assert job.stdout.readline() == "joined\n"

    centre.ip("link set p1 nomaster")
    first.kill()  # Its folder is free, and nobody hears of its end.
    assert job.stdout.readline() == "UNAVAILABLE\n"
    centre.ip("link set p2 master br0")
    print(ready(controller(2)), file=job.stdin, flush=True)
    assert job.stdout.readline() == "'' False\n"
