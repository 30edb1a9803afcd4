"""What the links have carried."""

from typing import NamedTuple


class Traffic(NamedTuple):
    """One direction of one link, since the testbed started."""

    bytes: int
    """Of Ethernet frames."""
    dropped: int
    """The frames that found the sender's queue full."""
    shed: int
    """The frames dropped as they left the queue: by selective dropping, or as a flood's echo."""
