"""A process group's place in its job: joining, and leaving."""

import atexit
import os
from typing import Any

import torch.distributed as dist

from netsum import errors
from netsum.group import join
from netsum.torch import ctrl_c
from netsum.torch.errors import translated
from netsum.torch.private_fabric import PrivateFabric
from netsum.torch.rendezvous import Job, Rendezvous
from netsum.torch.statistics import Ledger


class Membership:
    """The default group meets and names the job. Its sub-groups join the same job."""

    _open: "list[Membership]" = []  # noqa: RUF012
    _ever = False

    def __init__(self, options: Any) -> None:
        self.global_ranks: list[int] = list(options.global_ranks_in_group)
        self.whole = not dist.is_initialized()
        self._process = os.getpid()
        self._fabric: PrivateFabric | None = None
        if self.whole:
            # Before 2.7, PyTorch does not tell a group that it is destroyed.
            self.close_all()
        try:
            self.job: Job = self._job(options)
            self.group = join(
                self.job.name,
                options.group_rank,
                options.group_size,
                self.job.controller,
                timeout=options.timeout.total_seconds(),
                group="" if self.whole else f"{options.group_id}@{self.global_ranks[0]}",
                launch=self.job.launch,
            )
        except BaseException as error:
            if self._fabric:
                self._fabric.release()
            if isinstance(error, errors.Error):
                raise translated(error, self.global_ranks) from None
            raise
        self.ledger = Ledger(self.group, self.global_ranks)
        Membership._ever = True
        self._open.append(self)
        atexit.register(self.close)
        ctrl_c.listen()

    def _job(self, options: Any) -> Job:
        if world := next((each for each in self._open if each.whole), None):
            return world.job
        meeting = Rendezvous(options.store, options.group_rank, options.group_size, options.timeout)
        job = meeting.meet(self.whole, again=self._ever)
        self._fabric = meeting.fabric
        return job

    @property
    def closed(self) -> bool:
        return self not in self._open

    def close(self) -> None:
        """Finishes the calls in progress, and leaves."""
        if self.closed or os.getpid() != self._process:
            return
        self._open.remove(self)
        atexit.unregister(self.close)
        try:
            self.group.close()
            self.ledger.close()
        finally:
            if self._fabric:
                self._fabric.release()

    @classmethod
    def close_all(cls) -> None:
        for membership in cls._open[::-1]:
            membership.close()
