"""How a pool's jobs compare with a ring, and the load that they put on the hosts' links."""

from collections.abc import Sequence
from statistics import fmean

from netsum_protocol.wire import WORD_BYTES
from netsum_sim.outcome import JobOutcome, PoolLoads
from netsum_sim.pool.bridge import BRIDGE, BridgedNetwork
from netsum_sim.pool.spec import PoolSpec
from netsum_sim.scenario import Scenario
from netsum_sim.timeline import JobPlan

_TCP_FRAME, _TCP_PAYLOAD = 1514, 1448


def ring_seconds(workers: int, words: int, rate: float) -> float:
    """A perfect ring's: full TCP segments back to back, with no delay and no acknowledgements."""
    payload = 2 * (workers - 1) / workers * WORD_BYTES * words
    return 8 * payload * _TCP_FRAME / _TCP_PAYLOAD / rate


def formula(workers: int, spares: int) -> float:
    """The most that a pool gains over a ring, by BytePS. Spares beyond the workers add nothing."""
    n, k = workers, min(spares, workers)
    return (n * n + k * n - 2 * k) / (n * n)


def measure(
    scenario: Scenario,
    pool: PoolSpec,
    network: BridgedNetwork,
    jobs: Sequence[JobPlan],
    outcomes: Sequence[JobOutcome],
) -> PoolLoads:
    rings = [[ring_seconds(len(j.hosts), size, scenario.rate) for size in j.tensors] for j in jobs]
    pairs = list(zip(rings, outcomes, strict=True))
    names = [host.name for host in network.hosts]
    sent = {name: network.carried(name, BRIDGE) for name in names}
    received = {name: network.carried(BRIDGE, name) for name in names}
    contributions = sum(job.chunks * job.workers for job in outcomes) * scenario.frame_bytes
    return PoolLoads(
        sent=sent,
        received=received,
        speed=fmean(sum(ring) / sum(job.calls) for ring, job in pairs),
        last_speed=fmean(_last_speed(ring, job.calls) for ring, job in pairs),
        formula=fmean(formula(job.workers, pool.spares) for job in outcomes),
        to_spares=sum(received[name] for name in pool.spare_names) / contributions,
        overflowed=network.overflowed(),
        preemptions=sum(switch.preempted() for switch in network.all_switches()),
    )


def _last_speed(ring: Sequence[float], calls: Sequence[float]) -> float:
    """Calls that end at once count as one."""
    last = max(number for number, seconds in enumerate(calls) if seconds)
    return sum(ring[last:]) / calls[last]
