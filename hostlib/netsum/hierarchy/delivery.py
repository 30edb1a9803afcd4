"""Where the pieces of a reduction's result go: to which hosts, and into which rank's arrays."""

from collections.abc import Callable

import numpy as np

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call
from netsum.collectives.descriptors import Collective
from netsum.hierarchy.concatenation import Concatenation
from netsum.hierarchy.flat import as_reals
from netsum.hierarchy.stages import Stages


class Delivery:
    """One rank's part in that. Positions are those of the source, which holds the call's inputs."""

    def __init__(self, stages: Stages, call: Call, source: Concatenation) -> None:
        self._stages, self._call, self._dtype = stages, call, source.dtype
        self._share = source.size // stages.hosts.world_size
        """How much of the source a rank owns in a scatter."""
        self._scatters = call.collective == Collective.REDUCE_SCATTER
        self._first = stages.hosts.rank * self._share if self._scatters else 0
        """Where the target begins."""
        self._target = source if call.outputs else None
        if call.outputs and call.outputs[0] is not call.inputs[0]:
            self._target = Concatenation([as_reals(call.outputs[0])])

    def owners(self, start: int, stop: int) -> set[int]:
        """The hosts that need some of a piece."""
        hosts = self._stages.hosts
        if self._call.collective == Collective.REDUCE:
            return {hosts.host_of[self._call.root]}
        if self._scatters:
            return set(hosts.host_of[start // self._share : (stop - 1) // self._share + 1])
        return set(range(hosts.count))

    def down(self, start: int, stop: int, finish: Callable[[Array], None]) -> None:
        """Hands out a piece, if this host needs it. Its leader calls finish to fill it in."""
        hosts = self._stages.hosts
        if hosts.host not in self.owners(start, stop):
            return
        in_place = self._target.view(start, stop) if self._target and not self._scatters else None
        result = np.empty(stop - start, self._dtype) if in_place is None else in_place
        if hosts.leads:
            finish(result)
        self._stages.down(result)
        if in_place is None:
            self.write(start, result)

    def write(self, start: int, result: Array) -> None:
        """Stores what this rank needs of a piece."""
        if self._target:
            self._target.write(start - self._first, result)
