"""A loss bound on lossy links: what may be left out, what never is, and what is reported."""

import ml_dtypes
import numpy as np
import pytest
from support.ranks import ThreadedJob, fabric

import netsum

WORDS, RANKS, BOUND = 32, 4, 0.2
SIZE = 200 * WORDS
PATTERN = 1 + np.arange(SIZE) // 256 % 2
"""Blocks differ, so a misplaced chunk shows."""


@pytest.fixture(scope="module")
def lossy():
    with fabric(words=WORDS, loss=0.05, seed=1) as address:
        yield address


@pytest.fixture(scope="module")
def job(lossy):
    with ThreadedJob(lossy, RANKS, loss_bound=BOUND) as job:
        yield job


def marked(group, dtype=np.float32):
    """A sum of these, over PATTERN, is the bitmap of the ranks that are in it."""
    return (PATTERN << group.rank).astype(dtype)


def agreed(results):
    assert len({result.tobytes() for result in results}) == 1
    return results[0]


def left_out(job):
    counts = [group.stats().left_out for group in job.groups]
    return np.array([[each.get(rank, 0) for rank in range(RANKS)] for each in counts])


def absences(total):
    """Of each rank, in elements."""
    bitmaps = np.rint(total.astype(np.float64) / PATTERN).astype(int)
    half_precision_error = RANKS**2 * 2**-13 * 16
    assert np.abs(total.astype(np.float64) - bitmaps * PATTERN).max() < half_precision_error
    return np.array([np.sum(~bitmaps >> rank & 1) for rank in range(RANKS)])


@pytest.mark.parametrize(
    ("dtype", "precision", "per_chunk"),
    [
        ("f4", "single", 32),
        ("f8", "single", 16),
        (ml_dtypes.bfloat16, "high", 16),
        ("f4", "half", 64),
    ],
)
def test_the_statistics_say_exactly_who_was_left_out(lossy, dtype, precision, per_chunk):
    with ThreadedJob(lossy, RANKS, loss_bound=BOUND, precision=precision) as job:
        missing = absences(agreed(job(lambda group: group.all_reduce(marked(group, dtype)))))
        assert (left_out(job) * per_chunk == missing).all()
        stats = job.groups[0].stats()
    assert stats.contributions == RANKS * SIZE // per_chunk
    assert 0 < stats.left_out_share == missing.sum() / (RANKS * SIZE) <= BOUND


def test_an_average_divides_by_the_ranks_that_arrived(job):
    before = left_out(job).sum()
    means = agreed(job(lambda group: group.all_reduce(PATTERN.astype(np.float32), "avg")))
    assert (means == PATTERN).all()
    assert left_out(job).sum() > before


def test_a_list_loses_only_from_its_large_floats(job):
    def work(group):
        return group.all_reduce([marked(group), marked(group, np.int32), marked(group)[:60]])

    floats, integers, small = map(agreed, zip(*job(work), strict=True))
    assert 0 < absences(floats).sum() <= BOUND * RANKS * SIZE
    assert (integers == 15 * PATTERN).all() and (small == 15).all()


def test_inf_and_nan_are_never_left_out(job):
    def work(group):
        tensor = marked(group)
        tensor[group.rank :: 8] = [np.inf, -np.inf, np.nan, np.inf][group.rank]
        return group.all_reduce(tensor)

    before, rows = left_out(job).sum(), agreed(job(work)).reshape(-1, 8)
    np.testing.assert_equal(rows[:, :4], np.tile([np.inf, -np.inf, np.nan, np.inf], (len(rows), 1)))
    assert left_out(job).sum() > before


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
