"""Hierarchy, with ranks as threads. test_hosts.py has real hosts and kills."""

import time
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hostlib.collectives.test_accuracy import KINDS, assert_accurate, make
from hostlib.collectives.test_numbers import assert_within, floats, reduced
from ml_dtypes import bfloat16, finfo
from support.ranks import ThreadedJob, fabric, placed

import netsum
from netsum_cli.fabric.lender import Lender, Loan
from netsum_protocol.channel import Credentials

LONG = 600_001


@pytest.fixture(scope="module")
def uneven(controller):
    with placed("abacab"):
        job = ThreadedJob(controller, 6)
    with job:
        yield job


def exact_collectives(group):
    """Every sum here is of whole numbers, so any path must give the same bytes."""
    random, n = np.random.default_rng(group.rank), group.world_size
    x = random.integers(-200, 200, LONG).astype(np.float64)
    x[1000:3000], x[40_000 + group.rank], x[50_000] = 0, np.inf, np.nan
    x[60_000] = np.inf if group.rank % 2 else -np.inf
    strided = x[:300_000].astype(">f4").reshape(600, -1).T
    shard = x[: n * 70_001].astype(np.float32)
    mixed = [
        x[:size].astype(kind) for size in (0, 3, 70, 5000) for kind in ("f2", "f4", "f8", "i2")
    ]
    results = [
        group.all_reduce(x.astype(np.float32), "avg"),
        group.all_reduce(x[:70_001].copy(), async_op=True).wait(),
        group.all_reduce(x[:70_001].astype(np.float16)),
        group.all_reduce(x[:9000].astype(np.complex64) * (1 + 2j)),
        group.all_reduce(strided),
        group.all_reduce(x[:140_001].copy(), "max"),
        group.all_reduce(random.integers(-(2**62), 2**62, 30_001)),
        group.all_reduce(random.integers(-128, 128, 3001, np.int8), "avg"),
        group.all_reduce(random.random(3001) < 0.1),
        group.all_reduce(x[:5].copy()),
        group.all_reduce(x[:0].copy()),
        *group.all_reduce(mixed),
        group.reduce(x[:200_001].astype(np.float32), root=n - 1),
        *(group.broadcast(x[:150_001].copy(), root) for root in (0, n - 1)),
        group.broadcast(np.arange(5).astype("M8[s]") + group.rank, 2),
        *(group.all_gather(x[:size]) for size in (0, 3, 50_001)),
        group.reduce_scatter(x[: n * 2]),
        group.reduce_scatter(shard, out=np.split(shard, n)[group.rank]),
    ]
    group.barrier()
    return [result.tobytes() for result in results]


def test_unequal_hosts_get_the_flat_paths_results_over_lossy_links(controller):
    with placed("abacab"):
        with ThreadedJob(controller, 6, hierarchy=False) as job:
            expected = job(exact_collectives)
            assert set(job(lambda group: group.stats().path)) == {"flat"}
        with fabric(loss=0.005) as lossy, ThreadedJob(lossy, 6) as job:
            results = job(exact_collectives)
            stats = job(lambda group: group.stats())
    for got, wanted in zip(results, expected, strict=True):
        assert [index for index, result in enumerate(got) if result != wanted[index]] == []
    assert {each.path for each in stats} == {"hierarchy"}
    assert [rank for rank, each in enumerate(stats) if each.chunks] == [0, 1, 3]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_the_bounds_hold_for_the_whole_sum(uneven, dtype):
    for length in (20, 1000, 9001):
        for kind, op, divisor in zip(KINDS, ["sum", "avg"] * 3, [1, 6] * 3, strict=True):
            tensors = make(kind, 6, length, dtype)
            result = reduced(uneven, tensors, op)
            assert_accurate(result, tensors, divisor)
            assert_within(result, tensors, 30, divisor)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("length", [4, 9000])
def test_a_hosts_sum_may_be_out_of_the_types_range(uneven, dtype, length):
    most = finfo(dtype).max
    tensors = np.full((6, length), most, dtype)
    tensors[:, 1] = finfo(dtype).smallest_subnormal
    np.testing.assert_allclose(*np.float64([reduced(uneven, tensors, "avg"), tensors[0]]), 2**-50)
    tensors[1::2] *= -1
    assert np.all(np.abs(reduced(uneven, tensors)) <= most * 2**-53 * 6 * 6 * (dtype == np.float64))


