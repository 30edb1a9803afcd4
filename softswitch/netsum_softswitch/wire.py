"""A link on its own, for a switch that has no faults or rates of its own."""

from contextlib import ExitStack

from netsum_softswitch.faults import Faults
from netsum_softswitch.loop import Loop
from netsum_softswitch.native import Core
from netsum_softswitch.shaping import QueueCounts, Shaping
from netsum_softswitch.veth import VethPorts


def _diffserv(ports: tuple[int, int]) -> Core:
    """A core that relays between these ports. Its state is c/api.h's struct ss_diffserv."""
    core = Core(None)
    for at, port in enumerate(ports):
        core.stage("SS_FILL", [8 * at, 0, 1, 8, port, 0])
    core.commit()
    return core


class Wire:
    """A link with no switch, which relays frames between two interfaces inside a with block.

    A frame meets the faults once, whichever way it goes. They are the ones that it would meet at
    this port of a SoftSwitch, with interface_a as the host's side, so wires that share a seed need
    different ports to be independent. Likewise, queues are for what leaves by interface_a, and a
    frame's DSCP chooses among them. offload is as in VethPorts.
    """

    def __init__(
        self,
        interface_a: str,
        interface_b: str,
        faults: Faults | None = None,
        *,
        port: int = 1,
        offload: bool = True,
        queues: Shaping | None = None,
    ) -> None:
        self._near, self._far = port, 0 if port else 1
        self._ports = VethPorts({self._near: interface_a, self._far: interface_b}, offload)
        self._faults = faults
        self._queues = queues
        self._core: Core | None = None

    def __enter__(self) -> "Wire":
        with ExitStack() as stack:
            sockets = {n: stack.enter_context(self._ports.open(n)) for n in self._ports.numbers}
            loop = self._loop = Loop()
            stack.callback(loop.close)
            for number, faults in ((self._near, self._faults), (self._far, None)):
                loop.add(number, self._ports.wrap(number, sockets[number]), faults)
            if self._queues:
                self._core = _diffserv((self._near, self._far))
                loop.shape(self._near, self._queues)
            else:
                loop.join(self._near, self._far)
            loop.run(self._core)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def set_loss(self, from_a: float, to_a: float) -> None:
        """Replaces the chances that a frame is lost each way."""
        self._loop.set_loss(self._near, from_a, to_a)

    def queue_counts(self) -> QueueCounts:
        return self._core.queue_counts(self._near) if self._core else QueueCounts(0, 0, 0)
