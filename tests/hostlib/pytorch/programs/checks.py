"""Checks that share one launch of three ranks, in shared memory and then through the switch.

One whose name begins with "shared" or "switch" runs on that path alone. Each rank writes what
became of each.
"""

import copy
import inspect
import json
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import mock

import bounded
import features
import matrix
import models
import monitored
import observers
import ordering
import pytest
import quarter
import sub_groups
import tensors
import torch
import torch.distributed as dist
from matrix import ramp, ramp_sum
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.two_tensor import TwoTensor

import netsum
import netsum.torch
from netsum.session.work import WorkQueue
from netsum.torch.calls.staging import Staging
from netsum.torch.calls.work import Collective, Work
from netsum.torch.carriers import gloo

CHECKS = []


def check(function):
    CHECKS.append(function)


def on_switch():
    return "NETSUM_CONTROLLER" in os.environ


def carried(group, chunks):
    """The group's calls by collective. Its sums took that many chunks, or else shared memory."""
    counts = netsum.torch.stats(group)
    if on_switch():
        assert counts.switch_chunks >= chunks and not counts.shared_memory_calls
    else:
        assert counts.hierarchy_bytes >= 1000 * chunks
        assert not counts.chunks and not counts.switch_calls
    assert not counts.gloo_calls
    return counts.switch_calls or counts.shared_memory_calls


@check
def any_layout(rank):
    base = ramp(rank, 40, 60)
    dist.all_reduce(base.t()[::2])
    assert torch.equal(base[:, ::2], ramp_sum(40, 60)[:, ::2])
    assert torch.equal(base[:, 1::2], ramp(rank, 40, 60)[:, 1::2])

    out = torch.zeros(50, 30, dtype=torch.bfloat16).t()
    dist.all_gather_into_tensor(out, ramp(rank, 50, 10).bfloat16().t())
    assert torch.equal(out.float(), torch.cat([ramp(each, 50, 10).t() for each in range(3)]))

    scalar = torch.tensor(rank + 1.0, requires_grad=True)
    dist.all_reduce(scalar)
    assert scalar.item() == 6

    lazy = (ramp(rank, 500) * 1j).conj()
    dist.group.WORLD.allreduce([lazy]).wait()
    assert torch.equal(lazy, ramp_sum(500) * -1j)

    with torch.inference_mode():
        dist.reduce_scatter(out := torch.zeros(500), list(ramp(rank, 3, 500)))
    assert torch.equal(out, ramp_sum(3, 500)[rank])


@check
def empty_and_uneven_tensors(rank):
    for collective in matrix.REDUCTIONS + matrix.SWITCH_MOVES:
        assert not any(out.numel() for out in collective(lambda salt=0: torch.empty(0, 3)))
    sizes = [700, 0, 5]
    dist.reduce_scatter(out := torch.empty(sizes[rank]), list(ramp(rank, 705).split(sizes)))
    assert torch.equal(out, ramp_sum(705).split(sizes)[rank])


@check
def in_place_gather_and_scatter(rank):
    whole = ramp(rank, 3, 900)
    dist.reduce_scatter_tensor(whole[rank], whole.view(-1))
    dist.all_gather_into_tensor(whole.view(-1), whole[rank])
    assert torch.equal(whole, ramp_sum(3, 900))


@check
def objects_sparse_tensors_and_batches(rank):
    dist.all_gather_object(found := [None] * 3, {"rank": "x" * 999 * rank})
    assert found == [{"rank": "x" * 999 * each} for each in range(3)]
    dist.all_reduce(sparse := torch.eye(3)[rank].to_sparse())
    assert torch.equal(sparse.to_dense(), torch.ones(3))
    got = torch.empty(9)
    calls = [(dist.isend, ramp(rank, 9), (rank + 1) % 3), (dist.irecv, got, (rank - 1) % 3)]
    for work in dist.batch_isend_irecv([dist.P2POp(*call) for call in calls]):
        work.wait()
    assert torch.equal(got, ramp((rank - 1) % 3, 9))


