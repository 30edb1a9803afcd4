"""Every collective in shared memory, with ranks as threads."""

import os
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from support.ranks import ThreadedJob

import netsum

SIZES = (0, 1, 25, 1000, 5000, 70_001, 300_003)
"""Elements that ride in a post, that every rank reads, and that take one piece and several."""


@pytest.fixture(scope="module", params=[1, 2, 3, 4, 7])
def job(request):
    with ThreadedJob("", request.param) as job:
        yield job


def data(rank, size, dtype=np.int32):
    return np.random.default_rng([rank, size]).integers(-9, 10, size).astype(dtype)


def everyone(group, size, dtype=np.int32):
    return np.stack([data(rank, size, dtype) for rank in range(group.world_size)])


def same(found, wanted):
    return found.shape == wanted.shape and (found == wanted).all()


@pytest.mark.parametrize("size", SIZES)
def test_each_collective(job, size):
    def work(group):
        every, rank, last = everyone(group, size, np.float32), group.rank, group.world_size - 1
        mine, total = every[rank], every.sum(0)
        assert same(group.all_reduce(mine.copy()), total)
        assert same(group.reduce(mine.copy(), last, "max"), every.max(0) if rank == last else mine)
        assert same(group.broadcast(mine.copy(), last), every[last])
        assert same(group.all_gather(mine), every)
        assert same(group.reduce_scatter(every * (rank + 1))[0], mine * sum(range(last + 2)))
        group.barrier()

    job(work)


