"""A lent switch that needs no stream."""

from netsum_controller.pool.links import Answer, Order, carry_out
from netsum_controller.switches.interface import Switch


class DirectLink:
    """A link to a switch in this process, which answers at once."""

    def __init__(self, switch: Switch) -> None:
        self._switch = switch
        self.closed: str | None = None
        """The reason, once it is closed."""

    def send(self, order: Order) -> Answer:
        return carry_out(order, self._switch)

    def close(self, reason: str) -> None:
        self.closed = reason
