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


class LinkCounts(NamedTuple):
    """One direction of a link at an embedded switch, since that switch started."""

    frames: int
    bytes: int
    """These two count what was sent, whether or not it arrived."""
    dropped: int
    """The frames that the link lost, or that found the sender's queue full."""
