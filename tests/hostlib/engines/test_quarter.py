"""Quarter precision through the compiled P4, whatever happens on the way."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from support.simulated import disturbances, scapy_lib
from support.simulated.cluster import Cluster
from support.simulated.collectives import Collectives
from support.simulated.network import MS, Faults
from support.simulated.quarter import Quarter, gradients
from support.simulated.scenario import HARSH, Scenario, Trial
from support.simulated.switch import shipped_build

from netsum.errors import MismatchError
from netsum.native import ffi, lib

CLEAN = Scenario(jobs=(4,), words=360, chunks=80, skew=0)
"""Its tensors have three segments, and end within a block."""
QUARTER = {"precision": "quarter"}


def bytes_of(trial):
    first = trial.workloads[0]
    return trial.ranks[0].result, first.parts.tobytes(), first.feedback.tobytes()


def outcome(scenario, **options):
    trial = Trial(replace(scenario, workload=partial(Quarter, **options))).verify()
    return bytes_of(trial), trial


@cache
def expected(chunks=CLEAN.chunks):
    return outcome(replace(CLEAN, chunks=chunks), serial=True)[0]


def lose_two_spares(cluster):
    for spare in list(cluster.spares)[:2]:
        cluster.sever(spare)


def run(ranks, program, words=2048, **options):
    cluster = Cluster(shipped_build(words), ranks, seed=0, **options)
    job = cluster.launch("job", cluster.hosts, lambda rank: program(Collectives(rank), rank.rank))
    assert cluster.finish(job)
    assert not any(rank.counters.corrupt or rank.health.state > 1 for rank in job)
    return job


@pytest.mark.parametrize(
    ("changes", "evidence"),
    [
        ({"skew": MS}, "switch_chunks"),
        ({"faults": HARSH, "slots": 8}, "retransmits"),
        ({"faults": Faults(corruption=0.05)}, "corrupt"),
        ({"jobs": (4, 2), "slots": 8, "disturbances": disturbances.ALL}, "partials"),
        ({"slots": 0}, "reducer_chunks"),
        ({"spares": 3, "disturbances": (disturbances.reshare, lose_two_spares)}, "probes"),
        ({"leaves": (0, 1, 1), "spines": 2, "faults": Faults(loss=0.03)}, "retransmits"),
    ],
    ids=["in flight", "loss", "flipped bits", "preemption", "no slots", "pool", "racks"],
)
def test_nothing_on_the_way_changes_a_byte_or_the_feedback(changes, evidence):
    found, trial = outcome(replace(CLEAN, **changes))
    assert found == expected() and trial.total(evidence)


def test_a_loss_bound_leaves_nothing_out():
    assert outcome(replace(CLEAN, faults=Faults(loss=0.05)), loss_bound=0.2)[0] == expected()


def test_the_scapy_engine_and_tofinos_packets_give_the_same_bytes():
    short = replace(CLEAN, chunks=4)
    trial = Trial(replace(short, workload=Quarter), lib=scapy_lib)
    assert trial.cluster.finish(trial.ranks) and bytes_of(trial) == expected(4)
    assert outcome(replace(short, words=32, chunks=45, faults=HARSH))[0] == expected(4)


@pytest.mark.parametrize("ranks", [42, 43])
def test_wide_groups(ranks):
    outcome(Scenario(jobs=(ranks,), words=2048, chunks=0, leaves=(0, 1), spines=1))


def fullest_lanes(ranks, size):
    """Values that seed 0 rotates into lanes that are all at the limit, of either sign."""
    limit, signs = 127 // ranks, np.random.default_rng(0).choice([-1, 1], (size // 4, 4))
    signs[:8], signs[8:16] = 1, -1
    words = (signs * limit * ranks @ 256 ** np.arange(4)).astype(np.int32)
    codes, values = np.full(size // 256, 160 << 6, np.uint16), np.empty(size, np.float32)
    codec = ffi.new("ns_quarter *", (lib.NS_FLOAT32, ranks, 0, 1, 0, 0, size))
    buffers = ffi.from_buffer("uint16_t[]", codes), ffi.from_buffer("uint32_t[]", words)
    lib.ns_quarter_decode(codec, *buffers, 0, size, ffi.from_buffer(values))
    return values * np.float32(0.9999)


@pytest.mark.parametrize("ranks", [2, 7, 21])
def test_lanes_that_every_rank_fills_do_not_overflow(ranks):
    values = fullest_lanes(ranks, 8192)

    def program(group, _):
        yield from group.all_reduce(tensor := values.copy(), "avg", seed=0, **QUARTER)
        return tensor

    error = run(ranks, program)[0].result - values
    assert np.linalg.norm(error) < 0.005 * np.linalg.norm(values)


@pytest.mark.parametrize("size", [3 * 1500, 3 * 40_001, 3 * 44_800])
def test_owners_get_the_bytes_and_the_feedback_of_an_all_reduce(size):
    rows = gradients(np.random.default_rng(0), 3, size)

    def program(group, me):
        (whole, rooted, tensor), feedback = rows[[me] * 3], np.zeros((3, size), np.float32)
        part, options = np.split(tensor, 3)[me], {"seed": 5, **QUARTER}
        yield from group.all_reduce(whole, feedback=feedback[0], **options)
        yield from group.reduce(rooted, 1, feedback=feedback[1], **options)
        yield from group.reduce_scatter(tensor, part, feedback=feedback[2], **options)
        assert part.tobytes() == np.split(whole, 3)[me].tobytes()
        assert rooted.tobytes() == (whole if me == 1 else rows[me]).tobytes()
        return (feedback == feedback[0]).all()

    assert all(rank.result for rank in run(3, program, words=360))


@pytest.mark.parametrize(
    ("call", "zeros", "sent", "received"),
    [("all_reduce", 0, 1, 1), ("all_reduce", 3, 1 / 4, 1 / 4), ("reduce_scatter", 0, 1, 1 / 4)],
)
def test_a_value_takes_one_byte_and_a_block_of_zeros_none(call, zeros, sent, received):
    def program(group, _):
        tensor = np.ones((400, 4, 256), np.float32)
        tensor[:, :zeros] = 0
        out = [tensor[:100].copy()] if call == "reduce_scatter" else []
        yield from getattr(group, call)(tensor, *out, **QUARTER)
        return not tensor[:, :zeros].any()

    rank = run(4, program, words=360)[0]
    shares = np.array([rank.counters.bytes_sent, rank.counters.bytes_received]) / (1600 * 256)
    assert rank.result and shares == pytest.approx([sent + 0.03, received + 0.03], abs=0.03)


def test_memory_does_not_grow_with_the_tensor():
    def program(group, _):
        tensor, feedback = np.ones(6 << 20, np.float32), np.zeros(6 << 20, np.float32)
        yield from group.all_reduce(tensor, feedback=feedback, **QUARTER)
        return group.queue.status.most_memory, group.queue.status.memory

    most, left = run(2, program)[0].result
    assert 0 < most < 3 << 20 and not left


@pytest.mark.parametrize("odd", [{}, {"seed": 1, **QUARTER}], ids=["precision", "seed"])
def test_a_mismatch_changes_nothing_and_the_ranks_still_rotate_alike(odd):
    rows = gradients(np.random.default_rng(0), 2, 40_000)

    def program(group, me, mismatch):
        tensor, feedback, later = rows[[me] * 3]
        if mismatch:
            refused = group.start("all_reduce", tensor, feedback=feedback, **odd if me else QUARTER)
        accepted = group.start("all_reduce", later, **QUARTER)
        if mismatch:
            with pytest.raises(MismatchError, match="seed=1" if odd else "precision=quarter"):
                yield from refused.wait()
        yield from accepted.wait()
        return tensor.tobytes(), feedback.tobytes(), later.tobytes()

    after, without = (run(2, partial(program, mismatch=each)) for each in (True, False))
    assert [rank.result for rank in after] == [rank.result for rank in without]


@pytest.mark.parametrize("at", [0, 40_000], ids=["in the opening", "later"])
def test_inf_and_nan_arrive_and_spare_their_neighbours_and_the_feedback(at):
    rows = np.random.default_rng(0).normal(size=(3, 45_000)).astype(np.float32)
    given = np.zeros_like(rows)
    rows[0, at : at + 512] *= 1e-6
    rows[:, at + 1024 : at + 1536] = 0
    rows[0, [at, at + 1, at + 2, at + 1280]] = np.inf, -np.inf, np.inf, np.nan
    rows[1, at + 2], rows[2, -1], given[1, at + 700] = -np.inf, np.nan, -np.inf

    def program(group, me):
        tensor, feedback = rows[me].copy(), given[me].copy()
        yield from group.all_reduce(tensor, feedback=feedback, **QUARTER)
        return tensor, feedback

    results, feedback = np.array([rank.result for rank in run(3, program)]).swapaxes(0, 1)
    with np.errstate(invalid="ignore"):
        true = (rows + given).sum(0)
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], true, atol=0.4)
    assert np.abs(feedback).max() < 0.4