@pytest.mark.parametrize("size", [0, 3, 100_001])
def test_the_collectives_that_only_pytorch_has(job, size):
    def work(group):
        run, n, rank = group._backend.run, group.world_size, group.rank
        every, root = everyone(group, size), group.rank == n - 1
        out = np.zeros_like(every)
        run("gather", [every[rank]], [out] if root else [], root=n - 1)
        assert same(out, every * root)
        run("scatter", list(every) if root else [], [out[0]], root=n - 1)
        assert same(out[0], every[rank])
        run("reduce_scatter", list(every), [out[0]], "sum")
        assert same(out[0], every[rank] * n)
        taken = [np.zeros(size * peer // n + rank, np.int32) for peer in range(n)]
        run("all_to_all", [data(rank, size * rank // n + peer) for peer in range(n)], taken)
        assert all(same(part, data(peer, part.size)) for peer, part in enumerate(taken))

    job(work)


@pytest.mark.parametrize("size", [2**18 - 100, 2**18 + 1])
def test_a_long_call_may_follow_another_while_a_rank_still_reads_its_result(three, size):
    """Both calls write to other ranks' slots. The last step is nearly full, or fits in a post."""
    every = everyone(three.groups[0], size)

    def work(group):
        # Rank 0 swaps each byte, so it is the last to end every call.
        first, second, third, fourth = (
            (every[group.rank] + turn).astype("i4" if group.rank else ">i4") for turn in range(4)
        )
        group.all_reduce(first)
        group.broadcast(second, 2)
        group.broadcast(third, 1)
        group.all_reduce(fourth)
        assert group.all_reduce(1) == 3
        assert same(first, every.sum(0)) and same(fourth, every.sum(0) + 9)
        assert same(second, every[2] + 1) and same(third, every[1] + 2)

    three(work)


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", ml_dtypes.bfloat16, "float32", "float64"]
UFUNCS = {"sum": np.add, "product": np.multiply, "max": np.maximum, "min": np.minimum}
BITWISE = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"])
def test_each_op_of_each_type(three, dtype):
    kind = np.dtype(dtype).kind
    ops = UFUNCS | BITWISE if kind in "biu" else UFUNCS
    every = everyone(three.groups[0], 9001, dtype)
    if kind == "c":
        ops, every = {"sum": np.add, "product": np.multiply}, every + 1j * every[::-1]
    wide = every if kind in "biuc" else every.astype(np.float64)

    def work(group):
        for op, ufunc in ops.items():
            mine = [every[group.rank].copy()]
            group._backend.run("all_reduce", mine, mine, op)
            assert same(mine[0], ufunc.reduce(wide, dtype=wide.dtype).astype(dtype)), op

    three(work)


def test_an_average_of_integers_is_summed_in_64_bits_and_truncated(three):
    def work(group):
        values = np.array([127, -128, [-1, -1, 0][group.rank]], np.int8)
        return group.all_reduce(values, "avg").tolist()

    assert three(work) == [[127, -128, 0]] * 3


LAYOUTS = {
    "transposed": lambda a: np.asfortranarray(a),
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "misaligned": lambda a: np.frombuffer(bytearray(b"." + a.tobytes()), a.dtype, offset=1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_ranks_layout_is_its_own_business(three, layout):
    every = everyone(three.groups[0], 301 * 303, np.complex64).reshape(3, 301, 303) * (1 + 2j)

    def work(group):
        def mine():
            return (LAYOUTS[layout] if group.rank == 1 else np.asarray)(every[group.rank].copy())

        assert same(group.all_reduce(mine()).ravel(), every.sum(0).ravel())
        assert same(group.broadcast(mine(), 1).ravel(), every[1].ravel())
        assert same(group.broadcast(mine(), 0).ravel(), every[0].ravel())

    three(work)


def test_any_type_can_be_moved_and_the_gaps_between_fields_are_kept(three):
    def work(group):
        order = "<>"[group.rank % 2]
        rows = np.zeros(5, [("when", f"{order}M8[s]"), ("own", "i2"), ("word", f"{order}U3", 2)])
        rows["when"], rows["own"], rows["word"] = group.rank, group.rank, f"r{group.rank}"
        group.broadcast(rows[["when", "word"]], 1)
        assert (rows["when"].astype(int) == 1).all() and (rows["word"] == "r1").all()
        assert (rows["own"] == group.rank).all()
        assert group.all_gather(rows)["own"][:, 0].tolist() == [0, 1, 2]

    three(work)


def test_a_list_of_mixed_types_and_sizes(three):
    shapes = [(size, dtype) for size in (3, 0, 40_000, 17) for dtype in ("f4", "i1", "f8", "f2")]

    def work(group):
        tensors = group.all_reduce([data(group.rank, *shape) for shape in shapes])
        assert all(map(same, tensors, (everyone(group, *shape).sum(0) for shape in shapes)))
        assert group.all_reduce([]) == [] and group.all_reduce(2.5) == 7.5

    three(work)


def test_a_blocking_call_does_not_overtake_those_in_the_background(three):
    def work(group):
        values = np.full(50_000, group.rank, np.int64)
        works = [group.all_reduce(values, async_op=True) for _ in range(5)]
        assert (group.all_reduce(values) == 3**6).all() and all(work.done() for work in works)
        assert group.stats().path == "hierarchy" and group.stats().chunks == 0

    three(work)


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda g, x: g.all_reduce(x[:5]), "rank 1 called all_reduce(5 elements of int32, op=sum)"),
        (lambda g, x: g.all_reduce(x.view("f4")), "90000 elements of float32"),
        (lambda g, x: g.all_reduce(x, "max"), "op=max"),
        (lambda g, x: g.broadcast(x, 2), "broadcast(90000 elements of int32, root=2)"),
        (lambda g, x: g.barrier(), "barrier()"),
        (lambda g, x: g.all_reduce([x]), "a list of 1 tensors"),
    ],
)
def test_a_mismatch_changes_nothing(three, odd, words):
    def work(group):
        mine = data(group.rank, 90_000)
        with pytest.raises(netsum.MismatchError, match="ranks 0, 2 called all_reduce") as caught:
            odd(group, mine) if group.rank == 1 else group.all_reduce(mine)
        assert words in str(caught.value) and same(mine, data(group.rank, 90_000))
        assert group.all_reduce(1) == 3

    three(work)


def test_lists_that_differ_name_the_tensor(three):
    def work(group):
        with pytest.raises(netsum.MismatchError, match=r"tensor 299 is 1 el.*3 elements of float"):
            group.all_reduce([np.ones(1) for _ in range(299)] + [np.ones(1 + group.rank)])
        assert group.all_reduce(1) == 3

    three(work)


def test_parts_that_differ_name_the_ranks(three):
    def work(group):
        parts = [np.ones(1 + (group.rank == 2), np.int8) for _ in range(3)]
        with pytest.raises(netsum.MismatchError, match="rank 0 sends 1 bytes to rank 2, which"):
            group._backend.run("all_to_all", parts, [part.copy() for part in parts])

    three(work)


ONE, TWO = np.ones(1), np.ones(2)
EXPANDED = np.lib.stride_tricks.as_strided(np.ones(2), (3, 2), (0, 8))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("all_reduce", [ONE], [TWO], "sum"), "size"),
        (("all_reduce", [ONE], [], "sum"), "one output"),
        (("all_reduce", [ONE], [ONE], "band"), "no such op"),
        (("all_reduce", [EXPANDED], [EXPANDED], "sum"), "share memory"),
        (("all_reduce_list", [ONE, EXPANDED], [], "sum"), "share memory"),
        (("reduce_scatter", [np.ones(3)], [np.ones(1, "f4")], "sum"), "one type"),
        (("all_gather", [ONE], [TWO]), "size"),
        (("all_gather", [ONE], [np.ones(3, "i8")]), "one type"),
        (("scatter", [ONE, ONE], [ONE]), "a part for each rank"),
        (("scatter", [ONE, ONE, TWO], [ONE]), "size"),
        (("all_to_all", [ONE] * 3, [ONE] * 2), "a part for each rank"),
        (("broadcast", [ONE], [ONE], "", 3), "root"),
    ],
)
def test_arrays_that_do_not_fit_are_refused_before_anything_is_sent(three, call, words):
    with pytest.raises(ValueError, match=words):
        three.groups[0]._backend.submit(lambda: None, *call)


def test_a_refused_call_does_not_let_the_short_cut_overtake_the_queue():
    with netsum.join("alone", 0, 1) as group:
        gate, values = threading.Event(), np.zeros(1)
        group.enqueue(gate.wait)
        with pytest.raises(ValueError, match="size"):
            group._backend.run("all_reduce", [ONE], [TWO], "sum")
        overtook = group._backend.all_reduce_again(values, "sum")
        gate.set()
    assert not overtook


def test_the_short_cut_leaves_bad_arguments_to_the_checks(three):
    group = three.groups[0]
    with pytest.raises(ValueError, match="read-only"):
        group.all_reduce(np.broadcast_to(ONE, 3))
    with pytest.raises(ValueError, match="op is"):
        group.all_reduce(ONE, "product")
    for array, op in [(np.ones(1, bool), "avg"), (np.ones(1, object), "sum")]:
        with pytest.raises(TypeError):
            group.all_reduce(array, op)


ROW = np.ones(6)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda g: g.broadcast(ONE, 3), ValueError, "root is a rank"),
        (lambda g: g.broadcast(ONE, 1.0), TypeError, "integer"),
        (lambda g: g.broadcast(np.broadcast_to(ONE, 3), 1), ValueError, "read-only"),
        (lambda g: g.broadcast(np.ones(1, object)), TypeError, "objects"),
        (lambda g: g.reduce(ONE, 1, "product"), ValueError, "op is"),
        (lambda g: g.all_gather(TWO, ROW.reshape(2, 3)), ValueError, "does not divide"),
        (lambda g: g.all_gather(ONE, ROW), ValueError, "must have 1 elements"),
        (lambda g: g.all_gather(TWO, ROW.view("i8")), TypeError, "out is int64"),
        (lambda g: g.all_gather(ROW[1:3], ROW), ValueError, "overlap"),
        (lambda g: g.reduce_scatter(ROW, out=ROW[2:4]), ValueError, "overlap"),
        (lambda g: g.reduce_scatter(ROW.astype("f4"), out=TWO), TypeError, "out is float64"),
        (lambda g: g.all_reduce(EXPANDED), ValueError, "share memory"),
        (lambda g: g.reduce(EXPANDED), ValueError, "share memory"),
    ],
)
def test_so_do_the_other_short_cuts(three, call, kind, words):
    with pytest.raises(kind, match=words):
        call(three.groups[0])