@check
def a_groups_short_forms(rank):
    world, tensor = dist.group.WORLD, ramp(rank, 999)
    world.allreduce(tensor, op=dist.ReduceOp.MAX).wait()
    world.reduce(tensor, 2, dist.ReduceOp.SUM).wait()
    world.broadcast(tensor, root=2).wait()
    assert torch.equal(tensor, 3 * ramp(2, 999))
    parts = list(torch.zeros(3, 9)) if rank == 1 else []
    world.gather(parts, ramp(rank, 9), 1).wait()
    world.scatter(tensor := torch.zeros(9), parts[::-1], root=1).wait()
    assert torch.equal(tensor, ramp(2 - rank, 9))


@check
def all_to_all_takes_uneven_rows(rank):
    def rows(source, to):
        return ramp(10 * source + to, (source + 2 * to) % 4, 5)

    sent, expected = [rows(rank, to) for to in range(3)], [rows(each, rank) for each in range(3)]
    out, splits = torch.zeros_like(torch.cat(expected)), [*map(len, expected)]
    dist.all_to_all_single(out, torch.cat(sent), splits, [*map(len, sent)])
    assert torch.equal(out, torch.cat(expected))
    with pytest.raises((ValueError, RuntimeError), match=r"(?i)split"):
        dist.all_to_all_single(out, torch.ones(3, 5), splits, [1, 1, 2])
    outs = [torch.zeros(5, len(each)).t() for each in expected]
    dist.all_to_all(outs, sent)
    assert all(map(torch.equal, outs, expected))
    with pytest.raises(ValueError, match=r"each (of 3 )?rank"):
        dist.all_to_all(outs[:2], sent[:2])


@check
def calls_go_straight_to_the_groups_queue(rank):
    tensors, out = [ramp(rank + salt, 3, 99) for salt in range(64)], torch.zeros(3, 99)
    with (
        mock.patch.object(netsum.Group, "enqueue", side_effect=AssertionError("a fence")),
        mock.patch.object(torch, "empty", side_effect=AssertionError("a copy")),
        ordering.held_back(rank, GLOO),
    ):
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        dist.reduce_scatter_tensor(out[rank], tensors[0].view(-1), dist.ReduceOp.MAX, async_op=True)
        dist.all_gather_into_tensor(out.view(-1), out[rank], async_op=True)
        last = dist.broadcast(out, 1, async_op=True)
        assert rank or not works[0].is_completed()
    assert last.wait() and all(work.is_completed() for work in works)
    assert all(t.equal(ramp_sum(3, 99) + 3 * salt) for salt, t in enumerate(tensors))
    assert torch.equal(out, ramp_sum(3, 99))


