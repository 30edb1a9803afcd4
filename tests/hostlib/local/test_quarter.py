"""Quarter precision in shared memory, where it is exact."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import netsum

LENGTH = 30_003


def whole_numbers(seed):
    return np.random.default_rng(seed).integers(-9, 10, LENGTH).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("holders", [(), (1,), (0, 1, 2)])
def test_a_sum_is_exact_and_takes_in_the_feedback(three, dtype, holders):
    total = sum(map(whole_numbers, (0, 1, 2, *(10 + rank for rank in holders))))

    def work(group):
        tensor = whole_numbers(group.rank).astype(dtype)
        held = whole_numbers(10 + group.rank) * (group.rank in holders)
        first, second = held.copy(), held.copy()
        scatter = group.reduce_scatter(tensor, precision="quarter", feedback=first, async_op=True)
        assert np.array_equal(scatter.wait(), np.split(total, 3)[group.rank])
        assert np.array_equal(tensor, whole_numbers(group.rank))
        group.all_reduce(tensor, precision="quarter", feedback=second)
        assert np.array_equal(tensor, total) and not first.any() and not second.any()

    three(work)


@pytest.mark.parametrize(("rows", "dtype"), [(1, ">f2"), (30, ">f4"), (200_000, "f4")])
def test_feedback_of_any_layout_is_added_with_no_copy_of_the_tensor(three, rows, dtype):
    held = np.arange(3 * 3 * rows).reshape(3, rows, 3) % 101
    tensors, parts = np.ones(held.shape, dtype), np.empty((3, rows), dtype)
    first, second = (np.array(held, kind, order="F") for kind in ("f4", ">f4"))

    def work(group):
        me = group.rank
        group.reduce_scatter(tensors[me], out=parts[me], feedback=first[me])
        group.all_reduce(tensors[me], feedback=second[me])

    tracemalloc.start()
    three(work)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20 and not first.any() and not second.any()
    assert (tensors == 3 + held.sum(0)).all() and (parts.ravel() == tensors[0].ravel()).all()


def test_a_rank_that_asks_for_another_precision_is_named_and_nothing_changes(three):
    def work(group):
        tensor, feedback = np.ones((2, LENGTH), np.float32)
        options = {"precision": "quarter", "feedback": feedback} if group.rank else {}
        with pytest.raises(netsum.MismatchError, match=r"ranks 1, 2 called .*precision=quarter"):
            group.all_reduce(tensor, **options)
        assert np.all(tensor == 1) and np.all(feedback == 1)
        assert group.all_reduce(1) == 3

    three(work)
