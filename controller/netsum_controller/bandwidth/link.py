"""Divides one link's queue between teams, and each team's part between its groups.

A link serves its users in proportion to what they keep queued, and every engine keeps a queue of
its own. Here a team may keep only one. A cap also covers the chunks that are on their way and in no
queue, so the link stays busy.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

from netsum_controller.bandwidth.meters import Traffic

_BACKLOG, _SLACK = 160, 3
"""What an engine keeps queued: so many packets, and those of so many times its granularity."""
_LEAST_QUEUE = 4
_GAIN, _MOST_RATIO = 0.25, 2
"""A step moves a part by this power of the ratio of two teams' rates, which counts only so far.
Reports lag by several ticks, and longer steps overshoot."""
_LEAST_PART = 1 / 32
_DEPTH = 4
"""A part is at least this power of the time in which a rival leaves the link alone."""
_TENSOR = 0.95
"""A group with so much on a link depends on it. The balancer moves less to other links."""
_FULL, _RELIEF, _RELAPSE = 0.85, 1.4, 0.8
"""While a link carries under this part of its best rate, a step raises the floor by the second
factor. Otherwise it lowers it by the third."""
_SUSTAINED = 5
"""The steps for which a rate must last to be a link's best. A first report often overstates it."""
_TRICKLE = 1e-6


class User(NamedTuple):
    """A group on a link."""

    group: int
    load: float
    """The tensors that one of its calls puts on the link."""
    traffic: Traffic


class _Floor:
    """The least part of an engine's queue that any team keeps, so that the link stays busy.

    A rival may be slow for reasons of its own, and hosts that wait for a core need a long queue.
    A shorter one then takes from one team what no other gets.
    """

    def __init__(self) -> None:
        self._level, self._best = 1.0, 0.0
        self._recent = deque([0.0], _SUSTAINED)

    def step(self, carried: float, shortest: float) -> float:
        """carried is the link's rate, and shortest the least part that a team is due."""
        self._recent.append(carried)
        if carried < _FULL * self._best:
            self._level = min(1, _RELIEF * max(self._level, shortest))
        else:
            self._level *= _RELAPSE
        # With no team held back, this is what the link can carry now.
        self._best = carried if self._level == 1 else max(self._best, min(self._recent))
        return self._level


class SharedLink:
    """Equal queues do not give equal rates: a short call waits through the whole queue to open.

    So a team that gets more than a rival, for its weight, keeps only a part of its queue.
    """

    def __init__(self, granularity: float) -> None:
        self._granularity = granularity
        self._parts: dict[str, float] = {}
        self._floor = _Floor()

    def caps(
        self, teams: Mapping[str, Sequence[User]], weights: Mapping[str, float]
    ) -> Iterator[tuple[int, float]]:
        """Each group's cap, after one more step of feedback. There are at least two teams."""
        self._step(teams, weights)
        users = [user for each in teams.values() for user in each]
        most = max(user.load for user in users)
        rates = [(load / most * traffic.rate, traffic.duty) for _, load, traffic in users]
        rate = max(sum(each * duty for each, duty in rates), max(rates)[0])
        # A group that came late has never seen the link idle, and takes the queue for distance.
        round_trip = min(user.traffic.round_trip for user in users)
        round_trip = round_trip if round_trip < inf else 0.0
        grain = rate * self._granularity
        present = [weights[team] for team in teams]
        whole = _BACKLOG + _SLACK * grain * max(present) / sum(present)
        due = {team: weights[team] / max(present) for team in teams}
        floor = self._floor.step(_carried(users), min(self._parts[t] * due[t] for t in teams))
        for team, own in teams.items():
            # A part that sank on below the floor would take long to come back.
            self._parts[team] = part = max(self._parts[team], min(1, floor / due[team]))
            queue = max(max(part * due[team], floor) * whole, _LEAST_QUEUE, grain)
            calling = sum(user.load * user.traffic.duty for user in own)
            for group, load, traffic in own:
                beside = calling + load * (1 - traffic.duty)
                yield group, traffic.rate * round_trip + queue * most / beside

    def _step(self, teams: Mapping[str, Sequence[User]], weights: Mapping[str, float]) -> None:
        served = {team: _service(own) / weights[team] for team, own in teams.items()}
        least = {team: max(_absence(own) ** _DEPTH, _LEAST_PART) for team, own in teams.items()}

        def beside(team: str, rival: str) -> float:
            ratio = min(max(served[rival] / served[team], 1 / _MOST_RATIO), _MOST_RATIO)
            change: float = ratio**_GAIN
            return max(self._parts.get(team, 1) * change, least[rival])

        parts = {t: min(beside(t, rival) for rival in teams if rival != t) for t in teams}
        largest = max(parts.values())
        self._parts = {
            team: max(part / largest, min(least[rival] for rival in teams if rival != team))
            for team, part in parts.items()
        }


def _service(users: Sequence[User]) -> float:
    """Chunks a second. One that a reducer finishes crosses the links twice.

    A load counts up to 1, so that all of a group's links judge it alike.
    """
    rates = (min(load, 1) * t.duty * t.rate * (1 + t.detoured) for _, load, t in users)
    return max(sum(rates), _TRICKLE)


def _carried(users: Sequence[User]) -> float:
    """Chunks a second on the link, while some group is in a call."""
    rate = sum(load * traffic.duty * traffic.rate for _, load, traffic in users)
    return rate / min(1, sum(user.traffic.duty for user in users) + _TRICKLE)


def _absence(users: Sequence[User]) -> float:
    """The part of the time in which none of them depends on the link."""
    return max(0, 1 - sum(traffic.duty for _, load, traffic in users if load >= _TENSOR))
