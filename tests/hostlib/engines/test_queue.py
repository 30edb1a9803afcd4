"""Every promise holds with many calls in flight."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from support.simulated.cluster import Cluster
from support.simulated.collectives import Collectives
from support.simulated.network import MS, SECOND
from support.simulated.pipelined import Pipelined, awkward_floats
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build

from netsum.native import lib
from netsum_protocol.wire import State


def outputs(scenario, **options):
    trial = Trial(replace(scenario, workload=partial(Pipelined, **options))).verify()
    return [[array.tobytes() for array in rank] for rank in trial.workloads[0].outputs]


def run(ranks, program):
    cluster = Cluster(shipped_build(360), ranks, seed=0)
    job = cluster.launch("job", cluster.hosts, program)
    assert cluster.finish(job)
    return job


def round_trips(program):
    """The time that a program takes on four ranks, as a multiple of a barrier's."""
    barrier = run(4, lambda rank: Collectives(rank).barrier())
    return run(4, program)[0].finished_at / barrier[0].finished_at


@pytest.mark.parametrize(
    ("seed", "ranks", "options"),
    [(0, 2, {}), (1, 3, {"precision": "half"}), (2, 8, {}), (3, 4, {"precision": "high"})],
)
def test_timing_batching_and_faults_change_no_byte(seed, ranks, options):
    clean = Scenario(seed=seed, jobs=(ranks,), chunks=1200, words=360, skew=0)
    expected = outputs(clean, serial=True, gathered_bytes=0, **options)
    assert outputs(clean, **options) == expected
    assert outputs(replace(clean, skew=MS, faults=HARSH, slots=8), **options) == expected
    assert outputs(replace(clean, skew=MS // 20, leaves=(0, 1), spines=1), **options) == expected


def test_calls_of_several_segments_overlap_and_change_no_byte():
    scenario = Scenario(seed=4, jobs=(2,), words=2048)
    large = {"large": 300_000, "count": 0}
    assert outputs(scenario, **large) == outputs(scenario, serial=True, **large)


def test_a_long_call_finds_its_codes_in_the_switch_and_gives_the_bytes_of_short_ones():
    rows = awkward_floats(np.random.default_rng(5), 24, 430_080)
    rows *= 4.0 ** np.random.default_rng(6).integers(-3, 4, (24, 1680)).repeat(256, axis=1)

    def summed(parts):
        def program(rank):
            group, tensor = Collectives(rank), rows[rank.rank].copy()
            for part in np.split(tensor, parts):
                yield from group.all_reduce(part)
            return tensor.tobytes()

        cluster = Cluster(shipped_build(2048), len(rows), seed=0)
        job = cluster.launch("job", cluster.hosts, program)
        assert cluster.finish(job)
        return job[0].result, job[0].counters.bytes_sent

    (whole, sent), (pieces, sent_in_pieces) = summed(1), summed(2)
    assert whole == pieces and sent < sent_in_pieces - 30_000


def test_more_calls_than_an_opening_holds():
    outputs(Scenario(jobs=(2,), words=360, skew=0), count=600)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2"])
@pytest.mark.parametrize("op", ["sum", "min"])
def test_owners_get_the_bytes_of_an_all_reduce(dtype, op):
    with np.errstate(over="ignore"):
        rows = awkward_floats(np.random.default_rng(0), 3, 3 * 22_011).astype(dtype)

    def program(rank):
        group, (whole, rooted, tensor) = Collectives(rank), rows[[rank.rank] * 3]
        part = np.empty(whole.size // 3, dtype)
        yield from group.all_reduce(whole, op)
        yield from group.reduce(rooted, 1, op)
        yield from group.reduce_scatter(tensor, part, op)
        assert part.tobytes() == np.split(whole, 3)[rank.rank].tobytes()
        assert rooted.tobytes() == (whole if rank.rank == 1 else tensor).tobytes()
        assert tensor.tobytes() == rows[rank.rank].tobytes()
        return True

    assert all(rank.result for rank in run(3, program))


@pytest.mark.parametrize(
    ("call", "sent", "received"),
    [
        (lambda group, whole: group.reduce_scatter(whole, whole[0].copy()), 1, 1 / 4),
        (lambda group, whole: group.reduce_scatter(whole, whole[0].copy(), "max"), 1, 1 / 4),
        (lambda group, whole: group.all_gather(whole[0].copy(), list(whole)), 1 / 4, 3 / 4),
        (lambda group, whole: group.broadcast(whole), 1, 0),
    ],
)
def test_a_collective_moves_only_the_bytes_that_it_needs(call, sent, received):
    tensors = np.random.default_rng(0).normal(size=(4, 4, 25_000)).astype(np.float32)
    root = run(4, lambda rank: call(Collectives(rank), tensors[rank.rank]))[0].counters
    shares = np.array([root.bytes_sent, root.bytes_received]) / tensors[0].nbytes
    assert shares == pytest.approx([sent, received], abs=0.07)


@pytest.mark.parametrize(("dtype", "size"), [("f8", 32), ("f4", 1024), ("i8", 512)])
def test_a_small_tensor_takes_one_round_trip(dtype, size):
    assert round_trips(lambda rank: Collectives(rank).all_reduce(np.ones(size, dtype))) < 1.5


def test_calls_in_the_background_share_their_round_trips():
    def program(rank):
        group = Collectives(rank)
        calls = [group.start("all_reduce", tensor) for tensor in np.ones((64, 100), "f4")]
        yield from calls[-1].wait()

    assert round_trips(program) < 8


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_memory_does_not_grow_with_the_tensors(dtype):
    def program(rank):
        group, tensors = Collectives(rank), np.ones((40, 2, 100_000), dtype)
        yield from group.all_reduce_list(list(tensors[:, 0]))
        return group.queue.status.most_memory, group.queue.status.memory, tensors[:, 0].min()

    most, left, total = run(2, program)[0].result
    assert 0 < most < 8 << 20
    assert (left, total) == (0, 2)


def states(workload, rank):
    return [call.state for call in workload.calls[rank]]


@pytest.mark.parametrize("seed", range(4))
def test_a_rank_that_leaves_early_fails_only_the_calls_that_it_did_not_make(seed):
    trial = Trial(Scenario(seed=seed, jobs=(3,), words=360, faults=HARSH, workload=Pipelined))
    workload, made = trial.workloads[0], 9 + seed
    workload.counts[1] = made
    assert trial.cluster.finish(trial.ranks)
    for rank in trial.ranks[::2]:
        assert states(workload, rank.rank)[:made] == list(trial.ranks[1].result)
        assert set(states(workload, rank.rank)[made:]) == {lib.NS_FAILED}
        assert (rank.health.state, rank.health.blame) == (State.PEER_LOST, 0b010)


@pytest.mark.parametrize("ending", ["kill", "interrupt"])
@pytest.mark.parametrize("packets", [20, 70, 150])
def test_a_lost_rank_is_named_and_the_calls_that_ended_are_right(ending, packets):
    scenario = Scenario(jobs=(3,), chunks=1200, words=360, workload=Pipelined)
    whole, trial = Trial(scenario).verify().workloads[0], Trial(scenario)
    trial.cluster.triggers[packets] = getattr(trial.ranks[1], ending)
    assert trial.cluster.finish(trial.ranks, 30 * SECOND)
    workload = trial.workloads[0]
    for rank in trial.ranks[::2]:
        found, me = states(workload, rank.rank), rank.rank
        ended = found.index(lib.NS_FAILED)
        assert found == states(whole, me)[:ended] + [lib.NS_FAILED] * (len(found) - ended)
        assert rank.health.blame == 0b010
        for index in range(ended):
            if "again" not in workload.kinds[index : index + 2]:
                assert workload.outputs[me][index].tobytes() == whole.outputs[me][index].tobytes()
