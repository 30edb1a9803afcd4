"""Which calls Gloo carries faster than a private fabric does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from netsum.torch.bootstrap.rendezvous import JobConfig

_LONG_BYTES = 256 << 10
"""Below this, a call's round trips count for more than its headers."""


class Handover(NamedTuple):
    """The bytes of result from which a group's calls go to Gloo. Every rank has the same."""

    all_gather: float = math.inf
    broadcast: float = math.inf

    @classmethod
    def of(cls, job: JobConfig, ranks: Sequence[int]) -> "Handover":
        """Where each rank has a link to itself, Gloo's all-gather moves no byte that it need not.

        Nor does its broadcast between two. With nothing to sum, switches could only add headers.
        """
        alone = len({job.hosts[rank] for rank in ranks}) == len(ranks)
        if job.controller or job.wants_switch or job.one_machine or not alone:
            return cls()
        return cls(_LONG_BYTES, _LONG_BYTES if len(ranks) == 2 else math.inf)
