"""The load that a run put on the links between leaves and spines."""

from collections import Counter
from collections.abc import Sequence

from netsum_sim.network import Network
from netsum_sim.outcome import JobOutcome, RackLoads
from netsum_sim.scenario import Scenario
from netsum_sim.timeline import JobPlan


def measure(
    scenario: Scenario, network: Network, jobs: Sequence[JobPlan], outcomes: Sequence[JobOutcome]
) -> RackLoads:
    leaves, spines = scenario.used_leaves, scenario.racks.spine_names
    due: Counter[str] = Counter()
    for job, outcome in zip(jobs, outcomes, strict=True):
        if len(spanned := set(map(scenario.leaf_of, job.hosts))) > 1:
            due.update(dict.fromkeys(spanned, outcome.chunks * scenario.frame_bytes))
    sent = {leaf: {spine: network.carried(leaf, spine) for spine in spines} for leaf in leaves}
    loads = [sum(sent[leaf][spine] for leaf in leaves) for spine in spines]
    return RackLoads(
        sent=sent,
        uplink=max((sum(sent[leaf].values()) / due[leaf] for leaf in due), default=0.0),
        imbalance=1 - min(loads) / max(1, *loads),
        leaf_preemptions=sum(network.switches[leaf].preempted() for leaf in leaves),
        spine_preemptions=sum(network.switches[spine].preempted() for spine in spines),
    )
