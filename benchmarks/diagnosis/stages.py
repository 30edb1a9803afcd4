"""A case's fabric in network namespaces: the Mininet testbed, or a pool on ordinary hosts."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.diagnosis.cases import FRAME_BITS, Case
from netsum_cli.bench.pools import NO_CREDENTIALS, standing_pool
from netsum_cli.fabric.options import FabricOptions
from netsum_testbed import Host, Plan, Testbed
from netsum_testbed.lan import Lan
from netsum_testbed.links import LinkSettings
from netsum_testbed.topology import Topology


def _link(case: Case) -> LinkSettings:
    return LinkSettings(rate=case.fabric.rate * FRAME_BITS, delay=case.fabric.delay, burst=0)


class Cabled:
    """A star, or racks."""

    def __init__(self, case: Case, stack: ExitStack) -> None:
        fabric = case.fabric
        spines = [f"s{n + 1}" for n in range(fabric.spines)] if fabric.kind == "racks" else []
        leaves = [f"l{n + 1}" for n in range(fabric.leaves)]
        self.leaves = [leaves[host % len(leaves)] for host in range(fabric.hosts)]
        pairs = [(f"h{host}", leaf) for host, leaf in enumerate(self.leaves, 1)]
        pairs += [(leaf, spine) for leaf in leaves for spine in spines]
        topology = Topology.model_validate(
            {
                "hosts": fabric.hosts,
                "switches": leaves + spines,
                "link": _link(case).given(),
                "links": [{"between": pair} for pair in pairs],
            }
        )
        plan = Plan(topology=topology, policy=fabric.policy, slots=fabric.slots, seed=case.seed)
        self.testbed = stack.enter_context(Testbed(plan))
        self.hosts: Sequence[Host] = [*self.testbed.hosts.values()]
        self.environment: dict[str, str] = {}

    def set_rate(self, host: int, rate: float) -> None:
        self.testbed.set_rate(self.hosts[host].name, rate)

    def set_loss(self, host: int, up: float, down: float) -> None:
        self.testbed.set_loss(self.hosts[host].name, up, down)

    def switch_process(self, host: int, ranks: Sequence[int]) -> int:
        """It has every switch, and the controller."""
        return self.testbed.pid


class Pooled:
    """`netsum up` runs on the first host."""

    def __init__(self, case: Case, stack: ExitStack) -> None:
        fabric = case.fabric
        self._lan = stack.enter_context(
            Lan(fabric.hosts + fabric.spares, _link(case), seed=case.seed)
        )
        self.hosts: Sequence[Host] = self._lan.hosts
        options = FabricOptions(slots=fabric.slots, policy=fabric.policy)
        pool = standing_pool(self.hosts[0], self.hosts[fabric.hosts :], options)
        controller, spares = stack.enter_context(pool)
        self._spares = dict(enumerate(spares, fabric.hosts))
        self.environment = NO_CREDENTIALS | {"NETSUM_CONTROLLER": controller}

    def set_rate(self, host: int, rate: float) -> None:
        self._lan.set_rate(self.hosts[host], rate)

    def set_loss(self, host: int, up: float, down: float) -> None:
        self._lan.set_loss(self._lan.hosts[host], up, down)

    def switch_process(self, host: int, ranks: Sequence[int]) -> int:
        """A spare's, or the lender that the host's rank has started. ranks has their processes."""
        if host in self._spares:
            return self._spares[host].process.pid
        threads = Path(f"/proc/{ranks[host]}/task").iterdir()
        children = [child for each in threads for child in (each / "children").read_text().split()]
        (lender,) = (c for c in children if "lending" in Path(f"/proc/{c}/cmdline").read_text())
        return int(lender)
