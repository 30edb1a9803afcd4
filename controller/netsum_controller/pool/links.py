"""What passes between the core and a lent switch, for which the core never waits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from netsum_controller.errors import SwitchError
from netsum_controller.switches.interface import Switch


@dataclass(frozen=True)
class Offer:
    """An embedded switch that a host lends."""

    name: str
    host: str
    udp_ports: tuple[int, ...]
    """The sockets of its ports, which are numbered from 1."""
    window: int
    """The most chunks that one port can buffer."""
    ticket: str = field(default="", repr=False)
    """The secret by which a job names the switch as its own. A spare has none."""
    spine: bool = False
    """It only sums what other switches send it, for groups that are too large for one."""


@dataclass(frozen=True)
class Order:
    """Work for a switch: batches of Updates, packet-outs and batches of Entities, in that order."""

    writes: Sequence[Sequence[Any]] = ()
    frames: Sequence[bytes] = ()
    reads: Sequence[Sequence[Any]] = ()


@dataclass(frozen=True)
class Answer:
    """All that an order's reads found, or else why the order failed."""

    entities: Sequence[Any] = ()
    error: str = ""


class Link(Protocol):
    """The way to a lent switch. Neither call blocks or raises."""

    def send(self, order: Order, /) -> Answer | None:
        """Returns the answer, or None if Core.switch_answered will bring it.

        No other order is sent until then.
        """

    def close(self, reason: str, /) -> object:
        """The switch is out of the pool. With no reason, it left as it had asked to."""


def carry_out(order: Order, switch: Switch) -> Answer:
    try:
        for updates in order.writes:
            switch.write(updates)
        for frame in order.frames:
            switch.packet_out(frame)
        return Answer([entity for entities in order.reads for entity in switch.read(entities)])
    except SwitchError as error:
        return Answer(error=str(error))
