"""Workers behind NAT, on each kind of switch port."""

import json
import socket
import sys
import time

from controller.server.helpers import ready
from controller.server.networks import (
    CHANGES_PORTS,
    KEEPS_PORTS,
    SWITCH,
    container,
    finish,
    needs_nft,
    network,
    run_job,
    set_sysctl,
    start_rank,
    status,
    up,
)
from support.namespaces import mac
from support.waiting import until

pytestmark = needs_nft
# In a process of its own, since gRPC's threads would stay in the namespace.
CABLED_SWITCH = """
    import signal
    from netsum_softswitch import SoftSwitch, VethPorts
    with SoftSwitch(VethPorts({1: "p1", 2: "p2"})) as switch:
        print(switch.address)
        signal.pause()
"""


def test_containers_reach_udp_ports_and_a_mapping_outlasts_the_wait_for_a_peer(cli):
    with network(cables=False) as (stack, centre, hosts):
        first, second = map(container, [stack] * 2, hosts.values(), (CHANGES_PORTS, KEEPS_PORTS))
        for name in ("timeout", "timeout_stream"):
            set_sysctl(hosts[1], f"netfilter/nf_conntrack_udp_{name}", 1)
        witness = first.socket(socket.AF_INET, socket.SOCK_DGRAM)
        controller = up(cli, centre)
        early = start_rank(cli, first, 0, controller)
        until(lambda: status(cli, centre, controller)["waiting"])
        server = centre.socket(socket.AF_INET, socket.SOCK_DGRAM)
        server.bind((SWITCH, 7001))

        def source():
            witness.sendto(b"", (SWITCH, 7001))
            return server.recvfrom(1)[1]

        # Once this later mapping has lapsed, so has the rank's, unless it is kept alive.
        before = source()
        until(lambda: time.sleep(1.1) or source() != before)
        finish([early, start_rank(cli, second, 1, controller)])


def test_containers_reach_cables(cli):
    with network(cables=True) as (stack, centre, hosts):
        containers = list(map(container, [stack] * 2, hosts.values(), (KEEPS_PORTS, CHANGES_PORTS)))
        ports = [{"number": n, "ip": f"10.0.0.{n}", "mac": mac(n)} for n in hosts]
        with centre.entered():
            address = (
                cli.spawn([sys.executable, cli.script(CABLED_SWITCH)]).stdout.readline().strip()
            )
            described = {"address": address, "host": SWITCH, "window": 64, "ports": ports}
            (cli.folder / "fabric.yaml").write_text(json.dumps({"switches": [described]}))
            flags = "--fabric", "fabric.yaml", "--listen", "10.255.0.254:7000", "--insecure"
            controller = ready(cli.start("controller", *flags))
        run_job(cli, containers, controller)
