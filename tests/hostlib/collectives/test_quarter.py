"""Quarter precision and feedback, as a Group offers them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.ranks import ThreadedJob

from netsum import MismatchError

LONG = 40_000
ROWS = np.random.default_rng(0).normal(size=(4, LONG)).astype(np.float32)


def error(result, true):
    return np.linalg.norm(result.astype(np.float64) - true) / np.linalg.norm(true)


def summed(job, rows, op="sum", **options):
    return job(lambda group: group.all_reduce(rows[group.rank].copy(), op, **options))[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("op", ["sum", "avg"])
def test_each_float_type_is_summed_to_a_few_percent(four, dtype, op):
    rows = ROWS.astype(dtype)
    true = rows.astype(np.float64).sum(0) / (4 if op == "avg" else 1)
    assert 0.02 < error(summed(four, rows, op, precision="quarter"), true) < 0.04


def test_a_scatter_gives_the_bytes_of_an_all_reduce_with_its_seed(four):
    parts = four(lambda group: group.reduce_scatter(ROWS[group.rank], precision="quarter", seed=-3))
    assert (
        np.concatenate(parts).tobytes()
        == summed(four, ROWS, precision="quarter", seed=-3).tobytes()
    )


def test_each_call_rounds_anew_unless_it_has_the_same_seed(four):
    seeds = None, None, 7000, 7001, np.int64(7000)
    results = [summed(four, ROWS, precision="quarter", seed=seed).tobytes() for seed in seeds]
    assert len(set(results)) == 4 and results[2] == results[4]


@pytest.mark.parametrize(
    ("rows", "op"),
    [
        ((ROWS * 1e6).astype(np.int32), "sum"),
        (ROWS.astype(np.float64), "sum"),
        (ROWS.view(np.complex64), "sum"),
        (ROWS, "max"),
        (ROWS[:, :4096], "avg"),
        (ROWS[:, :1], "sum"),
    ],
)
def test_only_long_sums_of_narrow_floats_are_lossy(four, rows, op):
    assert summed(four, rows, op, precision="quarter").tobytes() == summed(four, rows, op).tobytes()


def test_a_groups_default_touches_only_calls_with_feedback(controller, four):
    def work(group):
        tensors, feedback = ROWS[[group.rank] * 3], np.zeros((2, LONG), np.float32)
        group.all_reduce(tensors[0])
        group.all_reduce(tensors[1], feedback=feedback[0], precision="single")
        group.all_reduce(tensors[2], feedback=feedback[1])
        return tensors, feedback.any(axis=1).tolist()

    with ThreadedJob(controller, 4, precision="quarter") as job:
        (plain, named, lossy), owing = job(work)[0]
    assert plain.tobytes() == named.tobytes() == summed(four, ROWS).tobytes()
    assert 0.02 < error(lossy, plain) < 0.04 and owing == [False, True]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("size", "precision"), [(8, "quarter"), (400, "quarter"), (4096, "quarter"), (LONG, None)]
)
def test_an_exact_sum_takes_in_the_feedback_and_zeroes_it(four, dtype, size, precision):
    def work(group):
        tensor, feedback = np.ones(size, dtype), np.tile(np.arange(size, dtype="f4") % 7, (2, 1))
        part = group.reduce_scatter(tensor, precision=precision, feedback=feedback[0])
        group.all_reduce(tensor, precision=precision, feedback=feedback[1])
        assert (tensor == 4 + 4 * (np.arange(size) % 7)).all() and not feedback.any()
        assert (part == np.split(tensor, 4)[group.rank]).all()
        assert (group.all_reduce(np.ones(size, dtype)) == 4).all()

    four(work)


@pytest.mark.parametrize("size", [8, 300_000])
def test_one_rank_sums_exactly(controller, size):
    tensor, feedback = np.arange(size, dtype=np.float32), np.ones(size, np.float32)
    with ThreadedJob(controller, 1) as job:
        job.groups[0].all_reduce(tensor, precision="quarter", feedback=feedback)
    assert (tensor == np.arange(size) + 1).all() and not feedback.any()


def test_layout_and_byte_order_change_nothing(four):
    def work(group, arrange):
        tensor, feedback = (arrange(ROWS[group.rank].reshape(200, 200) / d) for d in (1, 8))
        group.all_reduce(tensor, precision="quarter", feedback=feedback, seed=1)
        return np.array([tensor, feedback], np.float32).tobytes()

    plain = four(lambda group: work(group, np.array))
    for arrange in (np.asfortranarray, lambda a: a.astype(">f4"), lambda a: a.repeat(2, 1)[:, ::2]):
        assert four(lambda group, arrange=arrange: work(group, arrange)) == plain


def test_calls_in_the_background_take_turns_at_one_feedback_array(four):
    def work(group):
        tensors, feedback = ROWS[[group.rank] * 20], np.zeros(LONG, np.float32)
        options = {"precision": "quarter", "feedback": feedback, "async_op": True}
        [group.all_reduce(tensor, **options) for tensor in tensors][-1].wait()
        return tensors.mean(0)

    assert error(four(work)[0], ROWS.sum(0)) < 0.04 / 20


def test_an_exact_call_that_went_before_is_not_repeated_in_its_place(four):
    summed(four, ROWS)
    errors = four.errors(
        lambda g: g.all_reduce(ROWS[0].copy(), precision="quarter" if g.rank else None)
    )
    assert all(isinstance(e, MismatchError) and "precision=quarter" in str(e) for e in errors)


ONES = np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("tensor", "options", "kind", "message"),
    [
        (ONES, {"precision": "half"}, ValueError, 'is "quarter" or its group\'s "single"'),
        (ONES, {"feedback": np.zeros(8)}, TypeError, "array of float32, not float64"),
        (ONES, {"feedback": [0.0] * 8}, TypeError, "array of float32, not list"),
        (ONES, {"feedback": np.zeros(7, "f4")}, ValueError, "8 elements, not 7"),
        (ONES, {"feedback": np.frombuffer(bytes(32), "f4")}, ValueError, "read-only"),
        (ONES, {"feedback": ONES[::-1]}, ValueError, "overlaps"),
        (ONES, {"feedback": np.zeros(8, "f4"), "op": "max"}, ValueError, "not 'max'"),
        (ONES, {"seed": 1.5}, TypeError, "seed is a whole number"),
        (np.ones(8, "i4"), {"feedback": np.zeros(8, "f4")}, TypeError, "bfloat16, not int32"),
        ([ONES], {"precision": "quarter"}, TypeError, "not a list"),
    ],
)
def test_bad_arguments_are_refused(four, tensor, options, kind, message):
    with pytest.raises(kind, match=message):
        four.groups[0].all_reduce(tensor, **options)
