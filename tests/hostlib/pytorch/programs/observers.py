"""What PyTorch's own tools see of three ranks' calls, beside what they see of Gloo's."""

import itertools
import json
import os
import pickle
import resource
import tempfile
import time
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import matrix
import pytest
import torch
import torch.distributed as dist
from matrix import ramp, ramp_sum
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.join import Join
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import profile, record_function
from torch.utils._mode_utils import no_dispatch

import netsum.torch

COLLECTIVES = [
    *(matrix.all_reduce, matrix.all_reduce_coalesced, matrix.reduce, matrix.broadcast),
    *(matrix.all_gather, matrix.all_gather_into_tensor, matrix.gather, matrix.scatter),
    matrix.all_to_all_single,
]


def make(salt=0):
    return ramp(salt, 4, 5)


def every_call(rank, group):
    for collective in COLLECTIVES:
        collective(make, group=group)
    dist.barrier(group)
    for source in ((rank - 1) % 3, None):
        sent = dist.isend(ramp(rank, 7), (rank + 1) % 3, group)
        dist.recv(torch.empty(7), source, group)
        sent.wait()


def calls_in(events, backend):
    found = sorted(events, key=lambda event: event.time_range.start)
    return [event for event in found if event.name.startswith(f"{backend}:")]


def described(events, backend):
    return [(e.name.split(":")[1], e.input_shapes, e.is_async) for e in calls_in(events, backend)]


def chrome_trace(profiler):
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name) as written:
            events = json.load(written)["traceEvents"]
    rows = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    timed = [event for event in events if event["ph"] == "X"]
    calls = [event for event in timed if rows.get(event["tid"]) == "netsum"]
    assert calls == [event for event in timed if event["name"].startswith("netsum:")]
    for a, b in itertools.combinations(sorted(calls, key=lambda call: call["ts"]), 2):
        assert a["tid"] != b["tid"] or a["ts"] + a["dur"] <= b["ts"]
    return {e["name"]: (e["ts"], e["ts"] + e["dur"]) for e in timed}


def names_and_shapes(rank, gloo):
    with torch.autograd.profiler.profile(record_shapes=True) as theirs:
        every_call(rank, gloo)
    with torch.autograd.profiler.profile(record_shapes=True) as ours:
        every_call(rank, None)
        matrix.reduce_scatter_tensor(make)
        dist.monitored_barrier()
    *same, scattered, barrier = described(ours.function_events, "netsum")
    assert same == described(theirs.function_events, "gloo") and len(same) == 14
    assert scattered == ("reduce_scatter", [[12, 5]], True)
    assert barrier == ("monitored_barrier", [], True)
    assert not calls_in(ours.function_events, "gloo")


def durations(rank, gloo):
    """Rank 0's calls last until its late peers have come, and not until its much later wait."""
    total, swapped, message = ramp(rank, 999), torch.zeros(3), torch.zeros(9)

    def post():
        return [
            dist.all_reduce(total, async_op=True),
            dist.all_to_all_single(swapped, torch.ones(3), async_op=True),
            dist.isend(torch.ones(9), (rank + 1) % 3),
            dist.irecv(message, (rank - 1) % 3),
        ]

    with profile() as profiler:
        works = [] if rank else post()
        with record_function("late"):
            time.sleep(0.05)
        dist.barrier(gloo)
        for work in post() if rank else []:
            work.wait()
        dist.barrier(gloo)
        while not (total.equal(ramp_sum(999)) and swapped.all() and message.all()):
            time.sleep(0.01)
        time.sleep(0.3)
        with record_function("wait"):
            for work in works:
                work.wait()
    spans = chrome_trace(profiler)
    for name in ("all_reduce", "all_to_all", "send", "recv") if rank == 0 else ():
        start, end = spans[f"netsum:{name}"]
        assert start < spans["late"][0] < spans["late"][1] < end < spans["wait"][0], (name, spans)


def ddp_buckets(rank, gloo):
    found = {}
    for backend, group in (("netsum", None), ("gloo", gloo)):
        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
        model = DistributedDataParallel(layers, process_group=group, bucket_cap_mb=0.01)
        with profile(record_shapes=True) as profiler:
            for _ in range(2):
                model(torch.ones(2, 64)).sum().backward()
        # Gloo's two threads begin their buckets in either order.
        found[backend] = sorted(described(profiler.events(), backend))
    assert found["netsum"] == found["gloo"], found
    assert sum(name == "all_reduce" for name, *_ in found["gloo"]) > 2


def beyond_the_profile(rank, gloo):
    """Rank 0's calls begin in one profile, and end in the next."""
    total, message = ramp(rank, 99), torch.zeros(9)
    with profile() as first:
        if rank == 0:
            works = dist.all_reduce(total, async_op=True), dist.irecv(message, 1)
            with pytest.raises(dist.DistBackendError, match="timed out"):
                works[1].wait(timedelta(milliseconds=10))
            with pytest.raises(ValueError, match="a part for each rank"):
                dist.reduce_scatter(make(), [make()])
    with profile() as second:
        dist.barrier(gloo)
        if rank == 1:
            dist.send(torch.ones(9), 0)
        for work in [dist.all_reduce(total, async_op=True)] if rank else works:
            work.wait()
    assert total.equal(ramp_sum(99))
    if rank == 0:
        assert message.all() and not calls_in(second.events(), "netsum")
        seen = [(name, later) for name, _, later in described(first.events(), "netsum")]
        assert seen == [("all_reduce", True), ("recv", True), ("reduce_scatter", True)]