@check
def a_group_costs_fewer_threads_and_descriptors_than_gloos(rank):
    def held():
        return torch.tensor([len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")])

    def cost(backend):
        before, groups = held(), [dist.new_group(backend=backend) for _ in range(4)]
        for group in groups:
            dist.all_reduce(torch.ones(9), group=group)
        added = held() - before
        dist.barrier()
        for group in groups:
            dist.destroy_process_group(group)
        return added

    assert (cost("netsum") < cost("gloo")).all()


@check
def bad_arguments_are_refused(rank):
    with pytest.raises(ValueError, match="has 8 elements, not 3 times the 3"):
        dist.all_gather_into_tensor(torch.empty(8), torch.empty(3))
    with pytest.raises(TypeError, match="dense"):
        dist.broadcast(torch.eye(3).to_sparse(), 0)
    with pytest.raises(TypeError, match="CPU and CUDA"):
        dist.all_reduce(torch.empty(3, device="meta"))
    (freed := torch.ones(3)).untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="storage was freed"):
        dist.group.WORLD.allreduce([freed])  # PyTorch 2.5 would crash as it logs the tensor.
    with pytest.raises(TypeError, match="plain tensors, not a TwoTensor"):
        dist.all_reduce(TwoTensor(torch.ones(3), torch.ones(3)))
    dist.barrier()


@check
def work_is_pending_until_all_have_called(rank):
    tensor, go = ramp(rank, 999), torch.zeros(1)
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        doubled = work.get_future().then(lambda done: 2 * done.value()[0])
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed() and not doubled.done()
        assert not inspect.isfunction(torch._C.Future.wait), "PyTorch's own method was replaced"
        dist.send(go, 1)
        assert torch.equal(doubled.wait(), 2 * ramp_sum(999))
    else:
        if rank == 1:
            dist.recv(go, 0)
        work = dist.all_reduce(tensor, async_op=True)
    assert work.wait() and work.is_completed() and work.exception() is None
    assert torch.equal(tensor, ramp_sum(999))


@check
def a_monitored_barrier_names_a_rank_that_is_in_another_call(rank):
    monitored.in_another_call(rank, GLOO)


@check
def a_monitored_barrier_names_a_rank_that_has_left(rank):
    monitored.left(rank, GLOO)


@check
def a_monitored_barrier_gives_global_ranks_and_fails_the_late_one_too(rank):
    monitored.late_in_a_sub_group(rank, GLOO)


@check
def a_monitored_barrier_treats_other_backends_as_before(rank):
    monitored.other_backends(GLOO)


@check
def a_barrier_waits_for_a_gather(rank):
    """Rank 2 holds its part of the gather back until rank 0 has waited for the barrier in vain."""
    parts, go = [torch.zeros(9) for _ in range(3)] if rank == 0 else None, torch.zeros(1)
    if rank == 2:
        dist.recv(go, 0, GLOO)
    gather = dist.gather(ramp(rank, 9), parts, async_op=True)
    barrier = dist.barrier(async_op=True)
    if rank == 0:
        early = barrier.is_completed()
        dist.send(go, 2, GLOO)
        barrier.wait()
        assert not early and gather.is_completed() and torch.equal(parts[2], ramp(2, 9))
    barrier.wait()


@check
def every_collective_sees_the_results_of_those_before_it(rank):
    ordering.collectives(rank, GLOO)


@check
def sends_and_receives_keep_their_place_among_calls_on_the_same_memory(rank):
    ordering.transfers(rank, GLOO)


@check
def switch_a_call_fails_if_the_one_that_makes_its_input_does(rank):
    ordering.failure(rank, GLOO)


@check
def every_collective_takes_any_strides(rank):
    tensors.strides(rank)


@check
def shared_no_call_changes_what_can_be_done_with_a_tensor(rank):
    tensors.untouched(rank)


@check
def calls_free_their_tensors_by_reference_count(rank):
    tensors.freed(rank)


@check
def the_average_of_integers_is_truncated_toward_zero(rank):
    values = [[2, 1, -2, 7], [4, 2, -4, 0], [3, 2, -2, 0]]
    for dtype in (torch.int8, torch.int32, torch.int64):
        for collective in matrix.REDUCTIONS:
            mine = torch.tensor(values[rank], dtype=dtype)
            for out in collective(lambda salt=0, mine=mine: mine.clone(), op=dist.ReduceOp.AVG):
                assert out.dtype == dtype and out.tolist() == [3, 1, -2, 2]


@check
def a_compiled_model_trains(rank):
    models.compiled(rank, GLOO)


@check
def a_compiled_graph_holds_its_collectives(rank):
    features.compiled_collectives(rank)


@check
def a_dtensor_goes_from_any_placement_to_any_other(rank):
    features.redistributed(rank)


@check
def a_checkpoint_loads_with_another_world_size(rank):
    features.checkpoints(rank)


@check
def join_trains_on_uneven_inputs_as_on_gloo(rank):
    features.uneven_inputs(rank, GLOO)


@check
def a_data_loader_forks_while_a_call_is_in_flight(rank):
    features.data_loaders(rank)


@check
def shared_quantization_aware_training_resizes_its_buffers(rank):
    models.quantization_aware(rank)


@check
def fully_shard_frees_and_gathers_its_parameters(rank):
    if not bounded.fully_shard:
        pytest.skip("this PyTorch's FSDP2 needs a GPU")
    models.resharded(rank)


@check
def sparse_gradients_are_gloos(rank):
    models.sparse(rank, GLOO)


@check
def shared_a_future_names_its_cuda_devices(rank):
    """With stand-ins, since PyTorch refuses such a future where there is no GPU."""
    on = [mock.Mock(is_cuda=True, device=torch.device("cuda", index)) for index in (1, 0, 1)]
    work = Work(Collective("a call", Staging(), [*on, torch.ones(1)], None), (), None)
    with mock.patch("netsum.torch.calls.work.Future", return_value=torch.futures.Future()) as made:
        future = work.get_future()
    assert len(future.value()) == 4
    assert sorted(map(str, made.call_args.kwargs["devices"])) == ["cuda:0", "cuda:1"]


@check
def an_aborted_group_fails_its_calls(rank):
    group = dist.new_group()
    dist.barrier()
    if rank == 0:
        work = dist.barrier(group, async_op=True)
        group.abort()
    dist.barrier()
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="the group was aborted"):
            work.wait()
        with pytest.raises(dist.DistBackendError, match="destroyed or aborted"):
            dist.barrier(group)
    else:
        with pytest.raises(netsum.PeerLostError, match="rank 0"):
            dist.all_reduce(torch.ones(9), group=group)


