"""Hierarchy, with ranks as threads. test_hosts.py has real hosts and kills."""

import gc
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric

import netsum
from netsum.session import transport

LONG = 300_001


@pytest.fixture
def hosts(monkeypatch):
    """Places the next job's ranks: hosts("aab") puts ranks 0 and 1 together."""
    joining, join = threading.local(), netsum.join

    def place(names):
        def join_there(job, rank, *args, **options):
            joining.host = names[rank]
            return join(job, rank, *args, **options)

        monkeypatch.setattr(netsum, "join", join_there)
        monkeypatch.setattr(transport, "this_host", lambda _: joining.host)

    return place


def every_collective(group):
    random, n = np.random.default_rng(group.rank), group.world_size
    x = random.normal(size=LONG) * 10.0 ** (np.arange(LONG) // 5000 % 5)
    x[1000:3000], x[40_000 + group.rank], x[50_000] = 0, np.inf, np.nan
    results = [
        group.all_reduce(x.astype(np.float32), "avg"),
        group.all_reduce(x[:70_001].copy(), async_op=True).wait(),
        group.all_reduce(x[:70_001].astype(np.float16)),
        group.all_reduce(x[:40_001].copy(), "max"),
        group.all_reduce(random.integers(-(2**62), 2**62, 30_001)),
        group.all_reduce(x[:5].copy()),
        np.concatenate(group.all_reduce(list(x[:60_000].astype(np.float32).reshape(200, -1)))),
        group.reduce(x[:70_001].astype(np.float32), root=1),
        group.broadcast(random.integers(0, 255, LONG, np.uint8), root=n - 1),
        group.all_gather(x[:9_001]),
        group.reduce_scatter(x[: n * 9_001]),
    ]
    group.barrier()
    return [result.tobytes() for result in results]


@pytest.mark.parametrize("precision", ["single", "half"])
def test_unequal_hosts_get_the_flat_paths_bytes_over_lossy_links(controller, hosts, precision):
    hosts("abacab")
    with ThreadedJob(controller, 6, hierarchy=False, precision=precision) as job:
        expected = job(every_collective)
        flat = job(lambda group: group.stats())
    with fabric(loss=0.005) as lossy, ThreadedJob(lossy, 6, precision=precision) as job:
        assert job(every_collective) == expected
        shared = job(lambda group: group.stats())
    assert {stats.path for stats in flat} == {"flat"}
    assert {stats.path for stats in shared} == {"hierarchy"}
    assert sum(s.chunks for s in shared) < 0.6 * sum(s.chunks for s in flat)
    assert shared[0].switch_chunks > 10 * shared[2].switch_chunks


@pytest.mark.parametrize(("setting", "path"), [("", "flat"), ("1", "hierarchy")])
def test_on_one_host_it_must_be_asked_for_and_size_chooses(controller, monkeypatch, setting, path):
    monkeypatch.setenv("NETSUM_HIERARCHY", setting)
    with ThreadedJob(controller, 3) as job:
        for size, expected in ((1000, "flat"), (LONG, path)):
            sums = job(lambda group, size=size: group.all_reduce(np.arange(size) + group.rank))
            assert np.array_equal(sums, [3 * np.arange(size) + 3] * 3)
            assert set(job(lambda group: group.stats().path)) == {expected}


def test_forty_ranks(controller, hosts):
    hosts("a" * 35 + "bbbbc")
    tensors = np.random.default_rng(0).normal(size=(40, 40_000)).astype(np.float32)
    tensors[39, 35_000:36_000] *= 1e6
    tensors[3, 35_500] = np.inf
    with ThreadedJob(controller, 40) as job:
        sums = job(lambda group: group.all_reduce(tensors[group.rank].copy()))
        ranks = job(lambda group: group.all_gather(group.rank))
        errors = job.errors(lambda group: group.all_reduce(np.ones(3 + (group.rank == 37))))
        assert job(lambda group: group.all_reduce(1)) == [40] * 40
        with netsum.Client(controller) as client:
            assert [j.world_size for j in client.status().jobs if j.name == job.name] == [40]
    assert len({result.tobytes() for result in sums}) == 1
    for part, largest in ((slice(34_000), 6), (slice(34_000, None), 6e6)):
        exact = tensors[:, part].sum(axis=0, dtype=np.float64)
        np.testing.assert_allclose(sums[0][part], exact, 2**-24, 40**2 * 2**-30 * largest)
    assert np.array_equal(ranks, [range(40)] * 40)
    assert all(isinstance(e, netsum.MismatchError) and "rank 37 called" in str(e) for e in errors)


@pytest.mark.parametrize("names", ["aabb", "a" * 30 + "bbb"])
@pytest.mark.parametrize("leader", [True, False])
def test_a_rank_that_has_left_is_named(controller, hosts, names, leader):
    hosts(names)
    gone = names.index("b") + (not leader)
    with ThreadedJob(controller, len(names)) as job:
        errors = job.errors(lambda g: g.close() if g.rank == gone else g.all_reduce(np.ones(9000)))
    del errors[gone]
    assert {(type(error), error.ranks) for error in errors} == {(netsum.PeerLostError, (gone,))}


def test_a_straggler_is_named_at_the_deadline(controller):
    with ThreadedJob(controller, 33, hierarchy=True) as job:
        for group in job.groups:  # after the join, which may be slow on a loaded machine
            group.timeout = 4
        errors = job.errors(lambda group: group.rank == 7 or group.barrier())
    del errors[7]
    assert {(type(error), error.ranks) for error in errors} == {(netsum.DeadlineError, (7,))}


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (257, {}, "at most 256 ranks"),
        (33, {"hierarchy": False}, "at most 32 ranks without hierarchy"),
        (33, {"precision": "half"}, 'at most 32 ranks with precision="half"'),
    ],
)
def test_limits_are_refused_at_once(controller, size, options, message):
    with pytest.raises(netsum.AdmissionError, match=message):
        netsum.join("large", 0, size, controller, **options)


def test_limits_that_depend_on_the_hosts(controller, hosts):
    with pytest.raises(netsum.AdmissionError, match="NETSUM_HIERARCHY=1"):
        ThreadedJob(controller, 33)
    hosts([str(rank) for rank in range(33)])
    with pytest.raises(netsum.AdmissionError, match="at most 32 hosts, not 33"):
        ThreadedJob(controller, 33)


def test_ranks_that_disagree_are_refused(controller):
    name = uuid.uuid4().hex
    with ThreadPoolExecutor(2) as threads:
        joins = [threads.submit(netsum.join, name, r, 2, controller, hierarchy=r) for r in (0, 1)]
    assert all("on for rank 1, and off for rank 0" in str(join.exception()) for join in joins)
    with pytest.raises(ValueError, match="'maybe'"):
        netsum.join(name, 0, 2, controller, hierarchy="maybe")


def test_a_python_without_memfd_create(controller, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with ThreadedJob(controller, 2, hierarchy=True) as job:
        assert np.all(np.array(job(lambda group: group.all_reduce(np.ones(LONG)))) == 2)
        assert job.groups[1].stats().path == "hierarchy"


def test_the_memory_has_no_name_and_goes_when_the_group_closes(controller):
    def mappings():
        return Path("/proc/self/maps").read_text().count("/memfd:netsum (deleted)")

    gc.collect()
    before = mappings()
    with ThreadedJob(controller, 3, hierarchy=True) as job:
        job(lambda group: group.all_reduce(np.ones(LONG)))
        assert mappings() == before + 3
    assert mappings() <= before
