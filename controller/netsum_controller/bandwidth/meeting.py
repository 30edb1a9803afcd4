"""Finds whether teams' packets can meet in a queue.

A packet's layer chooses its queue, in strict priority, and a job may claim any layer. So queues are
ordered by layer only while no team's packets wait for another's.
"""

from collections.abc import Iterator

from netsum_controller.routing.network import Network
from netsum_controller.state import Group, State


def teams_meet(state: State, network: Network) -> bool:
    if len({job.team for job in state.jobs.values()}) < 2:
        return False
    first: dict[str | None, str] = {}
    return any(
        first.setdefault(link, job.team) != job.team
        for job in state.jobs.values()
        for group in job.groups.values()
        for link in _links(group, network)
    )


def _links(group: Group, network: Network) -> Iterator[str | None]:
    """Each host's that it uses. None stands for all the trunks."""
    yield from (member.host for member in group.members)
    yield from network.pool.loads(group)
    if len(network.nodes_of(group)) > 1:
        yield None
