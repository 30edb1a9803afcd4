"""A rank on one of apart.py's hosts, with nothing of netsum's set. It prints facts as JSON."""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import time
import warnings
from datetime import timedelta
from pathlib import Path
from unittest import mock

import checks
import grpc
import matrix
import pytest
import quarter
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel

import netsum
import netsum.torch
from netsum.torch import versions
from netsum.torch.bootstrap import private_fabric
from netsum_protocol import wire
from netsum_protocol.channel import Credentials, connect, token_digest
from netsum_protocol.v1 import controller_pb2 as pb

TIMEOUT = timedelta(seconds=60)
NOT_OVER_GLOO = {
    # They count chunks or shared memory.
    "sub_groups_have_their_own_sums_in_one_job",
    "functional_collectives_on_a_mesh",
    "a_compiled_graph_holds_its_collectives",
    "a_dtensor_goes_from_any_placement_to_any_other",
    "ddp_gives_gloos_gradients_and_orders_its_buckets",
    "a_group_costs_fewer_threads_and_descriptors_than_gloos",
    # Gloo neither compares the ranks' calls nor tells of an abort.
    "a_mismatch_fails_the_work_and_its_future",
    "calls_free_their_tensors_by_reference_count",
    "ctrl_c_as_a_call_is_queued_leaves_no_warning",
    "an_aborted_group_fails_its_calls",
}


def say(**facts):
    facts |= {"scene": sys.argv[1], "rank": int(os.environ["RANK"])}
    os.write(1, (json.dumps(facts) + "\n").encode())


def carrier(group=None):
    """What carried a sum that came out right."""
    ranks = dist.get_process_group_ranks(group := group or dist.group.WORLD)
    dist.all_reduce(tensor := matrix.ramp(dist.get_rank(), 99999), group=group)
    assert tensor.equal(matrix.ramp_sum(99999, ranks=ranks))
    counts = netsum.torch.stats(group)
    (name,) = (n for n in ("switch", "shared_memory", "gloo") if vars(counts)[f"{n}_calls"])
    return name


def pairs():
    groups = {str(ranks): dist.new_group(ranks) for ranks in ([0, 1], [1, 2])}
    return {name: carrier(group) for name, group in groups.items() if dist.get_rank(group) >= 0}


def listening():
    lines = subprocess.check_output(["ss", "-Hlntu"], text=True).splitlines()
    return {line.split()[4] for line in lines}


def stranger(access):
    """The status of every call for one who has read the store, and tries a digest from it."""
    store = dist.distributed_c10d._get_default_store()._underlying_non_prefix_store
    if hasattr(store, "list_keys"):  # PyTorch 2.5 cannot list them.
        public = " ".join(store.get(key).decode(errors="ignore") for key in store.list_keys())
        assert access.controller in public and access.credentials.token not in public
    codes = set()
    for token in ("", token_digest(access.credentials.token)):
        with connect(
            access.controller, Credentials(token, access.credentials.authority)
        ) as channel:
            for method in pb.DESCRIPTOR.services_by_name["Controller"].methods:
                call = channel.stream_stream(f"/netsum.v1.Controller/{method.name}")
                try:
                    next(call(iter([b""]), timeout=30))
                    codes.add("OK")
                except grpc.RpcError as error:
                    codes.add(error.code().name)
    return sorted(codes)


def freed_after_a_mismatch():
    gc.disable()
    tensor = torch.ones(9 + dist.get_rank())
    storage = StorageWeakRef(tensor.untyped_storage())
    with pytest.raises(netsum.MismatchError):
        dist.all_reduce(tensor)
    del tensor
    dist.barrier()
    freed = storage.expired()
    gc.enable()
    return freed


def plain():
    """Rank 0 is killed in the first attempt."""
    before, mark = listening(), Path(os.environ["TMPDIR"]).with_name("restarted")
    first = not mark.exists()  # Each host counts restarts in its own way.
    if versions.is_before("2.6"):  # Its stores have that count in their keys, on any backend.
        os.environ["TORCHELASTIC_RESTART_COUNT"] = str(int(not first))
    dist.init_process_group("netsum", timeout=TIMEOUT)
    access = dist.group.WORLD._member._job._access
    if first:
        say(first=carrier())
        mark.touch()
        dist.barrier()
        if dist.get_rank() == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        dist.barrier()
    with netsum.Client(access.controller, access.credentials) as client:
        say(words=client.status().words, controller=access.controller, name=socket.gethostname())
        try:
            client.set_policy("fair")
        except netsum.ControllerError as error:
            say(control=str(error))
    say(carrier=carrier(), pairs=pairs(), switches=len(netsum.torch.stats().chunks_by_switch))
    say(listening=sorted(listening() - before), freed=freed_after_a_mismatch())
    say(quarter=checks.outcome(quarter.over_hosts)[-2000:])
    if dist.get_rank() == 3:
        say(stranger=stranger(access))
    dist.barrier()
    dist.destroy_process_group()


