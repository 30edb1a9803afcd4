"""Decides which of its planes a group's ranks are told of, and with what shares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from netsum_controller.pool.balancer import Balancer
from netsum_controller.pool.links import Offer
from netsum_controller.pool.planes import Plane
from netsum_controller.pool.shares import Candidate
from netsum_controller.state import Group, JobState, Listed
from netsum_protocol.v1 import controller_pb2 as pb

RETURN_SECONDS = 10.0
"""How long a restored group's ranks are left with the switches they have, while lenders redial."""
DRAIN_SECONDS = 0.5
"""A plane that leaves has no share for this long, and then keeps its entries for as long again."""
TRIAL_SECONDS = 3.0
"""A plane that was silent comes back with no share for this long, so a relapse costs nothing."""
BACK_OFF_SECONDS = (5.0, 300.0)
_VERSIONS = (1 << 16) - 1


@dataclass(eq=False)
class Place:
    """A plane's place in a group."""

    plane: Plane
    candidate: Candidate | None = None
    """With its id, while it is listed."""
    up: bool = True
    leaving_since: float = math.inf
    silent_until: float = -math.inf
    back_off: float = 0.0

    def timers(self) -> tuple[float, ...]:
        left, tried = self.leaving_since + DRAIN_SECONDS, self.silent_until
        return left, left + DRAIN_SECONDS, tried, tried + TRIAL_SECONDS


@dataclass(frozen=True, eq=False)
class Listing:
    """What a group's ranks are told. Any thread may read it."""

    version: int
    stripe: int
    shares: tuple[tuple[int, Plane, int], ...]
    """The id, the plane and the share."""

    def for_rank(self, rank: int) -> pb.Pool:
        pool = pb.Pool(version=self.version, stripe=self.stripe)
        for number, plane, share in self.shares:
            host, udp_port = plane.addresses[rank]
            pool.switches.add(id=number, host=host, udp_port=udp_port, share=share)
        return pool


class Striping:
    """One group's planes.

    A group that was running before has no listing until the planes that it had are back.
    """

    def __init__(
        self,
        job: JobState,
        group: Group,
        home: Plane | None,
        cabled: bool,
        balancer: Balancer,
        random: Random,
    ) -> None:
        self.job, self.group, self.balancer = job, group, balancer
        self.home = Place(home) if home else None
        self.places: list[Place] = []
        """Of the lent switches."""
        self.listing: Listing | None = None
        self.awaited = {(each.host, each.udp_port): each.id for each in group.switches}
        self.due = -math.inf
        """When the listing is next to be thought over."""
        self.counted = -math.inf
        self._cabled = cabled
        self._awaited_until: float | None = None
        if self.awaited:
            # Its ranks may hold a version that was never stored.
            group.pool_version += random.randrange(_VERSIONS // 4, _VERSIONS // 2)

    @property
    def all_places(self) -> list[Place]:
        return [self.home, *self.places] if self.home else self.places

    def awaits(self, offer: Offer) -> bool:
        return any(host == offer.host and port in offer.udp_ports for host, port in self.awaited)

    def ready(self, place: Place) -> bool:
        """Whether all its switches hold the group's entries."""
        seats = (switch.seats[self.group.id] for switch in place.plane.entries)
        return place.candidate is not None or all(seat.ready for seat in seats)

    def record(self, rank: int, report: pb.Report, now: float) -> list[Place]:
        """Takes a rank's report, and returns the planes that it puts out of use."""
        self.balancer.record(rank, report, now)
        self.due = min(self.due, now)
        ids = {switch.id for switch in report.switches if switch.silent}
        listed = {p.candidate.id: p for p in self.all_places if p.candidate} if ids else {}
        # A rank that hears none at all says nothing about any one of them.
        if listed.keys() <= ids:
            return []
        silent = [place for number, place in listed.items() if number in ids]
        least, most = BACK_OFF_SECONDS
        for place in silent:
            relapse = now < place.silent_until + most
            place.back_off = min(2 * place.back_off, most) if relapse else least
            place.silent_until = now + place.back_off
        return silent

    def publish(self, now: float) -> bool:
        """Brings the listing up to date, and says whether it has changed."""
        places, group = self.all_places, self.group
        ready = [place for place in places if self.ready(place)]
        if self.awaited and not self._restore(ready, now):
            return False
        self.due = min((t for p in places for t in p.timers() if t > now), default=math.inf)
        listed = [
            p for p in ready if p.up and p.silent_until <= now < p.leaving_since + DRAIN_SECONDS
        ]
        staying = [place for place in listed if place.leaving_since == math.inf]
        serving = [place for place in staying if place.silent_until + TRIAL_SECONDS <= now]
        # A doubtful switch is better than none.
        serving = serving or staying or [p for p in ready if p.leaving_since == math.inf][:1]
        if not serving:
            return False
        for place in places:
            if place not in listed and place not in serving:
                place.candidate = None
            elif not place.candidate:
                group.last_switch += 1
                place.candidate = self._candidate(place, group.last_switch)
        hosts = [member.host for member in group.members]
        candidates = [place.candidate for place in serving if place.candidate]
        division = self.balancer.divide(hosts, candidates, group.window, now)
        shares = tuple(
            (p.candidate.id, p.plane, division.shares.get(p.candidate.id, 0))
            for p in places
            if p.candidate
        )
        if self.listing and (self.listing.stripe, self.listing.shares) == (division.stripe, shares):
            return False
        group.pool_version = group.pool_version % _VERSIONS + 1
        self.listing = Listing(group.pool_version, division.stripe, shares)
        group.switches = [Listed(number, *plane.addresses[0]) for number, plane, _ in shares]
        return True

    def _restore(self, ready: Sequence[Place], now: float) -> bool:
        """Gives the planes that are back their old ids, and says whether the wait is over."""
        if self._awaited_until is None:
            self._awaited_until = now + RETURN_SECONDS
        self.due = self._awaited_until
        for place in ready:
            if not place.candidate and (found := self.awaited.keys() & place.plane.addresses):
                place.candidate = self._candidate(place, self.awaited.pop(min(found)))
        if now >= self._awaited_until:
            self.awaited.clear()
        return not self.awaited

    def _candidate(self, place: Place, number: int) -> Candidate:
        plane = place.plane
        host = plane.tops[0].offer.host if plane.tops else plane.addresses[0][0]
        return Candidate(number, host, plane.links, cabled=self._cabled and place is self.home)
