"""Quarter precision as a communication hook of DistributedDataParallel."""

import weakref

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import GradBucket
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from netsum.torch.backend import ProcessGroupNetsum
from netsum.torch.compression.feedback import LOSSY, Feedback, Scaler, has_overflowed
from netsum.torch.compression.models import netsum_group, plain_name


def install(model: DistributedDataParallel, scaler: Scaler | None) -> Feedback:
    netsum_group(model.process_group)
    if model._use_python_reducer or model._delay_all_reduce_all_params:
        raise ValueError(
            'quarter precision needs DDP\'s buckets, and there are none with "python_reducer" or '
            "when every parameter's all-reduce is delayed"
        )
    if model._comm_hooks:
        raise ValueError(
            "DDP takes one communication hook, and this model has "
            f"{model._comm_hooks[0][0].__qualname__}"
        )
    hook = _Hook(model, scaler)

    def quarter(_: None, bucket: GradBucket) -> Future[Tensor]:
        return hook.reduce(bucket)

    model.register_comm_hook(None, torch.compiler.disable(quarter))  # type: ignore[no-untyped-call]
    return hook.feedback


class _Hook:
    def __init__(self, model: DistributedDataParallel, scaler: Scaler | None) -> None:
        # The model's C++ holds the hook, where the garbage collector would not see a cycle.
        self._model = weakref.proxy(model)
        named = {plain_name(name): each for name, each in model.module.named_parameters()}
        self._names = {parameter: name for name, parameter in named.items()}
        sizes = {name: parameter.numel() for name, parameter in named.items()}
        self.feedback = Feedback(sizes, (n for n in named if named[n].requires_grad), scaler)
        self._passes = self._contributors = self._last_index = 0

    def reduce(self, bucket: GradBucket) -> Future[Tensor]:
        """Starts to average a bucket in place."""
        group, buffer = netsum_group(self._model.process_group), bucket.buffer()
        # With skip_all_reduce_unused_params, a pass may begin after the first bucket.
        if not self._passes or bucket.index() <= self._last_index:
            self._begin_pass(group, buffer.device)
        self._last_index = bucket.index()
        parameters = bucket.parameters()
        names = tuple(self._names[parameter] for parameter in parameters)
        if not group.uses_switch or buffer.is_sparse or parameters[0].dtype not in LOSSY:
            self.feedback.drop(names)
            return self._exactly(group, buffer)
        # DDP begins with one bucket, and divides it once it has seen the order of the gradients.
        # Until then a resumed run uses its checkpoint's buckets, which decide the rounding.
        early = self._passes <= 1 + self._model.static_graph
        calls = self.feedback.last_buckets(names) if early else [names]
        if calls == [names]:
            return self._finish([self._start(group, buffer, names)], buffer, [])
        sizes = [parameter.numel() for parameter in parameters]
        places = dict(zip(names, buffer.split_with_sizes(sizes), strict=True))
        works, copies = [], list[tuple[Tensor, Tensor]]()
        for call in calls:
            row = torch.cat(views := [places[name] for name in call])
            copies += zip(views, row.split_with_sizes([len(v) for v in views]), strict=True)
            works.append(self._start(group, row, call))
        return self._finish(works, buffer, copies)

    def _begin_pass(self, group: ProcessGroupNetsum, device: torch.device) -> None:
        self.feedback.agree([group], device)
        self.feedback.forget_overflow()
        self.feedback.follow_scale()
        self._passes, self._contributors = self._passes + 1, group.size()
        if not getattr(self._model, "_divide_by_initial_world_size", True):
            # DDP leaves the division to a hook. A rank that has joined is in no backward pass.
            active = torch.tensor(int(torch._C._current_graph_task_id() >= 0), device="cpu")
            dist.all_reduce(active, group=group)
            self._contributors = int(active)

    def _exactly(self, group: ProcessGroupNetsum, buffer: Tensor) -> Future[Tensor]:
        work = group.allreduce([buffer.div_(self._contributors)])
        if group.uses_switch:
            return self._finish([work], buffer, [])
        return work.get_future().then(lambda done: done.value()[0])

    def _start(self, group: ProcessGroupNetsum, row: Tensor, names: tuple[str, ...]) -> dist.Work:
        if self._contributors != group.size():
            row.mul_(group.size() / self._contributors)
        return group.allreduce_quarter(row, "avg", *self.feedback.take(names))

    def _finish(
        self, works: list[dist.Work], buffer: Tensor, copies: list[tuple[Tensor, Tensor]]
    ) -> Future[Tensor]:
        def finish(_: object) -> Tensor:
            for work in works:
                work.wait()
            for place, result in copies:
                place.copy_(result)
            if has_overflowed(buffer._values() if buffer.is_sparse else buffer):
                self.feedback.overflowed = True
            return buffer

        return works[-1].get_future().then(finish)
