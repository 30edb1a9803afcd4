"""A process group's place in its job: joining, and leaving."""

import atexit
import os
from collections import Counter
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from netsum import errors, settings
from netsum.group import Group
from netsum.local.library import MOST_RANKS
from netsum.settings import Identity
from netsum.torch.bootstrap import store_server
from netsum.torch.bootstrap.handover import Handover
from netsum.torch.bootstrap.job import Job
from netsum.torch.bootstrap.rendezvous import call_seconds
from netsum.torch.carriers.gloo import Gloo
from netsum.torch.carriers.gloo_session import GlooSession
from netsum.torch.carriers.shared_memory import SharedMemory
from netsum.torch.errors import translated
from netsum.torch.interrupts import ctrl_c
from netsum.torch.statistics import GroupCounters


class Membership:
    """A process group's netsum group, with the job behind it.

    The default group holds the rendezvous and names the job. Its sub-groups join the same job.
    """

    _open: "list[Membership]" = []  # noqa: RUF012

    def __init__(self, options: Any) -> None:
        self.global_ranks: list[int] = list(options.global_ranks_in_group)
        self.whole = not dist.is_initialized()
        self._process = os.getpid()
        self._own_job: Job | None = None
        if self.whole:
            # Before 2.7, PyTorch does not tell a group that it is destroyed.
            self.close_all()
        self._made: Counter[str] = Counter()
        """How many sub-groups have had each name. PyTorch gives a destroyed group's out again."""
        world = next((each for each in self._open if each.whole), None)
        self.shared: SharedMemory | None = None
        self.handover = Handover()
        try:
            if world:
                self._job: Job = world._job
                # It keeps the group's keys apart from an earlier namesake's.
                token = f"{self._job.config.token}/{world._made[options.group_id]}"
            else:
                self._job = self._own_job = Job(options, whole=self.whole)
                token = self._job.config.token
            self.who = Identity(
                job=self._job.config.name,
                launch=self._job.config.launch,
                group="" if self.whole else f"{options.group_id}@{self.global_ranks[0]}",
                rank=options.group_rank,
                world_size=options.group_size,
                global_ranks=tuple(self.global_ranks),
            )
            self.gloo = Gloo(self._job.network, token, options)
            self.group, self.carrier = self._join(options, token)
        except BaseException as error:
            if self._own_job:
                self._own_job.release()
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

    def _join(self, options: Any, token: str) -> tuple[Group, str]:
        """The group, and the name by which the statistics know what carries it."""
        who, job, timeout = self.who, self._job, call_seconds(options.timeout)
        ranks = range(who.world_size) if self._own_job else self.global_ranks
        if job.config.needs_switch(ranks):
            if group := self._through_switch(options, token):
                self.handover = Handover.of(job.config, ranks)
                return group, "switch"
        elif who.world_size <= MOST_RANKS:
            self.shared = SharedMemory(replace(who, launch=token), timeout)
            return self.shared.group, "shared_memory"
        session = GlooSession(who, self.gloo, timeout)
        return Group(session, precision=settings.precision(None), layers=0, loss_bound=0.0), "gloo"

    def _through_switch(self, options: Any, token: str) -> Group | None:
        """Gloo connects now, since only two ranks take part in a send, and the store may end."""
        who, job = self.who, self._job
        if not self._own_job:
            self.gloo.connect()
            later, timeout = job.sub_groups(who), call_seconds(options.timeout)
            return later.make(who, self.gloo, token, timeout, self._fall_back) if later else None
        if group := job.join_first(who, options):
            try:
                self.gloo.connect()
            except BaseException:
                group.close(warn=False)
                raise
        return group

    def _fall_back(self, trouble: str) -> None:
        self.counters.over_gloo = True
        if self.who.rank == 0:
            self._job.warn("a group", trouble)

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
            if self._own_job:
                self._own_job.release()
            if store := self._hosted:
                self._hosted = None
                store_server.linger(store)

    def discard(self) -> None:
        """Closes, and frees Gloo. A forked child's cycle collector would hang in doing that."""
        if os.getpid() == self._process:
            try:
                self.close()
            finally:
                self.gloo.release()

    @classmethod
    def close_all(cls) -> None:
        for membership in cls._open[::-1]:
            membership.close()