@pytest.mark.parametrize("names", ["aabb", "aaaabcde"])
@pytest.mark.parametrize(("precision", "bits"), [("half", 13), ("single", 30), ("high", 40)])
def test_each_precision_keeps_its_bound_and_its_size(controller, names, precision, bits):
    """One full host among near-empty ones takes the next precision."""
    tensors = np.abs(floats(len(names), 100_000, np.float32))
    tensors[names.count("a") :] *= -names.count("a") / (len(names) - names.count("a"))
    with placed(names), ThreadedJob(controller, len(names), precision=precision) as job:
        assert_within(reduced(job, tensors), tensors, bits)
        before = job.groups[0].stats().bytes_sent
        reduced(job, np.random.default_rng(0).uniform(1, 2, tensors.shape).astype(np.float32))
        sent = (job.groups[0].stats().bytes_sent - before) / tensors.shape[1]
    each = min(8, {"half": 2, "single": 4, "high": 8}[precision] * (1 + (len(names) > 4)))
    assert each < sent < 1.5 * each


def test_a_list_and_a_scatter_get_the_bytes_of_single_calls(uneven):
    def work(group):
        random = np.random.default_rng(group.rank)
        sizes = (1, 64, 65, 270, 4096, 4097, 140_004)
        tensors = [random.standard_cauchy(size).astype(t) for size in sizes for t in ("f4", "f8")]
        part = group.reduce_scatter(tensors[-2])
        alone = [group.all_reduce(tensor.copy()) for tensor in tensors]
        assert part.tobytes() == np.split(alone[-2], 6)[group.rank].tobytes()
        assert list(map(bytes, group.all_reduce(tensors))) == list(map(bytes, alone))

    uneven(work)


@pytest.mark.parametrize("odd", [[2], [3], [1, 5]], ids=["follower", "lone", "host"])
def test_a_mismatch_names_the_ranks_and_changes_nothing(uneven, odd):
    def work(group):
        other, tensor = group.rank in odd, np.full(LONG, group.rank, np.float32)
        calls = [
            lambda: group.all_reduce(tensor[other:]),
            lambda: group.all_reduce(tensor[: 5 if other else LONG]),
            lambda: group.broadcast(tensor[:9], 4 - other),
            lambda: group.barrier() if other else group.reduce(tensor[:9], 0),
            lambda: group.all_reduce([tensor[:5], tensor[10 : 20 + other]]),
        ]
        messages = []
        for call in calls:
            with pytest.raises(netsum.MismatchError) as caught:
                call()
            messages.append(str(caught.value))
        assert np.all(tensor == group.rank)
        assert group.all_reduce(group.rank) == 15
        return messages

    named = f"rank {odd[0]}" if len(odd) == 1 else "ranks 1, 5"
    for rank, (*calls, lists) in enumerate(uneven(work)):
        assert all(f"rank {rank}: " in text and f"{named} called" in text for text in calls)
        assert f"11 elements of float32 on {named}" in lists


def test_calls_in_the_background_keep_their_order(uneven):
    def work(group):
        tensor = np.ones(1000)
        first = group.all_reduce(tensor, async_op=True)
        group.enqueue(lambda: np.add(tensor, group.rank, out=tensor))
        return group.all_reduce(tensor).mean(), first.done()

    assert uneven(work) == [(51, True)] * 6


def test_memory_does_not_grow_with_the_tensor(controller):
    tensors = np.ones((3, 8 << 20), np.float32)
    with placed("aab"), ThreadedJob(controller, 3) as job:
        tracemalloc.start()
        job(lambda group: group.all_reduce(tensors[group.rank]))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert np.all(tensors == 3)
    assert peak < 2 * (6 << 20)


@pytest.mark.parametrize(
    ("collective", "shares"),
    [("all_reduce", 1), ("reduce", 1), ("reduce_scatter", 1), ("broadcast", 1), ("all_gather", 3)],
)
def test_a_host_sends_each_byte_once(uneven, collective, shares):
    def work(group):
        tensor = np.random.default_rng(group.rank).uniform(1, 2, 300_000).astype(np.float32)
        before = group.stats().bytes_sent
        getattr(group, collective)(tensor)
        return (group.stats().bytes_sent - before) / tensor.nbytes

    assert shares < uneven(work)[0] < 1.3 * shares


def test_forty_ranks(controller):
    tensors = floats(40, 10_000, np.float32)
    with placed("a" * 35 + "bbbbc"), ThreadedJob(controller, 40) as job:
        assert_within(reduced(job, tensors), tensors, 30)
        assert np.array_equal(job(lambda group: group.all_gather(group.rank)), [range(40)] * 40)
        with netsum.Client(controller) as client:
            (seen,) = (each for each in client.status().jobs if each.name == job.name)
        assert (seen.world_size, seen.groups) == (40, 1)
        errors = job.errors(lambda g: g.close() if g.rank in (30, 33) else g.barrier())
    assert {error.ranks for error in errors if error} <= {(30,), (33,), (30, 33)}
    assert sum(isinstance(error, netsum.PeerLostError) for error in errors) == 38


