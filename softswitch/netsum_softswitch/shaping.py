"""A port's rate and queues."""

from dataclasses import dataclass
from typing import NamedTuple

PRIORITIES = 8
_MOST_BYTES = 1 << 32


@dataclass(frozen=True)
class Shaping:
    """A port's rate, kept by a token bucket, and its queue, which drops what arrives when full."""

    rate: float
    """Bits a second, of whole Ethernet frames."""
    queue: int
    """The bytes that may wait at each priority, by each frame's length on arrival."""
    burst: int = 0
    """The bytes that an idle port may send ahead of its rate."""
    batch: float = 0.002
    """The seconds of backlog that leave together, so that frames still travel joined."""

    def __post_init__(self) -> None:
        if not 1e3 <= self.rate <= 1e12:
            raise ValueError(f"a rate is 10^3 to 10^12 bits a second, not {self.rate}")
        for name in ("queue", "burst"):
            size = getattr(self, name)
            if not (isinstance(size, int) and 0 <= size <= _MOST_BYTES):
                raise ValueError(f"a {name} is 0 to 2^32 whole bytes, not {size}")
        if not 0 <= self.batch <= 1:
            raise ValueError(f"a batch is 0 to 1 seconds, not {self.batch}")


class QueueCounts(NamedTuple):
    """A queue's counts of frames, since the program was loaded."""

    waiting: int
    overflowed: int
    """Those that found their queue full."""
    discarded: int
    """Those that egress dropped."""
