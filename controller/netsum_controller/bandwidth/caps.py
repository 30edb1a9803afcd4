"""Finds the links that teams share, and caps the windows of the groups on them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from netsum_controller.bandwidth.link import SharedLink, User
from netsum_controller.bandwidth.meters import Meter, Traffic
from netsum_controller.pool.pool import Pool
from netsum_controller.slots.allocator import Allocator
from netsum_controller.slots.teams import weight_of
from netsum_controller.state import Group, JobState, State, Team
from netsum_protocol.v1 import controller_pb2 as pb

GRANULARITY = 1e-3
"""Of the engines' timers: the seconds for which a process may wait for a core."""
_STEADY = 0.95
"""A cap stays while the one that is due is within this ratio of it."""

_Teams = Mapping[str, list[User]]


class Caps:
    """Hints play no part. Reports do, but a rank that can falsify them can also ignore its cap."""

    def __init__(self, state: State, allocator: Allocator, pool: Pool, granularity: float) -> None:
        self._state, self._allocator, self._pool = state, allocator, pool
        self._granularity = granularity
        self._meters: defaultdict[tuple[int, int], Meter] = defaultdict(Meter)
        """By a group's id and epoch."""
        self._links: dict[str, SharedLink] = {}
        """By host."""

    def record(self, group: Group, rank: int, report: pb.Report, now: float) -> None:
        self._meters[group.id, group.epoch].record(rank, report, now)

    def tick(self, now: float) -> None:
        teams: defaultdict[str, list[JobState]] = defaultdict(list)
        for job in self._state.jobs.values():
            teams[job.team].append(job)
        weights = {
            name: weight_of(self._state.teams.get(name, Team()), jobs)
            for name, jobs in teams.items()
        }
        self._pool.weigh(weights)
        groups = {n: group for job in self._state.jobs.values() for n, group in job.groups.items()}
        for key in self._meters.keys() - {(n, group.epoch) for n, group in groups.items()}:
            del self._meters[key]
        shared = dict(self._shared(now)) if len(teams) > 1 else {}
        self._links = {h: self._links.get(h) or SharedLink(self._granularity) for h in shared}
        caps: dict[int, float] = {}
        for host, users in shared.items():
            for number, cap in self._links[host].caps(users, weights):
                caps[number] = min(cap, caps.get(number, groups[number].max_window))
        for number, group in groups.items():
            due = max(1, round(caps[number])) if number in caps else None
            if not _is_near(due, group.cap):
                self._allocator.cap(group, due)

    def _shared(self, now: float) -> Iterator[tuple[str, _Teams]]:
        """The hosts on whose links several teams work, with those teams' groups."""
        users: defaultdict[str, dict[str, list[User]]] = defaultdict(dict)
        working: defaultdict[str, set[str]] = defaultdict(set)
        for job in self._state.jobs.values():
            for group in job.groups.values():
                meter = self._meters[group.id, group.epoch]
                meter.count(job.usage)
                traffic = meter.traffic(now)
                # Ranks that all lie beside their switch load no link, but still share that host.
                loads = {member.host: 1.0 for member in group.members} | self._pool.loads(group)
                for host, load in loads.items():
                    user = User(group.id, load, traffic or Traffic())
                    users[host].setdefault(job.team, []).append(user)
                    if traffic:
                        working[host].add(job.team)
        for host, teams in working.items():
            if len(teams) > 1:
                yield host, {team: own for team, own in users[host].items() if team in teams}


def _is_near(due: int | None, cap: int | None) -> bool:
    return _STEADY * max(due, cap) <= min(due, cap) if due and cap else due == cap
