"""Says how the ranks' calls differ, once all of them know that they do."""

from typing import NoReturn

import numpy as np

from netsum.collectives.calls import Call
from netsum.collectives.descriptors import check_agreement, only_lengths_differ
from netsum.collectives.fusion import difference
from netsum.errors import MismatchError
from netsum.hierarchy.moves import gather_now
from netsum.hierarchy.stages import Stages

_MEMBERS_COMPARED = 256


def raise_mismatch(stages: Stages, call: Call) -> NoReturn:
    """Raises the same MismatchError on every rank. So far each knows only of its own host."""
    rows = gather_now(stages, np.frombuffer(call.descriptor, np.uint8))
    descriptors = [row.tobytes() for row in rows]
    if call.layout and only_lengths_differ(descriptors):
        members = call.layout.members
        for first in range(0, len(members), _MEMBERS_COMPARED):
            rows = gather_now(stages, members[first : first + _MEMBERS_COMPARED])
            if found := difference(rows, first):
                raise MismatchError(found)
    check_agreement(descriptors)
    raise AssertionError("calls with one descriptor took different steps")
