"""The switches that hosts lend to the controller, and what a scenario does to the spares."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from netsum_controller import Core, RefusedError
from netsum_controller.pool.links import Answer, Offer, Order, carry_out
from netsum_protocol import wire
from netsum_sim.errors import ScenarioError
from netsum_sim.network import SECOND
from netsum_sim.pool.bridge import BRIDGE, BridgedNetwork, HostSwitch
from netsum_sim.pool.spec import PoolSpec
from netsum_sim.ranks import Process


class Lender:
    """One lent switch, and the controller's link to it, which takes no time."""

    def __init__(self, core: Core, switch: HostSwitch, offer: Offer, now: float) -> None:
        self._core, self.switch, self._offer = core, switch, offer
        self._cut = self._leaving = False
        self._held: Order | None = None
        self._dial(now)

    def send(self, order: Order) -> Answer | None:
        if self._cut:
            self._held = order
            return None
        return carry_out(order, self.switch)

    def close(self, reason: str) -> None:
        self._closed = True
        if self._leaving:
            self.switch.stop()

    @property
    def name(self) -> str:
        """As the controller shows it."""
        return self._lent.name

    def leave(self, now: float) -> None:
        self._leaving = True
        self._core.withdraw_switch(self._lent, now)

    def kill(self, now: float) -> None:
        self.switch.stop()
        self._core.lose_switch(self._lent, "its connection closed", now)

    def cut(self, now: float) -> None:
        self._cut = True

    def reconnect(self, now: float) -> None:
        self._cut = False
        if self._closed:
            self._dial(now)
        elif order := self._held:
            self._held = None
            self._core.switch_answered(self._lent, carry_out(order, self.switch), now)

    def _dial(self, now: float) -> None:
        self._held, self._closed = None, False
        try:
            self._lent = self._core.add_switch(self._offer, self, now)
        except RefusedError as error:
            raise ScenarioError(f"the switch on {self._offer.name} is refused: {error}") from None


_ACTIONS = {
    "leaves": Lender.leave,
    "killed": Lender.kill,
    "cut": Lender.cut,
    "back": Lender.reconnect,
}


class Lenders:
    """The spares, which serve every job, and the switches that workers' hosts lend to their own."""

    def __init__(self, pool: PoolSpec, network: BridgedNetwork, core: Core, wide: bool) -> None:
        """wide says that some job is summed in two levels."""
        self._pool, self._network, self._core, self._wide = pool, network, core, wide
        self._numbers = {host.name: number for number, host in enumerate(network.hosts)}
        self._spares = {
            name: self._lend(self._numbers[name], "", wide)
            for name in pool.spare_names
            if not pool.comes_later(name)
        }
        self._own: dict[str, list[Lender]] = {}

    def __iter__(self) -> Iterator[Lender]:
        return chain(*self._spares.values(), *self._own.values())

    def ticket(self, job: str, host: int) -> str:
        """By which a rank claims its host's switch."""
        return f"{job} {host}"

    def start(self, job: str, hosts: Iterable[int], wide: bool) -> None:
        """The host of the home switch lends another only to a job of two levels."""
        lending = [host for host in dict.fromkeys(hosts) if host or wide]
        self._own[job] = [
            lender for host in lending for lender in self._lend(host, self.ticket(job, host), wide)
        ]

    def end(self, job: str) -> None:
        for lender in self._own.pop(job):
            lender.kill(self._now)

    def on(self, host: int, job: str) -> list[Lender]:
        """Those of a host that serve the job."""
        serving = chain(self._own[job], *self._spares.values())
        return [lender for lender in serving if lender.switch.host == self._network.hosts[host]]

    def changes(self, settle: Callable[[], None]) -> Process:
        """settle is called after each."""
        clock = self._network.clock
        for change in self._pool.timeline:
            yield clock.timeout(round(change.at * SECOND) - clock.now)
            if change.rate:
                self._network.set_rate(change.host, change.rate)
            elif change.spare == "arrives":
                self._spares[change.host] = self._lend(self._numbers[change.host], "", self._wide)
            elif change.spare:
                self._network.set_cable(change.host, BRIDGE, works=change.spare != "cut")
                for lender in self._spares[change.host]:
                    _ACTIONS[change.spare](lender, self._now)
            settle()

    @property
    def _now(self) -> float:
        return self._network.clock.now / SECOND

    def _lend(self, host: int, ticket: str, wide: bool) -> list[Lender]:
        lenders = []
        for spine in (False, True)[: 1 + wide]:
            switch = self._network.start_switch(host, 1 if spine else wire.MAX_RANKS)
            offer = Offer(
                name=switch.host.name,
                host=switch.host.ip,
                udp_ports=tuple(switch.udp_ports),
                window=switch.window,
                ticket=ticket,
                spine=spine,
            )
            lenders.append(Lender(self._core, switch, offer, self._now))
        return lenders
