"""What the links have carried."""

from typing import NamedTuple


class Traffic(NamedTuple):
    """One direction of one link, since the testbed started."""

    bytes: int
    """Of Ethernet frames."""
    dropped: int
    """The frames that found the sender's queue full."""
    shed: int
    """The frames that the sender dropped on purpose as they left its queue."""
