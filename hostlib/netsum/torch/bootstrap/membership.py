"""A process group's place in its job: joining, and leaving."""

import atexit
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from netsum import errors
from netsum.group import Group
from netsum.joining import join
from netsum.settings import Identity
from netsum.torch.bootstrap import store_server
from netsum.torch.bootstrap.private_fabric import PrivateFabric
from netsum.torch.bootstrap.rendezvous import JobConfig, Rendezvous, call_seconds
from netsum.torch.carriers.gloo import Gloo, Network
from netsum.torch.carriers.shared_memory import SharedMemory
from netsum.torch.errors import translated
from netsum.torch.interrupts import ctrl_c
from netsum.torch.statistics import GroupCounters


class Membership:
    """A process group's netsum group, with the job and the private fabric behind it.

    The default group holds the rendezvous and names the job. Its sub-groups join the same job.
    """

    _open: "list[Membership]" = []  # noqa: RUF012

    def __init__(self, options: Any) -> None:
        self.global_ranks: list[int] = list(options.global_ranks_in_group)
        self.whole = not dist.is_initialized()
        self._process = os.getpid()
        self._fabric: PrivateFabric | None = None
        if self.whole:
            # Before 2.7, PyTorch does not tell a group that it is destroyed.
            self.close_all()
        self._made: Counter[str] = Counter()
        """How many sub-groups have had each name. PyTorch gives a destroyed group's out again."""
        world = next((each for each in self._open if each.whole), None)
        try:
            self.job: JobConfig = (
                world._job_of(options.group_id) if world else self._rendezvous(options)
            )
            self._network: Network = (
                world._network
                if world
                else Network(self.job.controller, one_machine=self.job.one_machine)
            )
            self.who = Identity(
                job=self.job.name,
                launch=self.job.launch,
                group="" if self.whole else f"{options.group_id}@{self.global_ranks[0]}",
                rank=options.group_rank,
                world_size=options.group_size,
            )
            ranks = self.global_ranks if world else range(options.group_size)
            self.group, self.shared = self._join(ranks, call_seconds(options.timeout))
        except BaseException as error:
            if self._fabric:
                self._fabric.release()
            if isinstance(error, errors.Error):
                raise translated(error, self.global_ranks) from None
            raise
        self.counters = GroupCounters(self.group, self.global_ranks)
        if world:
            world._made[options.group_id] += 1
        self._hosted = (
            options.store
            if self.whole and options.group_rank == 0 < options.group_size - 1
            else None
        )
        self.closed = False
        self._open.append(self)
        atexit.register(self.close)
        ctrl_c.listen()
        self.gloo = Gloo(self._network, self.job.token, options)
        if not self.shared:
            try:
                self.gloo.connect_transfers()
            except BaseException:
                self.close()
                raise

    def _join(self, ranks: Sequence[int], timeout: float) -> tuple[Group, SharedMemory | None]:
        who = self.who
        if self.job.needs_switch(ranks):
            how: Any = {"timeout": timeout, "group": who.group, "launch": who.launch}
            return join(who.job, who.rank, who.world_size, self.job.controller, **how), None
        shared = SharedMemory(replace(who, launch=self.job.token), timeout)
        return shared.group, shared

    def _job_of(self, group: str) -> JobConfig:
        """For a sub-group, with a token that keeps its keys apart from an earlier namesake's."""
        return replace(self.job, token=f"{self.job.token}/{self._made[group]}")

    def _rendezvous(self, options: Any) -> JobConfig:
        rendezvous = Rendezvous(
            options.store, options.group_rank, options.group_size, options.timeout
        )
        job = rendezvous.run(None if self.whole else dist.distributed_c10d._get_default_store())
        self._fabric = rendezvous.fabric
        return job

    def close(self) -> None:
        """Finishes the calls in progress, and leaves."""
        if self.closed or os.getpid() != self._process:
            return
        self.closed = True
        self._open.remove(self)
        atexit.unregister(self.close)
        try:
            # Errors reach the program through PyTorch's works. A call that has none was cut short
            # by a Ctrl-C as it was queued, which the program has seen.
            self.group.close(warn=False)
            self.counters.close()
        finally:
            if self._fabric:
                self._fabric.release()
            if store := self._hosted:
                self._hosted = None
                store_server.linger(store)

    @classmethod
    def close_all(cls) -> None:
        for membership in cls._open[::-1]:
            membership.close()
