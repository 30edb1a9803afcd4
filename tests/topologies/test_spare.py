"""A switch with cables as one member of a pool, beside a spare on one of its ports."""

import subprocess
import sys

from netsum_testbed import Plan, Testbed, star
from netsum_testbed.hosts import entering
from netsum_testbed.plan import CONTROLLER_IP, CONTROLLER_ON_HOSTS, SWITCH_IP

SUMS = f"""
import os, subprocess
import numpy as np
import netsum

def switches_of_a_sum():
    before, data = group.stats().chunks_by_switch, np.arange(5000, dtype=np.int32)
    assert (group.all_reduce(data * (group.rank + 1)) == data * 3).all()
    after = group.stats().chunks_by_switch
    return [at.partition(":")[0] for at in after if after[at] > before.get(at, 0)]

with netsum.join() as group:
    print(*switches_of_a_sum())
    group.barrier()
    # The switch now hears nothing that is meant for it, and still forwards the rest.
    lost = "{SWITCH_IP} lladdr 02:00:00:00:00:99 dev " + os.environ["GLOO_SOCKET_IFNAME"]
    subprocess.run(["ip", "neighbour", "replace", *lost.split()], check=True)
    print(*switches_of_a_sum())
"""


def test_a_cabled_switch_takes_every_chunk_and_a_spare_stands_in_for_it(switch):
    with Testbed(Plan(topology=star(3), switch=switch)) as testbed:
        spare = testbed.hosts["h3"]
        # Workers cannot reach a management address, so the spare calls from its other one.
        centre = entering(*(f"/proc/{testbed.pid}/ns/{kind}" for kind in ("user", "net")))
        for enter, route in (
            (centre, f"{spare.ip} dev h3-mgmt"),
            (spare.enter, f"{CONTROLLER_IP} dev mgmt src {spare.ip}"),
        ):
            subprocess.run([*enter, "ip", "route", "replace", *route.split()], check=True)
        lend = [sys.executable, "-m", "netsum_cli", "switch", "--controller", CONTROLLER_ON_HOSTS]
        with spare.popen(lend, stdout=subprocess.PIPE, text=True) as lender:
            try:
                assert lender.stdout.readline() == f"lent {spare.ip}\n"
                used = testbed.run([sys.executable, "-c", SUMS], hosts=["h1", "h2"], timeout=60)
            finally:
                lender.kill()
    assert used == 2 * [f"{SWITCH_IP}\n{spare.ip}\n"]