@check
def switch_a_blocking_call_for_gloo_is_queued_only_behind_others(rank):
    if not hasattr(dist.AllreduceOptions, "asyncOp"):
        pytest.skip("this PyTorch does not say which calls block")
    tensor, product = torch.full((9,), 2.0), dist.ReduceOp.PRODUCT
    with mock.patch.object(gloo, "_SLICE", timedelta(seconds=30)):
        with mock.patch.object(netsum.Group, "enqueue") as enqueue:
            dist.all_reduce(tensor, product)
        assert not enqueue.called and tensor.eq(8).all()
        dist.all_reduce(tensor, async_op=True)
        dist.all_reduce(tensor, product)
    assert tensor.eq(24**3).all()

    # One that outlasts its first wait ends in the background.
    with mock.patch.object(gloo, "ends_within_slice", side_effect=[False, True]):
        dist.all_reduce(late := torch.full((9,), 2.0), product)
    assert late.eq(8).all()


@check
def shared_a_blocking_call_is_queued_only_behind_others(rank):
    tensor = torch.ones(9)
    with mock.patch.object(WorkQueue, "start", side_effect=AssertionError("a change of thread")):
        if hasattr(dist.AllreduceOptions, "asyncOp"):  # An older PyTorch does not say.
            dist.all_reduce(torch.ones(9))
            dist.all_reduce(torch.ones(9), dist.ReduceOp.PRODUCT)
            with pytest.raises(dist.DistBackendError, match="calls differ"):
                dist.broadcast(tensor, rank)
    with ordering.held_back(rank, GLOO):
        dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(tensor, dist.ReduceOp.PRODUCT)
    assert tensor.eq(27).all()


@check
def shared_a_peer_may_need_a_send_before_it_joins_a_blocking_call(rank):
    if rank == 0:
        threading.Timer(0.02, dist.send, [torch.zeros(1), 1]).start()
    elif rank == 1:
        dist.recv(torch.zeros(1), 0)
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == 3


@check
def shared_a_signal_handler_may_make_a_call_during_a_blocking_one(rank):
    first, second, go = torch.ones(9), torch.ones(5), torch.zeros(1)

    def handler(*_):
        dist.send(go, 1, GLOO)
        dist.all_reduce(second)

    def interrupt():
        """The group's seconds grow only while it is in a call."""
        while netsum.torch.stats().seconds < idle + 0.02:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    if rank == 0:
        before, idle = signal.signal(signal.SIGUSR1, handler), netsum.torch.stats().seconds
        threading.Thread(target=interrupt).start()
        dist.all_reduce(first)
        signal.signal(signal.SIGUSR1, before)
    else:
        if rank == 1:
            dist.recv(go, 0, GLOO)
        dist.all_reduce(first)
        dist.all_reduce(second)
    assert first.eq(3).all() and second.eq(3).all()


