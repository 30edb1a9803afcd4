"""Gradients in quarter precision, on three ranks. The manual's example runs here too."""

import contextlib
import functools
import inspect
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from bounded import fully_shard
from matrix import ramp, ramp_sum
from torch import nn
from torch.distributed._composable.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import netsum.torch
from netsum.torch.compression import registry
from netsum.torch.guard import Fault, Guard, Injector

sys.path.append(str(Path(__file__).parents[3]))
from docs.pages import example, run

SHAPE = 3, 2, 100, 100
"""Layers, and weights in each. Their 100 rows do not divide among three ranks."""
SIZE = 60_000
CHECKS = []
FSDP_HOOK = hasattr(FSDPModule, "set_custom_reduce_scatter")
"""Without it, as in PyTorch 2.5, only DDP is checked."""


def check(function):
    CHECKS.append(function)


class Layer(nn.Module):
    """Its gradients are its input, so a test chooses them. A weight with None goes unused."""

    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(torch.zeros(SHAPE[2:]) for _ in range(SHAPE[1]))

    def forward(self, total, wanted):
        pairs = zip(self.weights, wanted, strict=True)
        return total + sum((w * each.to(w.dtype)).sum() for w, each in pairs if each is not None)


class Model(nn.Sequential):
    def __init__(self, reentrant=False):
        super().__init__(*(Layer() for _ in range(SHAPE[0])))
        self.reentrant = reentrant

    def forward(self, wanted):
        total = torch.zeros((), requires_grad=True)
        for layer, own in zip(self, wanted, strict=True):
            step = functools.partial(layer, wanted=own)
            total = checkpoint(step, total, use_reentrant=True) if self.reentrant else step(total)
        return total


def ddp(dtype=torch.float32, **how):
    return DistributedDataParallel(Model().to(dtype), bucket_cap_mb=0.05, **how)


def fsdp(dtype=torch.float32, reentrant=False, mesh=None, **how):
    """The first layer is the root's, which FSDP2 reduces after the backward pass."""
    model = Model(reentrant).to(dtype)
    mesh = mesh or DeviceMesh.from_group(dist.group.WORLD, "cpu")
    for module in (model[1], model[2], model):
        fully_shard(module, mesh=mesh, **how)
    return model


def usable(*builds):
    return [build for build in builds if FSDP_HOOK or getattr(build, "func", build) is not fsdp]


def quartered(build, scaler=None):
    return (model := build()), netsum.torch.quarter(model, scaler=scaler)


def batch(step, rank=None):
    seed = 4 * step + (dist.get_rank() if rank is None else rank)
    return torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed))


def mean(step, ranks=range(3)):
    return sum(batch(step, rank) for rank in ranks) / len(ranks)


def gradients(model):
    found = [torch.zeros(SHAPE[2:]) if p.grad is None else p.grad for p in model.parameters()]
    whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in found]
    return torch.stack(whole).view(SHAPE).float()


def backward(model, wanted):
    model.zero_grad()
    model(wanted).backward()
    return gradients(model)


def error(found, expected):
    return float((found - expected).norm() / expected.norm())


def remainders(state):
    (own,) = state.state_dict().values()
    return torch.cat(list(own["remainders"].values()))


@contextlib.contextmanager
def sent():
    """Yields a list, which gets the bytes that this rank sent for each element of the model."""
    result, before = [], netsum.torch.stats()
    yield result
    after = netsum.torch.stats()
    assert after.switch_chunks > before.switch_chunks and after.gloo_calls == before.gloo_calls
    result.append((after.bytes_sent - before.bytes_sent) / SIZE)


def from_rank_0(value):
    dist.broadcast_object_list(values := [value])
    return values[0]


@check
def a_quarter_of_the_bytes_cross_the_switch(rank):
    for build in usable(ddp, functools.partial(fsdp, reshard_after_forward=False)):
        costs = []
        for model in (build(), quartered(build)[0]):
            for step in range(3):
                loss = model(batch(step))
                with sent() as cost:
                    loss.backward()
            costs += cost
        assert 0.6 < costs[1] < 0.35 * costs[0], costs
    dist.all_reduce(metric := ramp(rank, 10_000))
    assert torch.equal(metric, ramp_sum(10_000))


