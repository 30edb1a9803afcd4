"""Which calls a loss bound applies to. engines/test_bounded_loss.py has what is then left out."""

import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum

RANKS, BOUND, SIZE = 4, 0.2, 6400
PATTERN = 1 + np.arange(SIZE) // 256 % 2
"""Blocks differ, so a misplaced chunk shows."""


@pytest.fixture(scope="module")
def job(controller):
    with ThreadedJob(controller, RANKS, loss_bound=BOUND) as job:
        yield job


def marked(group, dtype=np.float32):
    """A sum of these, over PATTERN, is the bitmap of the ranks that are in it."""
    return (PATTERN << group.rank).astype(dtype)


def agreed(results):
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def test_a_list_is_bounded_only_in_its_large_floats(job):
    def due(tensors):
        before = job.groups[0].stats().contributions
        sums = job(lambda group: group.all_reduce(tensors(group)))
        return job.groups[0].stats().contributions - before, [*map(agreed, zip(*sums, strict=True))]

    alone, _ = due(lambda g: [marked(g)])
    mixed, (_, integers, small) = due(lambda g: [marked(g), marked(g, np.int32), marked(g)[:60]])
    assert 0 < alone == mixed
    assert (integers == 15 * PATTERN).all() and (small == 15).all()


@pytest.mark.parametrize(
    ("call", "times"),
    [
        (lambda g: g.all_reduce(marked(g, np.int64)), 15),
        (lambda g: g.all_reduce(marked(g), "max"), 8),
        (lambda g: g.broadcast(marked(g), 2), 4),
        (lambda g: g.all_gather(marked(g)).sum(axis=0), 15),
        (lambda g: g.all_reduce(marked(g), complete=True), 15),
        (lambda g: g.all_reduce([marked(g)], complete=g.rank == 2)[0], 15),
        (lambda g: g.broadcast(g.reduce(marked(g), complete=True)), 15),
        (lambda g: g.all_gather(g.reduce_scatter(marked(g), complete=True)).ravel(), 15),
    ],
    ids=["integers", "max", "broadcast", "gather", "demanded", "by one rank", "reduce", "scatter"],
)
def test_what_is_always_complete(job, call, times):
    before = job.groups[0].stats().contributions
    assert (agreed(job(call)) == times * PATTERN).all()
    assert job.groups[0].stats().contributions == before


def test_a_small_sum_repeats_whoever_demanded_it_complete(job):
    for demander in (0, 1, None):
        sums = job(lambda g, by=demander: g.all_reduce(marked(g)[:3], complete=g.rank == by))
        assert (agreed(sums) == 15).all()


def test_ranks_that_disagree_on_the_bound_change_nothing(controller, monkeypatch):
    monkeypatch.setenv("NETSUM_LOSS_BOUND", "0.1")
    with ThreadedJob(controller, 2, each=[{}, {"loss_bound": 0}]) as job:
        tensor = np.ones(1000, np.float32)
        for error in job.errors(lambda group: group.all_reduce(tensor)):
            assert isinstance(error, netsum.MismatchError)
            assert (
                "rank 0 called all_reduce(1000 elements of float32, op=sum, loss_bound=0.1)"
                in str(error)
            )
        assert (tensor == 1).all()
        assert job(lambda group: group.all_reduce(1)) == [2, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"loss_bound": bad}, "a share from") for bad in (-0.1, 1, 1e-9, np.nan, np.inf, "lot")),
        ({"loss_bound": 0.1, "engine": "scapy"}, "needs the native engine"),
        ({"loss_bound": 0.1, "hierarchy": True}, "cannot be used with hierarchy"),
    ],
)
def test_a_bound_that_cannot_be_kept_is_refused(controller, options, message):
    with pytest.raises(ValueError, match=message):
        netsum.join("refused", 0, 2, controller, **options)
