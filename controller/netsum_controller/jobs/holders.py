"""The leases that one process keeps through one stream."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from netsum_controller.jobs import status
from netsum_controller.jobs.admission import checked_hints
from netsum_controller.jobs.lifecycle import Jobs
from netsum_controller.jobs.liveness import Liveness
from netsum_controller.pool.pool import Pool
from netsum_controller.pool.striping import Listing
from netsum_controller.state import Group, JobState, Member
from netsum_protocol.v1 import controller_pb2 as pb

_BUSY_SECONDS = 3.0
"""A group counts as busy for this long after a report of work, which comes every second."""


@dataclass(slots=True)
class _Held:
    job: JobState
    group: Group
    member: Member
    liveness: Liveness
    told: tuple[int, Listing | None, float, frozenset[int]] | None = None
    """The limits that the process last heard."""
    busy_seconds: float = 0.0
    """As last reported."""


class Holder:
    """One process's leases, which it renews all at once.

    update and release are the core's work. Any thread may call the rest, between those.
    """

    def __init__(
        self,
        jobs: Jobs,
        pool: Pool,
        lease_seconds: float,
        renew: Callable[[pb.RenewRequest, float], object],
    ) -> None:
        self._jobs, self._lease_seconds, self._renew = jobs, lease_seconds, renew
        self._pool = pool
        self._held: dict[str, _Held] = {}
        self._unknown: list[str] = []

    def update(self, request: pb.KeepRequest, now: float) -> None:
        """Takes the leases that are new or have something to report, and drops others."""
        for renewal in request.renewals:
            checked_hints(renewal.hints)
        for lease in request.dropped:
            self._drop(lease)
        for renewal in request.renewals:
            if renewal.lease not in self._jobs.leases:
                self._unknown.append(renewal.lease)
                continue
            job, group, member = self._jobs.lease(renewal.lease)
            liveness = self._jobs.liveness[group.id]
            held = self._held.get(renewal.lease)
            if not held or held.liveness is not liveness:
                self._drop(renewal.lease)
                liveness.hold(member.rank)
                if liveness.busy_until == math.inf:
                    liveness.busy_until = now
                held = self._held[renewal.lease] = _Held(job, group, member, liveness)
            if held.busy_seconds != renewal.report.busy_seconds:
                held.busy_seconds = renewal.report.busy_seconds
                liveness.busy_until = now + _BUSY_SECONDS
            self._renew(renewal, now)

    def renew_all(self, now: float) -> None:
        expires = now + self._lease_seconds
        for held in self._held.values():
            held.member.expires = expires

    @property
    def resized(self) -> bool:
        """Whether a window or a pool is not as last told. It may also be asked during update."""
        return any(
            held.told and held.told[:2] != (held.group.window, self._pool.listing(held.group))
            for held in list(self._held.values())
        )

    @property
    def gone(self) -> list[str]:
        """The leases whose groups have ended. It may also be asked during update."""
        return [lease for lease, held in list(self._held.items()) if held.liveness.removed]

    def changed_limits(self) -> dict[str, pb.RenewResponse]:
        """By lease, those that the process has yet to hear."""
        changed = {}
        for lease, held in self._held.items():
            listing, ended = self._pool.listing(held.group), held.liveness.ended
            limits = held.group.window, listing, held.job.share.reminder, ended
            if held.told != limits:
                held.told = limits
                changed[lease] = status.limits(held.job, held.group, held.member, listing, ended)
        return changed

    def lost(self) -> list[str]:
        """The leases that have ended.

        One that ran out stays held while its group runs, so that its peers hear if the rank ends.
        """
        ended = [lease for lease, held in self._held.items() if held.member.left]
        for lease in ended:
            if self._held[lease].liveness.removed:
                del self._held[lease]
        unknown, self._unknown = self._unknown, []
        return ended + unknown

    def release(self) -> None:
        """The stream has ended, as when its process has."""
        for lease in list(self._held):
            self._drop(lease)

    def _drop(self, lease: str) -> None:
        if held := self._held.pop(lease, None):
            held.liveness.cut(held.member.rank)
