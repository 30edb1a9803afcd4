"""A faulty link on its own, for a switch that has no faults of its own."""

from contextlib import ExitStack

from netsum_softswitch.faults import Faults
from netsum_softswitch.loop import Loop
from netsum_softswitch.veth import VethPorts


class Wire:
    """Relays frames between two interfaces, inside a with block.

    A frame meets the faults once, whichever way it goes. They are the ones that it would meet at
    this port of a SoftSwitch, with interface_a as the host's side, so wires that share a seed need
    different ports to be independent. offload is as in VethPorts.
    """

    def __init__(
        self,
        interface_a: str,
        interface_b: str,
        faults: Faults | None = None,
        port: int = 1,
        offload: bool = True,
    ) -> None:
        self._near, self._far = port, 0 if port else 1
        self._ports = VethPorts({self._near: interface_a, self._far: interface_b}, offload)
        self._faults = faults

    def __enter__(self) -> "Wire":
        with ExitStack() as stack:
            sockets = {n: stack.enter_context(self._ports.open(n)) for n in self._ports.numbers}
            loop = Loop()
            stack.callback(loop.close)
            for number, faults in ((self._near, self._faults), (self._far, None)):
                loop.add(number, self._ports.wrap(number, sockets[number]), faults)
            loop.join(self._near, self._far)
            loop.run(None)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()