@check
def ctrl_c_as_a_call_is_queued_leaves_no_warning(rank):
    group, queue = dist.new_group(), netsum.Group.all_reduce

    def interrupted(*arguments, **named):
        queue(*arguments, **named)
        raise KeyboardInterrupt

    with (
        mock.patch.object(netsum.Group, "all_reduce", interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        dist.all_reduce(torch.ones(9 + rank), group=group, async_op=True)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        group.shutdown()
    assert not warned, warned[0]
    dist.destroy_process_group(group)


@check
def a_timeout_may_be_a_century(rank):
    group = dist.new_group(timeout=timedelta(days=36500))
    dist.all_reduce(total := torch.ones(1), group=group)
    assert total.item() == 3
    dist.destroy_process_group(group)


@check
def a_callback_may_wait_for_another_call(rank):
    def again(done):
        return dist.all_reduce(done.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(ramp(rank, 99999), async_op=True).get_future().then(again)
    assert torch.equal(future.wait(), 3 * ramp_sum(99999))


@check
def a_mismatch_fails_the_work_and_its_future(rank):
    work = dist.all_reduce(torch.ones(500 + rank), async_op=True)
    with pytest.raises(RuntimeError, match="MismatchError"):
        work.get_future().wait()
    with pytest.raises(netsum.MismatchError) as caught:
        work.wait()
    assert isinstance(caught.value, dist.DistBackendError)
    assert repr(work.exception()) == repr(caught.value)
    dist.barrier()


@check
def sub_groups_have_their_own_sums_in_one_job(rank):
    groups = {ranks: dist.new_group(list(ranks)) for ranks in [(0, 1), (1, 2), (2,)]}
    mine = {ranks: ramp(rank, 5000) for ranks in groups if rank in ranks}
    works = [dist.all_reduce(t, group=groups[ranks], async_op=True) for ranks, t in mine.items()]
    for work, (ranks, tensor) in zip(works, mine.items(), strict=True):
        work.wait()
        assert torch.equal(tensor, ramp_sum(5000, ranks=ranks))
        assert carried(groups[ranks], 11 * (len(ranks) - 1)) == {"all_reduce": 1}
    if on_switch():
        with netsum.Client() as client:
            assert len(client.status().jobs) == 1
    before = netsum.torch.stats().chunks
    for group in groups.values():
        dist.destroy_process_group(group)
    assert netsum.torch.stats().chunks == before


@check
def switch_a_group_takes_no_room_until_its_first_collective(rank):
    sub_groups.unused(rank)


@check
def switch_ranks_may_first_use_their_groups_in_any_order(rank):
    sub_groups.any_order(rank)


@check
def switch_a_first_call_names_the_ranks_that_are_late(rank):
    sub_groups.late(rank)


@check
def switch_if_one_rank_cannot_join_a_group_all_take_gloo(rank):
    sub_groups.refused(rank)


@check
def switch_groups_past_the_limit_take_gloo_until_one_is_destroyed(rank):
    sub_groups.too_many()


@check
def switch_a_destroyed_group_frees_its_gloo_with_no_collection(rank):
    sub_groups.freed()


@check
def switch_an_abort_does_not_wait_for_a_silent_controller(rank):
    sub_groups.aborted_while_joining()


@check
def shared_a_timeout_can_be_changed_and_its_error_names_the_global_rank(rank):
    dist.barrier()
    group = dist.new_group([1, 2], timeout=timedelta(seconds=30))
    if rank == 1:
        assert group._member.group.timeout == 30
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
        with pytest.raises(netsum.DeadlineError, match=r"after 1 s.*global rank 2") as caught:
            dist.barrier(group)
        assert caught.value.ranks == (2,)
    dist.barrier()


@check
def functional_collectives_on_a_mesh(rank):
    import torch.distributed._functional_collectives as functional
    from torch.distributed.device_mesh import DeviceMesh

    line = DeviceMesh.from_group(dist.new_group(), "cpu")
    shard = functional.reduce_scatter_tensor(ramp(rank, 3000), "avg", 0, line)
    whole = functional.all_gather_tensor(shard, 0, line)
    assert torch.equal(functional.all_reduce(whole, "sum", line) + 0, ramp_sum(3000))
    ops = torch.ops._c10d_functional
    for group in (line.get_group(), GLOO):
        ops.all_gather_into_tensor_out(
            shard + 0, 3, group.group_name, out=(out := torch.zeros(3000))
        )
        assert torch.equal(ops.wait_tensor(out), whole + 0)
    assert carried(line.get_group(), 3 * 8) == {
        "reduce_scatter": 1,
        "all_gather": 2,
        "all_reduce": 1,
    }
    dist.all_reduce(pending := functional.all_reduce(ramp(rank, 9), "sum", line))
    assert torch.equal(pending + 0, 3 * ramp_sum(9))


@check
def ddp_gives_gloos_gradients_and_orders_its_buckets(rank):
    torch.manual_seed(rank)
    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64, bias=False) for _ in range(4)))
    model.unused = torch.nn.Identity()
    model.unused.weight = torch.nn.Parameter(torch.ones(3))
    how = {"bucket_cap_mb": 0.01, "find_unused_parameters": True}
    theirs = DistributedDataParallel(copy.deepcopy(model), process_group=GLOO, **how)
    group = dist.new_group()
    ours = DistributedDataParallel(model, process_group=group, **how)
    layers, all_reduce = [], group._group.all_reduce
    group._group.all_reduce = lambda *a, **k: layers.append(k["layer"]) or all_reduce(*a, **k)
    for batch in torch.randn(3, 8, 64):
        layers.clear()
        for each in (ours, theirs):
            each(batch).square().sum().backward()
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(a.grad, b.grad)
    counts = netsum.torch.stats(group)
    assert counts.layers >= 4 and carried(group, 3 * 4 * 10)
    assert [layer for layer in layers if layer] == list(range(counts.layers, 0, -1))


