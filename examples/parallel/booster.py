"""Colossal-AI's own Booster, on CPUs: data parallelism, tensor parallelism inside each pair of
ranks, ZeRO 1 and 2, and Gemini. docs/frameworks.md says what else does and does not run.

    netsum run -n 2 -- python examples/parallel/booster.py

Colossal-AI 0.5.0 pins old releases of many packages, so give it an environment of its own. From
this checkout:

    micromamba create -y -p ~/colossal -c conda-forge python=3.11 pytorch-cpu=2.5.1 pip
    ~/colossal/bin/pip install --no-deps --no-build-isolation colossalai==0.5.0
    ~/colossal/bin/pip install --no-deps peft==0.13.2 accelerate==1.2.1 galore-torch bitsandbytes
    ~/colossal/bin/pip install transformers==4.51.3 psutil einops click contexttimer ninja .

Its test runs when NETSUM_COLOSSALAI_PYTHON names that Python.
"""

import contextlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from colossalai.accelerator import BaseAccelerator, CpuAccelerator, set_accelerator
from colossalai.booster import Booster
from colossalai.booster.plugin import (
    GeminiPlugin,
    HybridParallelPlugin,
    LowLevelZeroPlugin,
    Plugin,
    TorchDDPPlugin,
)
from colossalai.device.device_mesh import DeviceMesh
from colossalai.kernel.kernel_loader import CPUAdamLoader
from colossalai.nn.optimizer import CPUAdam
from colossalai.shardformer.layer import Linear1D_Col, Linear1D_Row
from colossalai.shardformer.policies.base_policy import (
    ModulePolicyDescription,
    Policy,
    SubModuleReplacementDescription,
)
from launch import main
from torch import nn
from transformer import Block, batches, build, fit, sgd


class Cpu(CpuAccelerator):  # type: ignore[misc]
    """Answers the calls that Colossal-AI's own accelerator refuses on a CPU.

    colossalai.launch() takes its backend from here. ZeRO and Gemini insist on the name "cuda".
    """

    def __init__(self, name: str = "cpu") -> None:
        BaseAccelerator.__init__(self, name, communication_backend="netsum", is_synchronous=True)

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def Stream(self, *arguments: object, **options: object) -> torch.cpu.Stream:
        return torch.cpu.Stream()

    current_stream = Stream

    def stream(self, stream_: object) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def synchronize(self, device: object = None) -> None:
        pass


class NoAdamKernel:
    """CPUAdam loads a kernel that needs CUDA to build, and for bfloat16 never calls it."""

    def is_available(self) -> bool:
        return not torch.cuda.is_available()

    def assert_compatible(self) -> None:
        pass

    def load(self) -> SimpleNamespace:
        return SimpleNamespace(CPUAdamOptimizer=lambda *settings: None)


CPUAdamLoader.register_extension(NoAdamKernel)


class SplitBlocks(Policy):  # type: ignore[misc]
    """Tells Colossal-AI which of a block's layers to cut by columns, and which by rows."""

    def module_policy(self) -> dict[type, Any]:
        columns = dict.fromkeys(("query", "key", "value", "mlp[0]"), Linear1D_Col)
        rows = dict.fromkeys(("out", "mlp[2]"), Linear1D_Row)
        layers = [SubModuleReplacementDescription(*pair) for pair in (columns | rows).items()]
        return {Block: ModulePolicyDescription(sub_module_replacement=layers)}

    def config_sanity_check(self) -> None:
        pass

    def preprocess(self) -> Any:
        return self.model

    def postprocess(self) -> Any:
        return self.model


def boost(
    plugin: Plugin,
    data: dist.ProcessGroup | None = None,
    optimize: Callable[[nn.Module], torch.optim.Optimizer] = sgd,
) -> list[float]:
    """The ranks of `data`, or of the world, share each batch."""
    booster = Booster(plugin=plugin)
    model = build()
    model, optimizer, *_ = booster.boost(model, optimize(model))
    mine = batches(dist.get_rank(data), dist.get_world_size(data))
    return fit(model, optimizer, mine, lambda loss: booster.backward(loss, optimizer))


def torch_ddp() -> list[float]:
    return boost(TorchDDPPlugin())


def hybrid_parallel() -> list[float]:
    set_accelerator(Cpu())
    # Colossal-AI finds a group's device from the name of its backend, in a table of its own.
    DeviceMesh._DIST_BACKEND["cpu"] = "netsum"
    plugin = HybridParallelPlugin(
        tp_size=2, pp_size=1, precision="fp32", custom_policy=SplitBlocks()
    )
    return boost(plugin, plugin.dp_group)


def _zero(stage: int) -> list[float]:
    set_accelerator(Cpu("cuda"))
    # Overlap needs CUDA's streams.
    return boost(LowLevelZeroPlugin(stage, precision="fp32", overlap_communication=False))


def zero_1() -> list[float]:
    return _zero(1)


def zero_2() -> list[float]:
    return _zero(2)


def adam(model: nn.Module) -> torch.optim.Optimizer:
    """Gemini takes only Colossal-AI's own Adam."""
    optimizer: torch.optim.Optimizer = CPUAdam(model.parameters(), lr=0.003)
    return optimizer


def gemini() -> list[float]:
    set_accelerator(Cpu("cuda"))
    # Gemini drops a shard that it moves to the CPU, so each rank keeps its chunks whole.
    whole = {dist.get_world_size(): {"chunk_size": 2**15, "keep_gathered": True}}
    plugin = GeminiPlugin(whole, precision="bf16", enable_async_reduce=False)
    return boost(plugin, optimize=adam)


if __name__ == "__main__":
    main(torch_ddp, hybrid_parallel, zero_1, zero_2, gemini, world_sizes=(2, 4, 8, 16))
