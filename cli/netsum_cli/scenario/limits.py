"""What a testbed cannot run as the simulator would."""

from collections.abc import Iterator, Sequence

from netsum_cli.errors import UsageError
from netsum_cli.scenario.recorder import LEAST_SAMPLE_SECONDS
from netsum_controller.server.service import TICK_SECONDS
from netsum_protocol.units import format_size
from netsum_sim import contenders, timeline
from netsum_sim.scenario import Scenario
from netsum_testbed.topology import MAX_HOSTS

MAX_FRAMES = 50_000
"""A second, from all hosts together. Past that, the processor sets the times, not the links."""
MAX_WORKERS = MAX_HOSTS
MAX_BYTES = 2 * 10**9
"""Of one iteration's gradients, over all workers."""
_GRAIN = 1e-3
_MAX_ROUND_TRIP = 1


def _of_links(scenario: Scenario) -> Iterator[str]:
    hosts = range(scenario.worker_hosts)
    fastest = max(scenario.cable_of(host).rate for host in hosts)
    if sum(1 / scenario.cable_of(host).frame_time for host in hosts) > MAX_FRAMES:
        most = MAX_FRAMES * 8 * scenario.frame_bytes / len(hosts)
        yield (
            f"link.rate: {fastest / 1e6:,g} Mbit/s is too fast. The hosts may send "
            f"{MAX_FRAMES:,} frames a second in all, which here is {most / 1e6:,.1f} Mbit/s each"
        )
    if scenario.scale != 1:
        yield "scale: it also scales the engine's backlog. Give slow rates, and `shrink` the models"
    if scenario.round_trip > _MAX_ROUND_TRIP:
        yield f"link.delay: a round trip is {scenario.round_trip:.1f} s, over {_MAX_ROUND_TRIP} s"


def _of_network(scenario: Scenario) -> Iterator[str]:
    hosts, workers = scenario.worker_hosts, sum(scenario.world_sizes)
    if workers > MAX_WORKERS or hosts > MAX_HOSTS:
        key = "trace" if scenario.trace else "jobs"
        yield f"{key}: there are {workers} workers on {hosts} hosts, and {MAX_WORKERS} is the most"
    yield from _of_links(scenario)
    if scenario.racks.leaves > 1:
        yield "racks: a scenario's testbed is a star"
    if scenario.pool:
        yield "pool: a scenario's testbed has one switch, with a port for each host"
    if scenario.grain != _GRAIN:
        yield "grain: a real host's is 1ms"
    if scenario.interval and scenario.interval < LEAST_SAMPLE_SECONDS:
        yield f"interval: a testbed's readings are at least {LEAST_SAMPLE_SECONDS}s apart"
    if scenario.resample:
        yield "resample: a testbed runs every iteration"
    if scenario.tick not in (None, TICK_SECONDS):
        yield f"tick: a real controller's is {TICK_SECONDS}s"


def _of_contender(scenario: Scenario, name: str, engine: str) -> Iterator[str]:
    contender = contenders.find(name, scenario.contenders)
    hosts = scenario.worker_hosts + contender.servers * len(scenario.job_kinds)
    if hosts > MAX_HOSTS >= scenario.worker_hosts:
        yield f"with their dedicated reducers there are {hosts} hosts, and {MAX_HOSTS} is the most"
    if contender.servers and engine != "native":
        yield "dedicated reducers need the native engine"
    if not scenario.has_openings(contender):
        yield "openings is false, and the library opens every collective"


def _of_memory(scenario: Scenario) -> Iterator[str]:
    if (size := timeline.gradient_bytes(scenario)) > MAX_BYTES:
        yield f"kinds: the gradients take {format_size(size)}, over {format_size(MAX_BYTES)}"


def check(scenario: Scenario, policies: Sequence[str], engine: str = "native") -> None:
    """Raises UsageError, with every reason, if a testbed cannot run the scenario."""
    reasons = [*_of_network(scenario)] or [*_of_memory(scenario)]
    refused: dict[str, list[str]] = {}
    for name in policies:
        for reason in _of_contender(scenario, name, engine):
            refused.setdefault(reason, []).append(name)
    reasons += [f"policies {', '.join(names)}: {reason}" for reason, names in refused.items()]
    if reasons:
        listed = "".join(f"\n  {reason}" for reason in reasons)
        raise UsageError(f"a testbed cannot run this scenario; `netsum sim` can:{listed}")
