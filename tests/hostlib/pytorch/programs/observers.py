"""What PyTorch's own tools see of three ranks' calls, beside what they see of Gloo's."""

import json
import tempfile
import time
from datetime import timedelta

import matrix
import pytest
import torch
import torch.distributed as dist
from matrix import ramp, ramp_sum
from torch.nn.parallel import DistributedDataParallel
from torch.profiler import profile, record_function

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
    return {e["name"]: (e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X"}


def names_and_shapes(rank, gloo):
    with torch.autograd.profiler.profile(record_shapes=True) as theirs:
        every_call(rank, gloo)
    with torch.autograd.profiler.profile(record_shapes=True) as ours:
        every_call(rank, None)
        matrix.reduce_scatter_tensor(make)
    *same, last = described(ours.function_events, "netsum")
    assert same == described(theirs.function_events, "gloo") and len(same) == 14
    assert last == ("reduce_scatter", [[12, 5]], True)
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
        found[backend] = described(profiler.events(), backend)
    assert found["netsum"] == found["gloo"]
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


def sequence_numbers(rank, gloo):
    def advance(group):
        before = group._get_sequence_number_for_group()
        every_call(rank, group)
        return group._get_sequence_number_for_group() - before

    assert advance(dist.group.WORLD) == advance(gloo) == 14
