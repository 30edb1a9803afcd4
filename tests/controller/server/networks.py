"""Hosts and containers, as network namespaces that lead nowhere else."""

import contextlib
import json
import shutil
import sys

import pytest
from controller.server.helpers import ready
from support.namespaces import Namespace, star

from netsum_protocol import wire

needs_nft = pytest.mark.skipif(not shutil.which("nft"), reason="needs nftables")
SWITCH = "10.0.0.254"
KEEPS_PORTS, CHANGES_PORTS = "masquerade", "masquerade to :1024-3000 fully-random"
SUM = """
    import numpy as np, netsum, netsum.session.nat
    netsum.session.nat.KEEPALIVE_SECONDS = 0.1
    with netsum.join() as group:
        total = group.all_reduce(np.arange(200_000) + group.rank)
        assert (total == 2 * np.arange(200_000) + 1).all() and group.stats().switch_chunks
"""


def container(stack, host, rule):
    """As on Docker's default bridge, so every host's has the same address."""
    inner = Namespace(stack)
    host.ip(
        f"link add docker0 type veth peer eth0 netns {inner.path}",
        "addr add 172.17.0.1/16 dev docker0",
        "link set docker0 up",
    )
    inner.ip(
        "addr add 172.17.0.2/16 dev eth0",
        "link set eth0 up",
        "link set lo up",
        "route add default via 172.17.0.1",
    )
    set_sysctl(host, "ipv4/ip_forward", 1)
    chain = f"type nat hook postrouting priority 100; meta l4proto udp {rule}; masquerade"
    host.run("nft", "-f", "-", text=f"table ip nat {{ chain out {{ {chain}; }}; }}")
    return inner


def set_sysctl(namespace, name, value):
    with namespace.entered(), open(f"/proc/sys/net/{name}", "w") as setting:
        setting.write(str(value))


@contextlib.contextmanager
def network(cables):
    """The switch's machine and two hosts. With cables, the controller has a network of its own."""
    with star(2, addressed=False) as (centre, hosts), contextlib.ExitStack() as stack:
        centre.ip("link add lan type bridge", "link set lan up")
        centre.ip(f"addr add {'10.255.0.254' if cables else SWITCH}/24 dev lan")
        for n, host in hosts.items():
            host.ip(f"addr add 10.0.0.{n}/24 dev eth0", "link set eth0 arp on")
            if cables:
                centre.ip(f"link add m{n} master lan up type veth peer eth1 netns {host.path}")
                host.ip(f"addr add 10.255.0.{n}/24 dev eth1", "link set eth1 up")
                host.ip(f"neigh add {SWITCH} lladdr {wire.SWITCH_MAC} dev eth0")
            else:
                centre.ip(f"link set p{n} master lan")
        yield stack, centre, hosts


def start_rank(cli, namespace, rank, controller):
    variables = {"NETSUM_CONTROLLER": controller, "NETSUM_JOB": "far", "WORLD_SIZE": "2"}
    with namespace.entered():
        return cli.spawn([sys.executable, cli.script(SUM)], RANK=str(rank), **variables)


def finish(ranks, status=0):
    """What each printed on stderr."""
    errors = [rank.communicate(timeout=100)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [status] * len(ranks), errors
    return errors


def run_job(cli, namespaces, controller):
    return finish([start_rank(cli, each, rank, controller) for rank, each in enumerate(namespaces)])


def up(cli, centre):
    with centre.entered():
        return ready(cli.start("up", "--listen", f"{SWITCH}:7000", "--insecure"))


def status(cli, centre, controller):
    with centre.entered():
        return json.loads(cli("status", "--json", NETSUM_CONTROLLER=controller).stdout)
