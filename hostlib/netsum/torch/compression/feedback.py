"""Error feedback: what this rank has yet to send of each parameter's gradient."""

import logging
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

LOSSY = (torch.float32, torch.float16, torch.bfloat16)
_OWNER = re.compile(r"rank \d+ of \d+")
_CALLS, _BUCKET, _PLACE = range(3)
_NO_SCALE = 0.0


class Scaler(Protocol):
    """What scales the loss, as a GradScaler does."""

    def get_scale(self) -> float: ...


def largest(values: Tensor, groups: Iterable[dist.ProcessGroup], device: torch.device) -> Tensor:
    """Returns the maximum over the ranks of these groups."""
    values = values.to(device)
    for group in groups:
        dist.all_reduce(values, dist.ReduceOp.MAX, group)
    return values.cpu()


def has_overflowed(gradients: Tensor) -> bool:
    """Whether any is Inf or NaN. Unlike isfinite, it allocates nothing."""
    return bool(gradients.numel()) and not all(map(torch.isfinite, torch.aminmax(gradients)))


class Feedback:
    """This rank's remainders, by parameter, and the counts from which each call's seed comes.

    Save and load it as an optimizer is. Neither is a collective, and neither may overlap a
    backward pass. `scaler` may be set at any time between steps.
    """

    def __init__(
        self, sizes: Mapping[str, int], trainable: Iterable[str], scaler: Scaler | None
    ) -> None:
        """sizes has the elements that each parameter takes in a call, with any padding."""
        self.scaler = scaler
        self.overflowed = False
        """Whether this backward pass gave an Inf or NaN, so that its step will be skipped."""
        self._sizes, self._trainable = dict(sizes), set(trainable)
        self._indices = {name: index for index, name in enumerate(sizes)}
        self._history = np.zeros((len(sizes), 3), np.int64)
        """For each parameter: its calls so far, and its bucket and its place in the last one."""
        self._remainders: dict[str, Tensor] = {}
        """Views of the buckets. A parameter that is not here has zeros."""
        self._buckets: dict[tuple[str, ...], Tensor] = {}
        self._scale, self._agreed = _NO_SCALE, False

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy, under a key that names this rank and the world size.

        No other rank has that key, so a distributed checkpoint keeps every rank's.
        """
        remainders = {
            name: torch.zeros(size, dtype=torch.float32, device="cpu")
            for name, size in self._sizes.items()
            if name in self._trainable or name in self._remainders
        }
        if not self.overflowed:
            for name, remainder in self._remainders.items():
                remainders[name].view_as(remainder).copy_(remainder)
        history = torch.from_numpy(self._history.copy())
        return {_owner(): {"remainders": remainders, "history": history, "scale": self._scale}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes this rank's part. If there is none, as in another rank's, it starts from zeros.

        Raises ValueError, and changes nothing, for the state of another model.
        """
        if not state or not all(_OWNER.fullmatch(str(key)) for key in state):
            raise ValueError(f"this is no state of quarter precision: it has {list(state)[:3]}")
        if own := state.get(_owner()):
            self._check(own)
        else:
            logging.getLogger("netsum").warning(
                "netsum: %s starts with no error feedback, since the checkpoint has that of %s",
                _owner(),
                ", ".join(state),
            )
        self._clear()
        self._history[:] = own["history"].cpu().numpy() if own else 0
        self._scale, self._agreed = float(own["scale"]) if own else _NO_SCALE, False
        for name, saved in own["remainders"].items() if own else ():
            self._remainders[name] = saved.to("cpu", torch.float32, copy=True)

    def agree(self, groups: Iterable[dist.ProcessGroup], device: torch.device) -> None:
        """At the start and after a load, gives every rank the history of any that has one."""
        if not self._agreed:
            self._history[:] = largest(torch.from_numpy(self._history), groups, device).numpy()
            self._agreed = True

    def forget_overflow(self) -> None:
        """Between passes, drops every remainder if the last pass overflowed.

        Its finite gradients were never applied either, and may have been huge.
        """
        if self.overflowed:
            self._clear()

    def follow_scale(self) -> None:
        """Between passes, puts the remainders in the units of the coming gradients."""
        scale = float(self.scaler.get_scale()) if self.scaler else _NO_SCALE
        if _NO_SCALE < self._scale < scale:
            for remainder in self._remainders.values():
                remainder.mul_(scale / self._scale)
        elif scale != self._scale:
            # A scale falls when a step is skipped, perhaps for an Inf outside this model.
            self._clear()
        self._scale = scale

    def take(self, names: tuple[str, ...], parts: int = 1) -> tuple[Tensor, int]:
        """Returns the feedback and the seed for a call on these parameters' gradients.

        The call's input has equal parts, and each has a slice of every parameter in turn.
        """
        if names not in self._buckets:
            self._arrange(names, parts)
        indices = [self._indices[name] for name in names]
        self._history[indices, _CALLS] += 1
        self._history[indices, _BUCKET] = indices[0]
        self._history[indices, _PLACE] = range(len(names))
        seed = zlib.crc32(f"{indices[0]} {self._history[indices[0], _CALLS]}".encode())
        return self._buckets[names], seed

    def drop(self, names: Iterable[str]) -> None:
        """Forgets the remainders of these parameters."""
        self._release(dropped := self._remainders.keys() & names)
        for name in dropped:
            del self._remainders[name]

    def last_buckets(self, names: Sequence[str]) -> list[tuple[str, ...]]:
        """Divides these parameters as their last calls did, in this run or the one it resumes."""
        rows = {name: self._history[self._indices[name]] for name in names}
        buckets: dict[int, list[str]] = {}
        for name in sorted(names, key=lambda name: rows[name][_PLACE]):
            buckets.setdefault(rows[name][_BUCKET], []).append(name)
        return [tuple(bucket) for bucket in buckets.values()]

    def _arrange(self, names: tuple[str, ...], parts: int) -> None:
        widths = [self._sizes[name] // parts for name in names]
        bucket = torch.zeros(parts, sum(widths), dtype=torch.float32, device="cpu")
        for name, view in zip(names, bucket.split_with_sizes(widths, 1), strict=True):
            if name in self._remainders:
                view.copy_(self._remainders[name].reshape(view.shape))
            self._remainders[name] = view
        self._release(set(names))
        self._buckets[names] = bucket.view(-1)

    def _release(self, names: set[str]) -> None:
        self._buckets = {key: each for key, each in self._buckets.items() if names.isdisjoint(key)}

    def _clear(self) -> None:
        self._remainders, self._buckets, self.overflowed = {}, {}, False

    def _check(self, own: Mapping[str, Any]) -> None:
        for name, saved in own["remainders"].items():
            if saved.numel() != self._sizes.get(name):
                raise ValueError(
                    f"the saved feedback is another model's: this one has no parameter {name!r} "
                    f"that takes {saved.numel()} elements"
                )
        if (count := len(own["history"])) != len(self._sizes):
            raise ValueError(
                f"the saved feedback is another model's: it has {count} parameters, "
                f"and this one has {len(self._sizes)}"
            )


def _owner() -> str:
    return f"rank {dist.get_rank()} of {dist.get_world_size()}"
