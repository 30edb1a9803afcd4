"""The machine's memory as a peer: every rank reads its tensor and writes it, and sums nothing.

No all-reduce can move fewer bytes, so a speed relative to this is a share of memory's bandwidth.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from netsum_cli.bench.backend import Backend, Call, Piece, in_turn


def _in_place(_collective: str, pieces: Sequence[Piece]) -> Call:
    return in_turn([partial(np.negative, given, given) for given, _ in pieces])


def _copy(_collective: str, pieces: Sequence[Piece]) -> Call:
    return in_turn([partial(np.copyto, given.copy(), given) for given, _ in pieces])


def memory_settings() -> list[Backend]:
    return [
        Backend(
            "memory",
            setting,
            prepare,
            path=lambda: "none",
            offers=lambda collective, calls: (collective, calls) == ("all_reduce", 1),
            checked=False,
        )
        for setting, prepare in (("in-place", _in_place), ("memcpy", _copy))
    ]
