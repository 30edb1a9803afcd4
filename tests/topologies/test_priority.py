"""A front layer overtakes a back layer that fills a slow uplink, on both switches."""

import sys

from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_testbed import Plan, Testbed, Topology

TOPOLOGY = {
    "hosts": 2,
    "switches": ["l1", "l2", "s1"],
    "links": [
        {"between": ["h1", "l1"]},
        {"between": ["h2", "l2"]},
        {"between": ["l1", "s1"], "rate": "200kbit", "burst": "2kB"},
        {"between": ["l2", "s1"]},
    ],
}
WORKER = """
import time
import numpy as np
import netsum

with netsum.join(group="bulk", layers=8) as bulk, netsum.join(group="small", layers=8) as small:
    work = bulk.all_reduce(np.ones(32 * 400, np.int32), layer=8, async_op=True)
    while bulk.stats().chunks < 40:
        time.sleep(0.01)
    for layer in (1, 8):
        before = bulk.stats().chunks
        assert (small.all_reduce(np.ones(32 * 4, np.int32), layer=layer) == 2).all()
        print(bulk.stats().chunks - before)
    work.wait()
"""


def test_a_front_layer_waits_for_fewer_chunks_than_a_back_one(switch):
    files = {"program": shipped(32) / PROGRAM, "p4info": shipped(32) / P4INFO}
    plan = Plan(topology=Topology.model_validate(TOPOLOGY), switch=switch, **files)
    with Testbed(plan) as testbed:
        output, _ = testbed.run([sys.executable, "-c", WORKER], timeout=120)
    ahead_of_front, ahead_of_back = map(int, output.split())
    assert 2 * ahead_of_front < ahead_of_back
