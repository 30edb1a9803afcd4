import numpy as np
import pytest
from ml_dtypes import bfloat16
from support.ranks import ThreadedJob

SHAPES = [(), (0,), (4, 0, 2), (4, 3), (8, 1237), (400, 3001)]


def data(rank, shape, dtype=np.float32):
    """Differs by rank and by position, and sums exactly."""
    size = int(np.prod(shape))
    return ((np.arange(size) * (rank + 3) + rank) % 1009).astype(dtype).reshape(shape)


def total(shape, dtype=np.float32):
    return sum(data(rank, shape, dtype) for rank in range(4))


@pytest.mark.parametrize("shape", SHAPES)
def test_all_reduce_is_in_place_and_keeps_the_shape(four, shape):
    def work(group):
        tensor = data(group.rank, shape)
        assert group.all_reduce(tensor) is tensor
        assert tensor.shape == shape
        assert np.array_equal(tensor, total(shape))

    four(work)


def test_a_number_comes_back_as_a_number(four):
    assert four(lambda group: group.all_reduce(group.rank + 0.5, "avg")) == [2.0] * 4
    assert four(lambda group: group.all_reduce(np.int8(group.rank), "max")) == [3] * 4


@pytest.mark.parametrize("rows", [3, 50_000])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex128])
def test_one_column_of_a_matrix(four, rows, dtype):
    def work(group):
        matrix = data(group.rank, (rows, 3), dtype)
        expected = matrix.copy()
        expected[:, 1] = total((rows, 3), dtype)[:, 1]
        group.all_reduce(matrix[:, 1])
        assert np.array_equal(matrix, expected)

    four(work)


@pytest.mark.parametrize("shape", [(2, 3, 4), (37, 101, 331)])
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_ranks_may_differ_in_layout(four, shape, dtype):
    def unaligned(array):
        shifted = np.zeros(array.nbytes + 1, np.uint8)[1:].view(dtype).reshape(shape)
        shifted[...] = array
        return shifted

    layouts = [
        np.asfortranarray,
        lambda array: array.astype(array.dtype.newbyteorder(">")),
        lambda array: array[::-1, :, ::-1].copy()[::-1, :, ::-1],
        unaligned,
    ]

    def work(group):
        def mine():
            return layouts[group.rank](data(group.rank, shape, dtype))

        assert np.array_equal(group.all_reduce(mine()), total(shape, dtype))
        assert np.array_equal(group.broadcast(mine(), root=1), data(1, shape, dtype))
        assert np.array_equal(group.all_gather(mine())[2], data(2, shape, dtype))

    four(work)


@pytest.mark.parametrize("shape", SHAPES)
def test_reduce_changes_only_the_root(four, shape):
    for rank, result in enumerate(four(lambda group: group.reduce(data(group.rank, shape), 2))):
        assert np.array_equal(result, total(shape) if rank == 2 else data(rank, shape))


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_reduce_scatter(four, shape, dtype):
    def work(group):
        tensor, expected = data(group.rank, shape, dtype), np.split(total(shape, dtype), 4)
        assert np.array_equal(group.reduce_scatter(tensor), expected[group.rank])
        assert np.array_equal(tensor, data(group.rank, shape, dtype))
        own = np.split(tensor, 4)[group.rank]
        assert np.array_equal(group.reduce_scatter(tensor, out=own), expected[group.rank])

    four(work)


@pytest.mark.parametrize("length", [0, 3, 301, 300_001])
@pytest.mark.parametrize("dtype", ["u1", "f4", "M8[s]", "S3", "i2,f8", bfloat16])
def test_broadcast_and_all_gather_move_raw_bytes(four, dtype, length):
    size = np.dtype(dtype).itemsize * length
    raw = [np.random.default_rng(rank).bytes(size) for rank in range(4)]

    def work(group):
        tensor = np.frombuffer(raw[group.rank], dtype)
        gathered = group.all_gather(tensor)
        assert (gathered.shape, gathered.tobytes()) == ((4, length), b"".join(raw))
        assert group.broadcast(tensor.copy(), root=3).tobytes() == raw[3]

    four(work)


def test_all_gather_into_a_list_or_in_place(four):
    expected = np.stack([data(rank, (500,)) for rank in range(4)])

    def work(group):
        parts = [np.empty(500, np.float32) for _ in range(4)]
        assert np.array_equal(group.all_gather(data(group.rank, (500,)), parts), expected)
        out = np.zeros_like(expected)
        out[group.rank] = expected[group.rank]
        assert np.array_equal(group.all_gather(out[group.rank], out), expected)

    four(work)


def test_a_view_of_one_field_leaves_the_others_alone(four):
    def work(group):
        records = np.full(1000, group.rank, "f4,f4")
        group.broadcast(records[["f0"]], root=3)
        assert set(records.tolist()) == {(3, group.rank)}

    four(work)


def test_barrier_waits_for_the_last_rank(four):
    early = [group.barrier(async_op=True) for group in four.groups[:3]]
    with pytest.raises(TimeoutError, match="still running"):
        early[0].wait(0.05)
    assert not any(work.done() for work in early)
    four.groups[3].barrier()
    assert [work.wait() for work in early] == [None] * 3


def test_calls_in_the_background_keep_their_order(four):
    def work(group):
        tensor = data(group.rank, (100_000,))
        works = [group.all_reduce(tensor, layer=layer, async_op=True) for layer in (3, 2, 1)]
        assert np.array_equal(group.all_reduce(tensor, "avg"), 16 * total((100_000,)))
        assert all(work.done() and work.wait() is tensor for work in works)

    four(work)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_world_of_one_returns_its_tensor(controller, shape):
    tensor = np.random.default_rng(0).lognormal(0, 9, shape).astype(np.float32)
    tensor = np.asarray(tensor)
    with ThreadedJob(controller, 1) as job:
        (group,) = job.groups
        assert np.array_equal(group.all_reduce(tensor.copy(), "avg"), tensor)
        assert np.array_equal(group.reduce_scatter(tensor), tensor)
        assert np.array_equal(group.all_gather(tensor), tensor[None])


def test_two_jobs_never_see_each_others_data(controller):
    with ThreadedJob(controller, 2) as first, ThreadedJob(controller, 2) as second:
        works = [
            group.all_reduce(scale * data(group.rank, (300_000,)), async_op=True)
            for scale, job in [(1, first), (-7, second)]
            for group in job.groups
        ]
        expected = data(0, (300_000,)) + data(1, (300_000,))
        for scale, work in zip([1, 1, -7, -7], works, strict=True):
            assert np.array_equal(work.wait(), scale * expected)
        stats = first.groups[0].stats()
        assert stats.chunks == stats.switch_chunks + stats.reducer_chunks > 300_000 / 360
        assert min(stats.bytes_sent, stats.bytes_received) > 1_200_000
