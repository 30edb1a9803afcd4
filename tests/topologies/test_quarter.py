"""Quarter precision gives the same bytes on one switch, on a pool and on BMv2."""

import hashlib
import inspect
import sys

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric

from netsum_cli.fabric.lender import Lender, Loan
from netsum_protocol.channel import Credentials
from netsum_testbed import Plan, Testbed, Topology

RANKS = 3


def digest_of_sums(group):
    """Of a rank's results and feedback over three steps, each of which must be near its sum."""
    random, digest = np.random.default_rng(0), hashlib.sha256()
    feedback = np.zeros(120_003, np.float32)
    for collective in (group.all_reduce, group.reduce_scatter, group.all_reduce):
        tensors = random.standard_normal((group.world_size, feedback.size), np.float32)
        tensors[:, 1024:2048], tensors[1, 5000] = 0, -np.inf
        result = collective(tensors[group.rank].copy(), precision="quarter", feedback=feedback)
        exact = tensors.sum(0).reshape(-1, result.size)
        np.testing.assert_allclose(result, exact[group.rank % len(exact)], atol=1)
        assert feedback.any()
        digest.update(result.tobytes() + feedback.tobytes())
    return digest.hexdigest()


@pytest.fixture(scope="module")
def on_one_switch():
    with fabric() as controller, ThreadedJob(controller, RANKS) as job:
        return job(digest_of_sums)


def test_a_lossy_pool_gives_one_switchs_bytes(on_one_switch):
    with (
        fabric(words=32, loss=0.02) as controller,
        Lender(Loan(controller, Credentials())),
        Lender(Loan(controller, Credentials())),
        ThreadedJob(controller, RANKS) as job,
    ):
        assert job(digest_of_sums) == on_one_switch
        stats = job(lambda group: group.stats())
    assert sum(map(bool, stats[0].chunks_by_switch.values())) == 3
    assert any(each.retransmits for each in stats)


def test_a_cabled_switch_gives_them_too(on_one_switch, switch):
    script = f"""
import hashlib
import numpy as np
import netsum

{inspect.getsource(digest_of_sums)}
with netsum.join() as group:
    print(digest_of_sums(group), group.stats().reducer_chunks / group.stats().chunks)
"""
    with Testbed(Plan(topology=Topology(hosts=RANKS), switch=switch)) as testbed:
        lines = [line.split() for line in testbed.run([sys.executable, "-c", script], timeout=90)]
    assert [digest for digest, _ in lines] == on_one_switch
    assert all(float(by_reducers) < 0.5 for _, by_reducers in lines)