def killed():
    """With no launcher to end them, the others learn it from netsum, a while after the event."""
    dist.init_process_group("netsum", timeout=TIMEOUT)
    job = dist.group.WORLD._member._job
    if dist.get_rank() == 0:
        job._fabric._process.terminate()  # As a scheduler does, to ask for a checkpoint.
    say(carrier=carrier(), controller=job._access.controller)
    others = dist.new_group([1, 2], timeout=TIMEOUT)
    dist.barrier()
    if dist.get_rank() == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(6)  # Longer than a lease.
    with netsum.Client(job._access.controller, job._access.credentials) as client:
        say(served=bool(client.status().jobs))
    whole = torch.zeros(200_000)
    dist.all_gather_into_tensor(whole, torch.ones(100_000), others)  # The store has gone.
    say(gathered=whole.sum().item())
    try:
        carrier()
    except netsum.PeerLostError as error:
        say(lost=error.ranks)
    os.kill(os.getpid(), signal.SIGKILL)


def fabric_killed():
    dist.init_process_group("netsum", timeout=TIMEOUT)
    unused = dist.new_group(timeout=timedelta(seconds=8))
    dist.barrier()
    if dist.get_rank() == 0:
        dist.group.WORLD._member._job._fabric._process.kill()
    say(carriers=[carrier(), carrier(unused), carrier(dist.new_group())])
    dist.destroy_process_group()


def one_machine():
    """Ranks that share a loopback, and would share memory but for their hosts' names."""
    dist.init_process_group("netsum", timeout=TIMEOUT)
    with pytest.raises(netsum.MismatchError):
        dist.broadcast(torch.ones(100_000 + dist.get_rank()), 0)
    say(carrier=carrier())
    dist.destroy_process_group()


def under_gloo():
    dist.init_process_group("gloo", timeout=TIMEOUT)
    say(carrier=carrier(group := dist.new_group(backend="netsum", timeout=TIMEOUT)))
    for length in (9, 300_000):

        def make(salt=0, length=length):
            return matrix.data(torch.int16, (length, 2), salt).t()

        for move in (matrix.broadcast, matrix.all_gather, matrix.all_gather_into_tensor):
            ours = move(make, group=group)
            theirs = move(lambda salt=0, make=make: make(salt).int().contiguous())
            assert all(a.int().equal(b) for a, b in zip(ours, theirs, strict=True))
    counts = netsum.torch.stats(group)
    say(moves=[counts.switch_calls, counts.gloo_calls])
    dist.destroy_process_group()


def numbers():
    """What Gloo does not give by itself."""
    rank, found = dist.get_rank(), []
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        for op in (dist.ReduceOp.MAX, dist.ReduceOp.MIN):
            tensor = torch.tensor([float("nan") if rank == 1 else 1, rank - 2], dtype=dtype)
            dist.all_reduce(tensor, op)
            found.append(str(tensor.tolist()))
    dist.all_reduce(large := torch.tensor(60000.0, dtype=torch.float16), dist.ReduceOp.AVG)
    wide = torch.tensor([2**63 + 5 if rank else 1], dtype=torch.uint64)
    dist.all_reduce(wide, dist.ReduceOp.MAX)
    return [*found, large.item(), wide.item()]


def everything():
    dist.init_process_group("netsum", timeout=TIMEOUT)
    say(carrier=carrier(), pairs=pairs(), numbers=numbers())
    checks.GLOO = gloo = dist.new_group(backend="gloo", timeout=TIMEOUT)
    skipped = ("shared", "switch", *NOT_OVER_GLOO)
    for check in (each for each in checks.CHECKS if not each.__name__.startswith(skipped)):
        say(**{f"check {check.__name__}": checks.outcome(check)[-2000:]})
    rows = [row for row in matrix.run(gloo) if not row["gloo_refusal"]]
    say(cases=len(rows), wrong=[row["case"] for row in rows if not row["agrees"]][:20])
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    model(torch.tensor([3.0 * dist.get_rank()])).backward()
    say(gradient=model.module.weight.grad.item())
    dist.destroy_process_group()


def twice():
    for _ in range(2):
        brief()


def brief():
    dist.init_process_group("netsum", timeout=TIMEOUT)
    say(carrier=carrier())
    dist.destroy_process_group()


def broken():
    with mock.patch.object(private_fabric, "_PROGRAM", os.devnull):
        twice()


def too_many():
    with mock.patch.object(wire, "MAX_WORLD_SIZE", 1):
        brief()


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)
    globals().get(sys.argv[1], brief)()
