"""Each switch's state, share and load, as the API's messages."""

from collections.abc import Iterator

from netsum_controller.pool.lent import LentSwitch
from netsum_controller.pool.pool import Pool
from netsum_controller.pool.striping import Striping
from netsum_controller.routing.network import Network
from netsum_controller.state import JobState
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import WORD_BYTES


def switches(network: Network, words: int, slots: int, now: float) -> list[pb.SwitchState]:
    """The fabric's leaves, its spines, and then the lent switches. It reads the fabric's."""
    in_use = {node: node.in_use(now) for node in network.nodes.values()}
    lanes, pool = network.routing.loads(), network.pool
    states = [
        pb.SwitchState(
            name=node.wiring.name,
            role="leaf" if node.wiring.ports else "spine",
            up=not node.error,
            problem=str(node.error or ""),
            slots_in_use=in_use[node],
            lanes=lanes[node.label],
            host=node.wiring.host,
        )
        for node in sorted(in_use, key=lambda node: not node.wiring.ports)
    ]
    states += [_lent(pool, switch) for switch in pool.roster if not switch.in_reserve]
    by_name = {state.name: state for state in states}
    for striping in pool.stripings.values():
        parts = [p for p in _parts(network, striping, words, now) if not p.silent]
        for part in parts:
            state = by_name[part.name]
            state.share += part.share
            state.bytes_per_second += part.bytes_per_second
            state.slow |= part.slow
        for name in {part.name for part in parts}:
            by_name[name].groups += 1
    for state in states:
        state.share /= max(state.groups, 1)
        # Other switches than the embedded one count on while they are read.
        state.slots_in_use = min(state.slots_in_use, slots)
    return states


def of_job(network: Network, job: JobState, words: int, now: float) -> list[pb.SwitchShare]:
    stripings = (network.pool.stripings[group_id] for group_id in job.groups)
    return [part for striping in stripings for part in _parts(network, striping, words, now)]


def _lent(pool: Pool, switch: LentSwitch) -> pb.SwitchState:
    return pb.SwitchState(
        name=switch.name,
        role="worker" if switch.offer.ticket else "spare",
        up=not switch.problem,
        problem=switch.problem,
        slots_in_use=switch.in_use,
        host=switch.offer.host,
        job=pool.roster.owner(switch),
    )


def _parts(
    network: Network, striping: Striping, words: int, now: float
) -> Iterator[pb.SwitchShare]:
    """The group's switches that are listed, or left out for being silent."""
    group, balancer = striping.group, striping.balancer
    listed = striping.listing.shares if striping.listing else ()
    whole, rates = sum(share for *_, share in listed) or 1, balancer.rates(now)
    loads = {plane: (share / whole, rates.get(number, 0.0)) for number, plane, share in listed}
    for place in striping.all_places:
        silent = place.plane not in loads
        if silent and place.silent_until <= now:
            continue
        share, rate = loads.get(place.plane, (0.0, 0.0))
        named = [(switch.name, switch.offer.host) for switch in place.plane.entries]
        for name, host in named or [
            (n.wiring.name, n.wiring.host) for n in network.nodes_of(group)
        ]:
            yield pb.SwitchShare(
                group=group.name,
                name=name,
                host=host,
                share=share,
                bytes_per_second=rate * words * WORD_BYTES,
                slow=host in balancer.slow,
                silent=silent,
            )