@check
def errors_do_not_add_up(rank):
    """Over 9 steps they would triple. DDP rebuilds its buckets after the first or the second."""
    builds = [ddp, fsdp, functools.partial(fsdp, reentrant=True)]
    builds += [functools.partial(ddp, gradient_as_bucket_view=True, static_graph=True)]
    for build in usable(*builds):
        model, _ = quartered(build)
        # The first step is the largest, so its remainder would show if it were lost.
        weights = [10] + [1] * 8
        missed = [backward(model, w * batch(s)) - w * mean(s) for s, w in enumerate(weights)]
        assert 0.001 < missed[-1].norm() / mean(8).norm() < 0.1
        assert sum(missed).norm() < missed[-1].norm()
        assert torch.equal(missed[-1], from_rank_0(missed[-1]))


@check
def buckets_overlap_the_pass_and_have_layers(rank):
    model, _ = quartered(ddp)
    for step in range(2):
        backward(model, batch(step))
    group = dist.group.WORLD._group
    with mock.patch.object(group, "all_reduce", wraps=group.all_reduce) as calls:
        loss = model(batch(2))
        # Rank 0 reaches the first layer while no other has begun, so no hook can have waited.
        if rank == 0:
            first = model.module[0].weights[0]
            first.register_hook(lambda _: [dist.send(torch.ones(1), r) for r in (1, 2)] and None)
        else:
            dist.recv(torch.ones(1), 0)
        loss.backward()
    assert [call.kwargs["layer"] for call in calls.call_args_list] == [3, 2, 1]


@check
def other_types(rank):
    for build in usable(ddp, fsdp):
        for dtype in (torch.float16, torch.bfloat16):
            model, state = quartered(functools.partial(build, dtype))
            assert error(backward(model, batch(0)), mean(0)) < 0.05 and remainders(state).any()
        model, state = quartered(functools.partial(build, torch.float64))
        assert error(backward(model, batch(0)), mean(0)) < 1e-6 and not remainders(state).any()
    if FSDP_HOOK:
        policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16)
        model, _ = quartered(functools.partial(fsdp, mp_policy=policy))
        assert error(backward(model, batch(0)), mean(0)) < 0.05
    # The sum of these is too large for a float16, and their mean is not.
    model, _ = quartered(functools.partial(ddp, torch.float16))
    assert error(backward(model, large := torch.full(SHAPE, 3e4)), large) < 0.05
    model, _ = quartered(lambda: DistributedDataParallel(nn.Embedding(4, 1, sparse=True)))
    model(torch.tensor([rank, 3])).sum().backward()
    assert error(model.module.weight.grad.to_dense()[:, 0], torch.tensor([1, 1, 1, 3]) / 3) < 1e-6


@check
def a_compiled_model_has_the_same_names_and_gradients(rank):
    plain, expected = quartered(lambda: DistributedDataParallel(Model()))
    model, state = quartered(
        lambda: torch.compile(DistributedDataParallel(Model()), backend="eager")
    )
    assert torch.equal(backward(model, batch(0)), backward(plain, batch(0)))
    torch.testing.assert_close(state.state_dict(), expected.state_dict(), rtol=0, atol=0)


@check
def accumulation(rank):
    for build in usable(ddp, fsdp):
        model, state = quartered(build)
        if build is fsdp:
            model.set_requires_gradient_sync(False)
        with model.no_sync() if build is ddp else contextlib.nullcontext():
            model(batch(0)).backward()
        assert not remainders(state).any()
        if build is fsdp:
            model.set_requires_gradient_sync(True)
        for step in (1, 2):
            model(batch(step)).backward()
        assert error(gradients(model), mean(0) + mean(1) + mean(2)) < 0.05


@check
def unused_parameters(rank):
    """FSDP2's calls have one size and other parameters, whose remainders must not be mixed up."""
    for build in usable(functools.partial(ddp, find_unused_parameters=True), fsdp):
        model, _ = quartered(build)
        for step, (used, weight) in enumerate([(0, 1000), (1, 1)]):
            wanted = [
                [weight * each[i] if i == used else None for i in (0, 1)] for each in batch(step)
            ]
            found = backward(model, wanted)
            assert not found[:, 1 - used].any()
        if build is fsdp:
            assert error(found[:, 1], mean(1)[:, 1]) < 0.05


@check
def join(rank):
    for model, initial in [(quartered(ddp)[0], True), (quartered(ddp)[0], False), (ddp(), False)]:
        with model.join(divide_by_initial_world_size=initial):
            for step in range(3 if rank else 1):
                found = backward(model, batch(step))
        if rank:
            assert error(found, mean(2, (1, 2)) * (2 / 3 if initial else 1)) < 0.05


