"""What the benchmark needs of netsum and of each peer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from numpy.typing import NDArray

from netsum_cli.bench.plan import Pool

Piece = tuple[NDArray[Any], ...]
"""One call's input and output, which are the same array for a call that works in place.

At quarter precision its feedback follows them.
"""
Call = Callable[[], Any]


@dataclass(frozen=True, eq=False)
class Backend:
    """One implementation of the collectives, in one setting."""

    name: str
    setting: str
    prepare: Callable[[str, Sequence[Piece]], Call]
    """Takes a collective and its pieces. Only the function that it returns is timed."""
    precision: str = "float32"
    """netsum's, or a peer's dtype."""
    api: str | None = None
    path: Callable[[], str] = lambda: "tcp"
    counts: Callable[[], dict[str, float]] = dict
    """Running totals of this rank, by their names in Costs."""
    offers: Callable[[str, int], bool] = lambda _collective, _calls: True
    """Whether the setting applies to a collective in that many calls."""
    frugal: bool = True
    """False if it sends several times a ring's bytes, which only pays for small tensors."""
    in_force: Callable[[], AbstractContextManager[object]] = nullcontext
    """Applies what of the setting belongs to the whole process."""
    variants: Sequence["Backend"] = ()
    """Further settings, which are tried only if this one beats its fellows."""
    checked: bool = True
    """False if it is a yardstick that computes no result."""
    pool: Pool = field(default_factory=Pool)


def in_turn(calls: Sequence[Call]) -> Call:
    """Makes blocking calls one after another."""
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def all_at_once(calls: Sequence[Call]) -> Call:
    """Makes every asynchronous call, and then waits for each."""

    def run() -> None:
        for work in [call() for call in calls]:
            work.wait()

    return run


def blocking_if_one(calls: Sequence[Callable[..., Any]]) -> Call:
    """For calls that take async_op."""
    if len(calls) == 1:
        return calls[0]
    return all_at_once([partial(call, async_op=True) for call in calls])
