"""A list of tensors in one call."""

import ml_dtypes
import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum

SIZES = (0, 1, 31, 32, 33, 64, 65, 128, 129, 255, 256, 257, 1000, 4096, 4097)


def assorted(rank, dtypes):
    """Neighbours differ widely in scale, so a block that spanned two would show."""
    random = np.random.default_rng(rank)
    tensors = [
        (random.normal(size=size) * 10.0 ** (index % 7 - 3)).astype(dtype)
        for index, size in enumerate(SIZES)
        for dtype in dtypes
    ]
    square = random.normal(size=(40, 60)).astype(np.float32)
    square[rank, :3] = np.inf, np.nan, -0.0
    large = random.normal(size=300_000).astype(np.float32)
    uneven = [(10 ** random.uniform(-20, 20, n)).astype(np.float32) for n in (700, 5000, 5001)]
    return [*tensors, *uneven, square.T, square.copy()[::2, ::-3], np.array(rank + 0.1), large]


@pytest.mark.parametrize(
    ("op", "dtypes"),
    [
        ("sum", ("f2", "f4", ">f4", "f8", "c8", "i1", "i8", "?", ml_dtypes.bfloat16)),
        ("avg", ("f2", "f4", "c16")),
        ("min", ("f4", "f8", "i2")),
    ],
)
def test_each_tensor_gets_the_bytes_it_would_have_had_alone(four, op, dtypes):
    def work(group):
        alone = [group.all_reduce(t, op).tobytes() for t in assorted(group.rank, dtypes)]
        for _ in range(2):
            tensors = assorted(group.rank, dtypes)
            assert group.all_reduce(tensors, op, async_op=True).wait() is tensors
            assert [tensor.tobytes() for tensor in tensors] == alone

    four(work)


@pytest.mark.parametrize(("size", "dtype"), [(256, np.float64), (4352, np.float32)])
def test_many_tensors_travel_as_one(four, size, dtype):
    """A float32 tensor of up to 16 kB takes two words an element, in a list as it does alone."""

    def work(group):
        tensors = tuple(np.full(size, i + group.rank, dtype) for i in range(200))
        counts = [group.stats().chunks]
        for argument in (np.concatenate(tensors), tensors):
            group.all_reduce(argument)
            counts.append(group.stats().chunks)
        assert counts[2] - counts[1] == counts[1] - counts[0]
        assert all((tensor == 4 * i + 6).all() for i, tensor in enumerate(tensors))
        assert group.all_reduce([]) == []

    four(work)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (lambda t: t[:-1], "rank 2 called all_reduce(a list of 1499 tensors"),
        (lambda t: t[0], "rank 2 called all_reduce(70 elements of float32"),
        (lambda t: [*t[:-1], t[-1][1:]], "tensor 1499 is 70 elements of float32 on ranks 0, 1, 3;"),
        (lambda t: [t[0].view("i4"), *t[1:]], "70 elements of int32 on rank 2"),
    ],
)
def test_a_mismatch_is_named_and_changes_nothing(four, odd, message):
    def work(group):
        tensors = list(np.ones((1500, 70), np.float32))
        with pytest.raises(netsum.MismatchError) as raised:
            group.all_reduce(odd(tensors) if group.rank == 2 else tensors)
        assert message in str(raised.value)
        assert np.all(np.array(tensors) == 1)
        assert np.all(np.array(group.all_reduce(tensors)) == 4)

    four(work)


def test_a_bad_list_is_refused_before_anything_is_sent(four):
    group, tensor = four.groups[0], np.ones(3)
    with pytest.raises(TypeError, match="tensor 1 is float"):
        group.all_reduce([tensor, 1.0])
    with pytest.raises(ValueError, match="tensor 1 of the list is read-only"):
        group.all_reduce([tensor, np.broadcast_to(1.0, 3)])
    with pytest.raises(ValueError, match="twice"):
        group.all_reduce([tensor, tensor])
    with pytest.raises(TypeError, match="bool has no average"):
        group.all_reduce([tensor, np.ones(3, bool)], "avg")


def test_half_precision_halves_a_lists_bytes_and_is_unbiased_and_repeatable(controller):
    def work(group):
        tensors = np.full((400, 256), 1e-5, np.float32)
        tensors[:, 0] = 1
        group.all_reduce(list(tensors))
        return tensors, group.stats().chunks

    runs = []
    for precision in ("single", "half", "half"):
        with ThreadedJob(controller, 2, precision=precision) as job:
            runs.append(job(work)[0])
    (_, whole), (first, half), (second, _) = runs
    assert half < 0.52 * whole
    assert first.tobytes() == second.tobytes()
    assert first[:, 1:].mean() == pytest.approx(2e-5, rel=0.03)


def test_half_precision_rounds_a_list_as_it_would_one_call_after_another(controller):
    def work(group, fused):
        tensors = assorted(group.rank, ("f2", "f4", "f8", "c8", "i4"))
        more = np.random.default_rng(group.rank).normal(size=(3, 40_001)).astype(np.float32)
        more[1, 200:900] = 0
        tensors, later = [*tensors, *more[:2]], more[2]
        for argument in [tensors] if fused else tensors:
            group.all_reduce(argument)
        return [tensor.tobytes() for tensor in (*tensors, group.all_reduce(later))]

    with ThreadedJob(controller, 3, precision="half") as job:
        alone = job(lambda group: work(group, fused=False))
    with ThreadedJob(controller, 3, precision="half") as job:
        assert job(lambda group: work(group, fused=True)) == alone
