"""Runs a plan's workers on ordinary hosts, each behind one limited link to a Linux bridge."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from netsum_cli.bench.fabrics import bench_job, link_mtu, run_unsummarised, startup
from netsum_cli.bench.plan import Plan, Pool, Row
from netsum_cli.bench.pools import NO_CREDENTIALS, standing_pool
from netsum_cli.errors import UsageError, say
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.testbeds import link_faults
from netsum_testbed import LinkSettings, TestbedError
from netsum_testbed.lan import Lan


@dataclass(frozen=True)
class Layout:
    """Who is on the hosts."""

    ranks_per_host: int = 1
    spares: Sequence[int] = (0,)
    """For each pool that takes turns, its spares."""
    slow_spare: float | None = None
    """A rate. Each pool then has a twin with one more spare, whose link has that rate."""
    lone_switch: bool = False
    """In place of a pool, one switch has a host of its own."""

    @property
    def other_hosts(self) -> int:
        """Those with no rank."""
        return max(self.spares) + bool(self.slow_spare) + self.lone_switch


def _pools(
    lan: Lan, layout: Layout, options: FabricOptions, stack: contextlib.ExitStack
) -> list[Pool]:
    """The home switch is on the first worker's host."""
    others = lan.hosts[len(lan.hosts) - layout.other_hosts :]
    if layout.lone_switch:
        return [Pool(stack.enter_context(standing_pool(others[0], (), options))[0])]
    if layout.slow_spare:
        lan.set_rate(others[-1], layout.slow_spare)
    pools = []
    for count in layout.spares:
        for slow in dict.fromkeys((None, layout.slow_spare)):
            spares = others[:count] + others[-1:] * bool(slow)
            controller, _ = stack.enter_context(standing_pool(lan.hosts[0], spares, options))
            pools.append(Pool(controller, count, slow))
    return pools


@contextlib.contextmanager
def _bridge(count: int, plan: Plan, options: FabricOptions) -> Iterator[Lan]:
    link = LinkSettings(rate=plan.link, mtu=link_mtu(options), **link_faults(options).given())
    say(f"starting {count} hosts on a bridge")
    try:
        with Lan(count, link, seed=options.seed or 0) as lan:
            yield lan
    except TestbedError as error:
        raise UsageError(str(error)) from None


def on_hosts(
    plan: Plan, world_sizes: Sequence[int], options: FabricOptions, layout: Layout, starts: bool
) -> list[Row]:
    """Under torchrun the ranks start their own pool. With starts, its start is timed too."""
    rows: list[Row] = []
    each = layout.ranks_per_host
    os.environ.update(NO_CREDENTIALS, NETSUM_LEND="0" if layout.lone_switch else "1")
    with contextlib.ExitStack() as stack:
        count = max(world_sizes) // each + layout.other_hosts
        lan = stack.enter_context(_bridge(count, plan, options))
        plan = replace(
            plan,
            pools=[Pool()] if plan.torchrun else _pools(lan, layout, options, stack),
            namespaces={host.ip: host.namespace for host in lan.hosts},
            ranks_per_host=each,
        )
        for world_size in world_sizes:
            hosts = [lan.hosts[rank // each] for rank in range(world_size)]
            plan = replace(plan, interfaces=[host.interface for host in hosts])
            with bench_job(plan, world_size, "", rows, hosts) as workers:
                run_unsummarised(workers)
            rows += startup(plan, [world_size], hosts[:1]) if starts else []
    return rows