def no_room_for_rows():
    """Files may grow no longer than the trace, which the rows would lengthen."""
    with profile() as profiler:
        dist.barrier()
    limits, save = resource.getrlimit(resource.RLIMIT_FSIZE), profiler.profiler.kineto_results.save

    def save_and_fill_the_disk(path):
        save(path)
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(path), limits[1]))

    profiler.profiler.kineto_results = mock.Mock(save=save_and_fill_the_disk)
    with tempfile.TemporaryDirectory() as folder:
        try:
            profiler.profiler.export_chrome_trace(path := f"{folder}/trace.json")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        events = json.loads(Path(path).read_text())["traceEvents"]
    assert "netsum:barrier" in [event["name"] for event in events]


def sequence_numbers(rank, gloo):
    def advance(group):
        before = group._get_sequence_number_for_group()
        every_call(rank, group)
        return group._get_sequence_number_for_group() - before

    assert advance(dist.group.WORLD) == advance(gloo) == 14


def comm_debug_mode(rank, gloo):
    def counts(group):
        model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
        with CommDebugMode() as outer, CommDebugMode() as inner:
            every_call(rank, group)
            work = dist.all_reduce(total := ramp(rank, 9), group=group, async_op=True)
            assert work.wait() and work.is_completed() and total.equal(ramp_sum(9))
            assert functional.all_reduce(total, "max", group).equal(total)
        assert outer.get_comm_counts() == inner.get_comm_counts()
        with Join([model], divide_by_initial_world_size=False):
            for _ in range(1 + (rank == 0)):
                with CommDebugMode() as training:
                    model(torch.tensor([3.0 + rank], requires_grad=True)).backward()
        return inner.get_comm_counts(), training.get_comm_counts(), model.module.weight.grad.item()

    ours = counts(dist.group.WORLD)
    assert ours == counts(gloo) and sum(ours[0].values()) == 11
    with CommDebugMode() as mode:
        with pytest.raises(ValueError, match="a part for each rank"):
            dist.reduce_scatter(make(), [make()])
        matrix.reduce_scatter_tensor(make)
    assert mode.get_comm_counts() == {torch.ops.c10d._reduce_scatter_base_: 1}


def modes_that_see_no_op(rank):
    total = ramp(rank, 9)
    with CommDebugMode() as mode, no_dispatch():
        dist.all_reduce(total)
    assert total.equal(ramp_sum(9)) and not mode.get_comm_counts()
    with pytest.raises(TypeError, match="make_fx would leave this call out"):
        make_fx(lambda tensor: dist.all_reduce(tensor))(total)
    traced = make_fx(lambda tensor: functional.all_reduce(tensor, "sum", dist.group.WORLD) + 0)
    assert traced(total)(ramp(rank, 9)).equal(ramp_sum(9))


def analysed(records):
    """The collectives that PyTorch's analyser finds in the ranks' records."""
    from torch.distributed.flight_recorder.components import builder, config_manager, loader

    with tempfile.TemporaryDirectory() as folder, mock.patch("gc.disable"):
        for rank, record in enumerate(records):
            Path(folder, f"rank_{rank}").write_bytes(record)
        options = config_manager.JobConfig().parse_args([folder])
        details, version = loader.read_dir(options)
        return builder.build_db(details, options, version).collectives


def flight_record(rank, gloo):
    """After calls of every kind, rank 2 has yet to make the last."""
    with mock.patch.dict(os.environ, TORCH_FR_BUFFER_SIZE="many"):
        options = mock.Mock(group_rank=0, group_size=1)
        with pytest.raises(ValueError, match="TORCH_FR_BUFFER_SIZE is a number of calls"):
            type(dist.group.WORLD)(options)
    with mock.patch.dict(os.environ, TORCH_FR_BUFFER_SIZE="14"):
        group = dist.new_group()
    for _ in range(2):
        if rank == 0:
            with pytest.raises(ValueError, match="a part for each rank"):
                dist.reduce_scatter(make(), [make()], group=group)
        every_call(rank, group)
    for collective in (matrix.reduce_scatter, matrix.reduce_scatter_tensor, matrix.scatter):
        collective(make, group=group)
    work = dist.all_reduce(make(), group=group, async_op=True) if rank < 2 else None
    dist.all_gather_object(records := [None] * 3, netsum.torch.flight_record(), gloo)
    (work or dist.all_reduce(make(), group=group, async_op=True)).wait()
    *_, last = entries = pickle.loads(netsum.torch.flight_record())["entries"]
    dist.destroy_process_group(group)
    assert [entry["collective_seq_id"] for entry in entries] == list(range(11, 25))
    assert (last["state"], last["input_sizes"]) == ("completed", [[4, 5]])
    assert "flight_record" in [frame["name"] for frame in last["frames"][:3]]
    assert pickle.loads(records[0])["entries"][-1]["state"] == "started"
    if rank == 0 and find_spec("torch.distributed.flight_recorder"):
        *matched, stuck = analysed(records)
        assert [(each.pass_check, each.missing_ranks) for each in matched] == [(True, None)] * 13
        assert (stuck.collective_seq_id, stuck.missing_ranks) == (24, {2})
