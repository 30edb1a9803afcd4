"""Colossal-AI's own Booster: TorchDDPPlugin, and then HybridParallelPlugin with tensor parallelism
inside each pair of ranks and data parallelism across the pairs.

    netsum run -n 2 -- python examples/parallel/booster.py

It needs Colossal-AI 0.5.0, and so PyTorch 2.5.1 or older. colossalai.launch() ignores the backend
it is given, so init_process_group() is called in its place.

Give it an environment of its own. Without a GPU, from this checkout:

    micromamba create -y -p ~/colossal -c conda-forge python=3.11 pytorch-cpu=2.5.1 pip
    ~/colossal/bin/pip install --no-deps --no-build-isolation colossalai==0.5.0
    ~/colossal/bin/pip install --no-deps peft==0.13.2 accelerate==1.2.1 galore-torch bitsandbytes
    ~/colossal/bin/pip install transformers==4.51.3 psutil einops click contexttimer ninja .

Its test runs when NETSUM_COLOSSALAI_PYTHON names that Python. On an overloaded machine the test has
stalled for minutes, for a reason that is not known.

Tensor parallelism also needs the entry in DeviceMesh._DIST_BACKEND below, and on a CPU, SeededCpu.

These plugins have run on two CPU ranks, and none on a GPU:

- TorchDDPPlugin, HybridParallelPlugin with data or tensor parallelism, and MoeHybridParallelPlugin
  with ep_size=1 give the losses of one process.
- HybridParallelPlugin's split_gather sequence parallelism runs, with other losses. Gloo gives the
  same ones once it is given a reduce-scatter, so the difference is Colossal-AI's.
- These fail on a CPU, on Gloo too: pipelines (they call is_hccl_available), LowLevelZeroPlugin,
  TorchFSDPPlugin and the policy for GPT-2 (they need CUDA), and GeminiPlugin (it needs streams).
"""

from typing import Any

import torch
import torch.distributed as dist
from colossalai.accelerator import CpuAccelerator, set_accelerator
from colossalai.booster import Booster
from colossalai.booster.plugin import HybridParallelPlugin, Plugin, TorchDDPPlugin
from colossalai.device.device_mesh import DeviceMesh
from colossalai.shardformer.layer import Linear1D_Col, Linear1D_Row
from colossalai.shardformer.policies.base_policy import (
    ModulePolicyDescription,
    Policy,
    SubModuleReplacementDescription,
)
from launch import main
from transformer import Block, batches, build, fit, sgd


class SeededCpu(CpuAccelerator):  # type: ignore[misc]
    """The tensor-parallel layers call these two, and Colossal-AI's own raise on a CPU."""

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)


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


def boost(plugin: Plugin, data: dist.ProcessGroup | None) -> list[float]:
    """The ranks of `data`, or of the world, share each batch."""
    booster = Booster(plugin=plugin)
    model = build()
    model, optimizer, *_ = booster.boost(model, sgd(model))
    mine = batches(dist.get_rank(data), dist.get_world_size(data))
    return fit(model, optimizer, mine, lambda loss: booster.backward(loss, optimizer))


def torch_ddp() -> list[float]:
    return boost(TorchDDPPlugin(), None)


def hybrid_parallel() -> list[float]:
    set_accelerator(SeededCpu())
    # Colossal-AI finds a group's device from the name of its backend, in a table of its own.
    DeviceMesh._DIST_BACKEND["cpu"] = "netsum"
    plugin = HybridParallelPlugin(
        tp_size=2, pp_size=1, precision="fp32", custom_policy=SplitBlocks()
    )
    return boost(plugin, plugin.dp_group)


if __name__ == "__main__":
    main(torch_ddp, hybrid_parallel, world_sizes=(2, 4, 8, 16))
