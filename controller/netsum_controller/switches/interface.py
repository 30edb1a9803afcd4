"""All that the controller's core asks of a switch."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol


class Switch(Protocol):
    """A switch that takes and gives P4Runtime messages. A failed call raises SwitchError."""

    def write(self, updates: Sequence[Any], /) -> object:
        """Applies the Updates in any order. After a failure, any of them may have been applied."""

    def read(self, entities: Sequence[Any], /) -> Iterable[Any]:
        """Every Entity that matches one of these, read and listed in any order."""

    def packet_out(self, frame: bytes, /) -> object:
        """Has an Ethernet frame arrive on the CPU port. It may be processed later, or lost."""