@check
def the_profiler_names_calls_as_it_does_gloos(rank):
    observers.names_and_shapes(rank, GLOO)


@check
def a_profiled_call_lasts_until_it_has_ended(rank):
    observers.durations(rank, GLOO)


@check
def the_profiler_shows_ddps_buckets(rank):
    observers.ddp_buckets(rank, GLOO)


@check
def a_call_may_outlast_its_profile(rank):
    observers.beyond_the_profile(rank, GLOO)


@check
def a_full_disk_leaves_a_trace_whole(rank):
    observers.no_room_for_rows()


@check
def the_sequence_number_counts_calls_as_gloos_does(rank):
    observers.sequence_numbers(rank, GLOO)


@check
def comm_debug_mode_counts_what_it_counts_of_gloo(rank):
    observers.comm_debug_mode(rank, GLOO)


@check
def a_call_runs_under_suspended_modes_and_is_never_dropped_from_a_graph(rank):
    observers.modes_that_see_no_op(rank)


@check
def pytorchs_analyser_finds_the_missing_rank_in_the_flight_record(rank):
    observers.flight_record(rank, GLOO)


@check
def a_work_that_only_cpp_holds_keeps_its_methods(rank):
    tensor = ramp(rank, 9)
    result = torch.ops._c10d_functional.all_reduce(tensor, "sum", dist.group.WORLD.group_name)
    dist.barrier()
    memory = StorageWeakRef(result.untyped_storage())
    assert torch.ops._c10d_functional.wait_tensor(result).equal(ramp_sum(9))
    del result
    dist.barrier()
    assert memory.expired()


@check
def switch_only_gradients_use_the_loss_bound(rank):
    bounded.run(rank)


@check
def quarter_gradients_are_lossy_only_through_a_switch(rank):
    quarter.lossy_only_on(on_switch())


@check
def cuda_tensors_are_staged(rank):
    if torch.cuda.is_available():
        for collective in matrix.REDUCTIONS + matrix.SWITCH_MOVES + matrix.GLOO_MOVES[:3]:
            on_cpu = collective(lambda salt=0: ramp(rank + salt, 5000))
            on_gpu = collective(lambda salt=0: ramp(rank + salt, 5000).cuda())
            assert all(a.is_cuda and a.cpu().equal(b) for a, b in zip(on_gpu, on_cpu, strict=True))


def outcome(function):
    try:
        function(dist.get_rank())
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    except pytest.skip.Exception as skip:
        return f"skipped: {skip}"
    return "passed"


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    reports, controller = {"cuda": torch.cuda.is_available()}, os.environ.pop("NETSUM_CONTROLLER")
    store, *place = next(dist.rendezvous("env://"))
    for path in ("shared", "switch"):
        if path == "switch":
            dist.destroy_process_group()
            os.environ["NETSUM_CONTROLLER"] = controller
        # In PyTorch 2.5 the second Gloo group would find the addresses of the first.
        own = {"store": dist.PrefixStore(path, store), "rank": place[0], "world_size": place[1]}
        dist.init_process_group("netsum", timeout=timedelta(seconds=60), **own)
        GLOO = dist.new_group(backend="gloo", timeout=timedelta(seconds=60))
        other = "shared_" if on_switch() else "switch_"
        chosen = [each for each in CHECKS if not each.__name__.startswith(other)]
        reports[path] = {function.__name__: outcome(function) for function in chosen}
        reports[path]["matrix"] = matrix.run(GLOO)
    reports["quarter"] = {function.__name__: outcome(function) for function in quarter.CHECKS}
    Path(sys.argv[1], f"{dist.get_rank()}.json").write_text(json.dumps(reports))
    # No destroy_process_group: a plain exit finishes this call, and leaves.
    dist.all_reduce(torch.ones(100_000), async_op=True).get_future()
