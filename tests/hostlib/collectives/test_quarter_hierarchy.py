"""Quarter precision with several ranks on a host, where only the leaders quantise."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from support.ranks import ThreadedJob, fabric, placed

import netsum

HOSTS, LEADERS = "abacab", [0, 1, 3]
LONG = 6 * 87_500
"""Two whole pieces, and one so short that it travels exactly."""


@pytest.fixture(scope="module")
def job(controller):
    with placed(HOSTS), ThreadedJob(controller, len(HOSTS)) as job:
        yield job


def normal(seed, length=LONG, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal((6, length), np.float32).astype(dtype)


def summed(job, collective, tensors, feedback, op="sum", precision="quarter", seed=None):
    """The whole result, which in an all_reduce every rank must have to the byte."""

    def work(group):
        kept = None if feedback is None else feedback[group.rank]
        call = getattr(group, collective)
        return call(tensors[group.rank].copy(), op, precision=precision, feedback=kept, seed=seed)

    results = job(work)
    if collective == "reduce_scatter":
        return np.concatenate(results).astype(float)
    assert len({result.tobytes() for result in results}) == 1
    return results[0].astype(float)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter"])
@pytest.mark.parametrize(
    ("dtype", "op", "length", "order"),
    [
        (np.float32, "sum", LONG, "C"),
        (np.float16, "avg", 30_006, "F"),
        (bfloat16, "sum", 9000, "C"),
    ],
)
def test_what_a_host_does_not_send_is_in_its_leaders_feedback(
    job, collective, dtype, op, length, order
):
    tensors, feedback = normal(0, length, dtype), np.array(normal(1, length) / 8, order=order)
    whole = tensors.astype(float).sum(0) + feedback.sum(0)
    result = summed(job, collective, tensors, feedback, op) * (6 if op == "avg" else 1)
    assert [rank for rank, each in enumerate(feedback) if each.any()] == LEADERS
    np.testing.assert_allclose(result, whole - feedback.sum(0), float(finfo(dtype).eps), 1e-4)
    assert np.linalg.norm(result - whole) < 0.045 * np.linalg.norm(whole)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter"])
def test_a_host_sends_a_byte_for_each_element(job, collective):
    before = job.groups[0].stats().bytes_sent
    summed(job, collective, normal(2), np.zeros((6, LONG), np.float32))
    assert 1 < (job.groups[0].stats().bytes_sent - before) / LONG < 1.4


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter"])
@pytest.mark.parametrize(("length", "precision"), [(6, "quarter"), (600, "quarter"), (9000, None)])
def test_an_exact_sum_takes_in_the_feedback(job, collective, length, precision):
    tensors, feedback = (np.round(10 * normal(seed, length)) for seed in (3, 4))
    feedback[::2] = 0
    whole = tensors.sum(0) + feedback.sum(0)
    assert np.array_equal(summed(job, collective, tensors, feedback, precision=precision), whole)
    assert not feedback.any()


def test_an_exact_sum_adds_the_feedback_a_piece_at_a_time(job):
    size = 6 << 20
    tensors, feedback = np.ones((6, size), np.float16), np.ones(size, np.float32)
    tracemalloc.start()
    job(lambda g: g.all_reduce(tensors[g.rank], feedback=None if g.rank else feedback))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < feedback.nbytes and not feedback.any()
    assert (tensors.view(np.uint16) == np.float16(7).view(np.uint16)).all()


def test_inf_and_nan_arrive_and_a_hosts_sum_may_pass_float16s_range(job):
    tensors, feedback = normal(5, 30_000, np.float16), np.zeros((6, 30_000), np.float32)
    tensors[2, 5], tensors[5, 700], tensors[4, 9000] = np.inf, -np.inf, np.nan
    tensors[:, 20_000] = 50_000
    result = summed(job, "all_reduce", tensors, feedback, "avg")
    special = np.flatnonzero(~np.isfinite(result))
    assert special.tolist() == [5, 700, 9000] and np.isfinite(feedback).all()
    np.testing.assert_array_equal(result[special], [np.inf, -np.inf, np.nan])
    assert result[20_000] + feedback[:, 20_000].mean() == pytest.approx(50_000, 0.001)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter"])
def test_a_seed_fixes_the_rounding(job, collective):
    tensors = normal(7, 9000)
    first, other, again = (summed(job, collective, tensors, None, seed=s) for s in (1, 2, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_loss_changes_no_byte(controller):
    def outcome(address):
        feedback = np.zeros((6, LONG), np.float32)
        with placed(HOSTS), ThreadedJob(address, 6) as job:
            results = [summed(job, "all_reduce", normal(6), each) for each in (feedback, None)]
        return np.array([*results, *feedback])

    with fabric(loss=0.01) as lossy:
        assert np.array_equal(outcome(lossy), outcome(controller))


@pytest.mark.parametrize("odd", [[2], [3], [1, 5]], ids=["follower", "lone", "host"])
@pytest.mark.parametrize("length", [9000, LONG])
def test_a_mismatch_changes_neither_tensor_nor_feedback(job, odd, length):
    def work(group):
        other, (tensor, feedback) = group.rank in odd, np.ones((2, length), np.float32)
        for collective in (group.all_reduce, group.reduce_scatter):
            with pytest.raises(netsum.MismatchError, match="precision=quarter"):
                collective(tensor, precision=None if other else "quarter", feedback=feedback)
        with pytest.raises(netsum.MismatchError, match=f"{length - 1} elements"):
            group.all_reduce(tensor[other:], precision="quarter", feedback=feedback[other:])
        assert np.all(tensor == 1) and np.all(feedback == 1)
        assert group.all_reduce(group.rank) == 15

    job(work)