@pytest.mark.parametrize(("setting", "path"), [("", "flat"), ("1", "hierarchy")])
def test_a_job_on_one_host_uses_the_switch_it_names_unless_told(
    controller, monkeypatch, setting, path
):
    monkeypatch.setenv("NETSUM_HIERARCHY", setting)
    with ThreadedJob(controller, 3) as job:
        sums = job(lambda group: group.all_reduce(np.arange(1000) + group.rank))
        assert np.array_equal(sums, [3 * np.arange(1000) + 3] * 3)
        assert set(job(lambda group: group.stats().path)) == {path}
        assert all(job(lambda group: group.stats().chunks)) == (path == "flat")


@pytest.mark.parametrize(("gone", "engine"), [(1, "native"), (3, "native"), (3, "scapy")])
def test_a_rank_that_has_left_is_named(controller, gone, engine):
    with placed("abab"), ThreadedJob(controller, 4, engine=engine) as job:
        errors = job.errors(lambda g: g.close() if g.rank == gone else g.all_reduce(np.ones(9000)))
        assert [str(group.failure) for group in job.groups] == list(map(str, errors))
    del errors[gone]
    assert {(type(error), error.ranks) for error in errors} == {(netsum.PeerLostError, (gone,))}


def test_a_failure_reaches_other_hosts_while_its_leader_makes_no_call(controller):
    def work(group):
        if group.rank == 3:
            group.abort(KeyError())
        elif group.rank != 1:
            group.barrier()

    with placed("abab"), ThreadedJob(controller, 4) as job:
        errors = job.errors(work)
    assert {(type(error), error.ranks) for error in errors[::2]} == {(netsum.PeerLostError, (3,))}
    with netsum.Client(controller) as client:
        assert "rank 3" in client.job(job.name).job.failure


def test_a_failure_reaches_a_host_whose_leader_makes_no_call(controller):
    with placed("abab"), ThreadedJob(controller, 4) as job:
        job.groups[3].abort(KeyError())
        with pytest.raises(netsum.PeerLostError) as caught:
            job.groups[2].barrier()
    assert caught.value.ranks == (3,)


def test_the_controller_names_a_straggler_by_its_rank_in_the_job(controller):
    with placed("abab"), ThreadedJob(controller, 4) as job:
        job(lambda g: [(time.sleep(0.05 * (g.rank == 3)), g.barrier()) for _ in range(7)])
    with netsum.Client(controller) as client:
        assert client.job(job.name).job.straggler == 3


@pytest.mark.parametrize(("impatient", "named"), [(1, (3,)), (2, (1, 3))])
def test_a_straggler_is_named_at_the_deadline(controller, impatient, named):
    """Its own host knows who it is. Another knows only its host."""
    with placed("abab"), ThreadedJob(controller, 4) as job:
        job.groups[impatient].timeout = 0.6
        errors = job.errors(lambda group: group.rank == 3 or group.barrier())
    assert {(type(error), error.ranks) for error in errors[:3]} == {(netsum.DeadlineError, named)}


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        (1025, {}, "at most 1024 ranks"),
        (33, {"precision": "half"}, 'at most 32 ranks with precision="half"'),
    ],
)
def test_limits_are_refused_at_once(controller, size, options, message):
    with pytest.raises(netsum.AdmissionError, match=message):
        netsum.join("large", 0, size, controller, **options)


def test_more_hosts_than_a_switch_takes_are_summed_by_a_spare_and_their_own_switch():
    tensors = floats(35, 10_000, np.float32)
    with (
        fabric() as controller,
        Lender(Loan(controller, Credentials(), spine=True)),
        placed([*range(34), 33]),
        ThreadedJob(controller, 35) as job,
    ):
        assert_within(reduced(job, tensors), tensors, 30)
        assert np.array_equal(job(lambda group: group.all_gather(group.rank)), [range(35)] * 35)
        errors = job.errors(lambda g: g.close() if g.rank == 34 else g.barrier())
    assert [error and error.ranks for error in errors] == [(34,)] * 34 + [None]


def test_ranks_that_disagree_are_refused(controller):
    name = uuid.uuid4().hex
    with ThreadPoolExecutor(2) as threads:
        joins = [threads.submit(netsum.join, name, r, 2, controller, hierarchy=r) for r in (0, 1)]
    assert all("on for rank 1, and off for rank 0" in str(join.exception()) for join in joins)
    with pytest.raises(ValueError, match="'maybe'"):
        netsum.join(name, 0, 2, controller, hierarchy="maybe")