@check
def a_skipped_step_leaves_nothing(rank):
    """The Inf is in one rank's shard of a call in the middle, and the other values are huge."""
    for build in usable(ddp, fsdp, functools.partial(fsdp, reentrant=True)):
        model, state = quartered(build)
        backward(model, batch(0))
        wanted = 1e6 * batch(1)
        if rank == 1:
            wanted[1, 0, 0, 0] = torch.inf
        assert backward(model, wanted)[1, 0, 0, 0] == torch.inf
        assert not remainders(state).any()
        assert error(backward(model, batch(2)), mean(2)) < 0.05
        assert remainders(state).any()


@check
def a_skipped_step_leaves_nothing_when_the_next_uses_other_layers(rank):
    """The last layer is reduced first. FSDP2 leaves it out when unused, and DDP may."""
    skipping = functools.partial(ddp, find_unused_parameters=True)
    if "skip_all_reduce_unused_params" in inspect.signature(DistributedDataParallel).parameters:
        skipping = functools.partial(skipping, skip_all_reduce_unused_params=True)
    for build in usable(skipping, fsdp):
        model, _ = quartered(build)
        wanted = 1e6 * batch(0)
        wanted[1, 0, 0, 0] = torch.inf
        backward(model, [*wanted[:2], (None, None)])
        last = batch(1)[2] if build is fsdp else (None, None)
        assert error(backward(model, [*batch(1)[:2], last])[:2], mean(1)[:2]) < 0.05


@check
def the_loss_scale_changes_nothing(rank):
    """A scale that grows by powers of two leaves every rounding as it was."""
    for build in usable(ddp, fsdp):
        scaler = torch.amp.GradScaler("cpu", init_scale=4, growth_interval=1)
        (model, _), (plain, _) = quartered(build, scaler), quartered(build)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        def scaled(wanted, model=model, scaler=scaler, optimizer=optimizer):
            model.zero_grad()
            scaler.scale(model(wanted)).backward()
            scaler.step(optimizer)
            scaler.update()
            return gradients(model)

        for step in range(3):
            assert torch.equal(scaled(batch(step)), backward(plain, batch(step)))
        assert scaler.get_scale() == 32
        scaler.update(2.0**-10)
        assert error(scaled(batch(3)), mean(3)) < 0.05


@check
def checkpoints(rank):
    folder = from_rank_0(rank or tempfile.mkdtemp())
    for number, build in enumerate(usable(ddp, functools.partial(ddp, static_graph=True), fsdp)):
        model, state = quartered(build)
        for step in range(3):
            backward(model, batch(step))
        dcp.save({"quarter": state}, checkpoint_id=(path := f"{folder}/{number}"))
        saved, kept = from_rank_0(state.state_dict()), remainders(state)
        expected = [backward(model, batch(step)) for step in (3, 4, 5)]

        model, state = quartered(build)
        dcp.load({"quarter": state}, checkpoint_id=path)
        for step, gradient in enumerate(expected, 3):
            assert torch.equal(backward(model, batch(step)), gradient)

        # Rank 0's alone was saved. Every rank loads it, or rank 0 alone does.
        for loads in (True, rank == 0):
            model, state = quartered(build)
            if loads:
                state.load_state_dict(saved)
            assert torch.equal(remainders(state), kept * (rank == 0))
            assert error(backward(model, batch(3)), mean(3)) < 0.05

        state.load_state_dict({"rank 0 of 2": saved["rank 0 of 3"]})
        assert not remainders(state).any()
        assert error(backward(model, batch(4)), mean(4)) < 0.05

    model, state = quartered(build)
    with mock.patch("netsum.torch.compression.feedback._owner", return_value="rank 3 of 4"):
        planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
        dcp.load({"quarter": state}, checkpoint_id=path, planner=planner)
    assert not remainders(state).any()
    _, other = quartered(lambda: DistributedDataParallel(nn.Linear(2, 2)))
    for wrong, cause in [(state.state_dict(), "another model's"), (model.state_dict(), "no state")]:
        with pytest.raises(ValueError, match=cause):
            other.load_state_dict(wrong)
    dist.barrier()
    if rank == 0:
        shutil.rmtree(folder)


@check
def the_guard_rolls_the_feedback_back(rank):
    results = []
    for faulty in (False, True):
        model, _ = quartered(ddp)
        optimizer = torch.optim.Adam(model.parameters())
        fault = Fault("optimizer", "1.weights.0", step=5, value=1e17)
        injected = faulty and rank == 1
        injector = Injector(model, optimizer, fault) if injected else contextlib.nullcontext()
        with injector, Guard(model, optimizer) as guard:
            for wanted in guard.steps(map(batch, range(8))):
                backward(model, wanted)
                optimizer.step()
        assert len(guard.alarms) == faulty
        results.append(nn.utils.parameters_to_vector(model.parameters()))
    assert torch.equal(*results)


