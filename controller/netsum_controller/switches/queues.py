"""The entries that order a port's queues by layer, and that shed packets as a queue fills."""

from math import ceil

from netsum_controller.switches.pipeline import Entries, action, key
from netsum_protocol.wire import HEARTBEAT_LAYER, PRIORITY_STEPS_PER_DOUBLING, QUEUES, TrafficClass

_LAST_TERM = 16 * PRIORITY_STEPS_PER_DOUBLING
"""The layer term of the first of 65,536 layers."""
SHED_FROM = {TrafficClass.RELIABLE: 15 / 16, TrafficClass.ORDINARY: 15 / 16}
"""How full a queue is when each class is shed. Control packets are lost only when it overflows.

Ordinary frames are shed too, or a flood of them would hold a queue where no sum gets through.
"""
MAX_DEPTH = (1 << 19) - 1


def queue_entries(by_layer: bool = True) -> Entries:
    """The entries that choose a packet's queue.

    Each halving of a layer's number is one queue up. The top one is left to heartbeats.
    """
    queues = {
        term: min(ceil(term / PRIORITY_STEPS_PER_DOUBLING), QUEUES - 2)
        for term in range(1, _LAST_TERM + 1)
        if by_layer
    }
    queues[HEARTBEAT_LAYER] = QUEUES - 1
    return {key("queues", layer=term): action("queue", priority=n) for term, n in queues.items()}


def shedding_entries(frames: int) -> Entries:
    """The entries that drop packets early, for queues that hold this many frames."""
    return {
        key("shedding", **{"class": int(kind)}, depth=(ceil(fill * frames), MAX_DEPTH)): action(
            "shed"
        )
        for kind, fill in SHED_FROM.items()
    }