@pytest.mark.parametrize("size", [2, 100_000])
def test_ranks_that_take_a_short_cut_meet_one_that_does_not_and_may_work_in_place(three, size):
    def work(group):
        every, rank = everyone(group, size), group.rank
        slow = {"layer": 1} if rank == 1 else {}
        whole = every * (np.arange(3) == rank)[:, None]
        assert same(group.all_gather(whole[rank], whole, **slow), every)
        assert same(group.reduce_scatter(whole, "sum", whole[rank], **slow), 3 * every[rank])
        assert same(group.broadcast(every[rank].copy(), 2, **slow), every[2])
        total = group.reduce(every[rank].copy(), 2, **slow)
        assert same(total, every.sum(0) if rank == 2 else every[rank])

    three(work)


def test_an_expanded_tensor_may_be_read_and_an_axis_of_one_or_none_is_no_repeat(three):
    def work(group):
        assert (group.reduce_scatter(EXPANDED) == 3).all()
        assert (group.all_reduce(np.ones(4)[None, ::2]) == 3).all()
        group.all_reduce([np.ones(4)[None, ::2], EXPANDED[:, :0]])

    three(work)


def test_crowded_ranks_keep_their_affinity():
    def work(group):
        cores = set(sorted(os.sched_getaffinity(0))[:2])
        group._backend.communicator.set_crowded(True)
        for _ in range(5):
            os.sched_setaffinity(0, {min(cores)})
            group.barrier()
            os.sched_setaffinity(0, cores)
            assert group.all_reduce(np.ones(200_000))[-1] == 4
            assert os.sched_getaffinity(0) == cores

    with ThreadedJob("", 4) as job:
        job(work)


def test_a_closed_group_is_freed_without_the_collector():
    with netsum.join("alone", 0, 1) as group:
        communicator = weakref.ref(group._backend.communicator)
    del group
    assert communicator() is None