@check
def the_manuals_example(rank):
    folder = from_rank_0(rank or tempfile.mkdtemp())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        names = run(example("docs/training.md", "netsum.torch.quarter("))
    assert remainders(names["feedback"]).any()
    dist.barrier()
    if rank == 0:
        shutil.rmtree(folder)


@check
def refusals(rank):
    gloo = dist.new_group(backend="gloo")
    hooked, twice = ddp(), quartered(ddp)[0]
    hooked.register_comm_hook(None, fp16_compress_hook)
    for model, cause in [
        (Model(), "is neither"),
        (ddp(process_group=gloo), "this model's is gloo"),
        (hooked, "has fp16_compress_hook"),
        (twice, "already"),
    ]:
        with pytest.raises(ValueError, match=cause):
            netsum.torch.quarter(model)


def need_the_hook():
    if not FSDP_HOOK:
        pytest.skip("this PyTorch's FSDP2 takes no custom reduce-scatter")


@check
def refusals_of_fsdp2(rank):
    need_the_hook()
    gloo, custom = dist.new_group(backend="gloo"), fsdp()
    custom[1].set_custom_reduce_scatter(object())
    mesh = init_device_mesh("cpu", (3, 1), mesh_dim_names=("data", "tensor"))
    split = parallelize_module(nn.Linear(6, 6), mesh["tensor"], ColwiseParallel())
    for model, cause in [
        (fsdp(mesh=DeviceMesh.from_group(gloo, "cpu")), "this model's is gloo"),
        (custom, "one custom reduce-scatter"),
        (fsdp(mesh=mesh), "HSDP"),
        (fully_shard(nn.Sequential(nn.LayerNorm(6), split), mesh=mesh["data"]), "tensor parallel"),
    ]:
        with pytest.raises(ValueError, match=cause):
            netsum.torch.quarter(model)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match="lacks"):
        patch.delattr(FSDPModule, "set_custom_reduce_scatter")
        netsum.torch.quarter(fsdp())
    model, _ = quartered(fsdp)
    model[2].set_gradient_divide_factor(2.0)
    with pytest.raises(ValueError, match="set_force_sum_reduction_for_comms"):
        backward(model, batch(0))


@check
def an_fsdp2_with_other_internals_is_refused(rank):
    need_the_hook()
    model = fsdp()
    del model._get_fsdp_state()._fsdp_param_group._reduce_scatter_comm
    with pytest.raises(ValueError, match="does not know how PyTorch"):
        netsum.torch.quarter(model)
    model, _ = quartered(fsdp)
    hook = model._get_fsdp_state()._fsdp_param_group._reduce_scatter_comm
    with pytest.raises(RuntimeError, match="does not know how PyTorch"):
        hook(torch.empty(6800), torch.ones(20_400), dist.group.WORLD, dist.ReduceOp.AVG)


@check
def the_variable_alone_warns(rank):
    with (
        mock.patch.dict(os.environ, NETSUM_PRECISION="quarter"),
        mock.patch("logging.Logger.warning") as warning,
    ):
        registry._read_environment.cache_clear()
        group = dist.new_group()
        dist.all_reduce(metric := ramp(rank, 10_000), group=group)
        assert torch.equal(metric, ramp_sum(10_000)) and not warning.called
        model = ddp(process_group=group)
        for step in range(2):
            assert error(backward(model, batch(step)), mean(step)) < 1e-5
    (call,) = warning.call_args_list
    assert "netsum.torch.quarter(model)" in call.args[0]


def lossy_only_on(switch):
    """It runs in shared memory and over Gloo too."""
    for build in usable(ddp, fsdp):
        model, state = quartered(build)
        for step in range(2):
            missed = error(backward(model, batch(step)), mean(step))
            assert 0.001 < missed < 0.05 if switch else missed < 1e-6
        assert remainders(state).any() == switch


def over_hosts(rank):
    """Of four ranks, the first two share a host, whose leader keeps the feedback for both."""
    for build in usable(ddp, fsdp):
        model, state = quartered(build)
        missed = [backward(model, batch(step)) - mean(step, range(4)) for step in range(4)]
        assert 0.001 < missed[-1].norm() / mean(3, range(4)).norm() < 0.05
        assert sum(missed).norm() < missed[-1].norm()
        assert remainders(state).any() == (rank != 1)
