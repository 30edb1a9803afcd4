"""The instances of calls.pml: the queue of calls whole, and without each of its rules."""

from dataclasses import dataclass
from enum import IntFlag, auto

from model.instances import Case
from model.verifier import Model, Parameters


class Rule(IntFlag):
    """A rule of the queue that an instance may leave out."""

    SHORTEST_LIST = auto()
    """Ranks begin only the calls that all have listed."""
    AGREED_MORE = auto()
    """An opening joins a round only if every rank has said that it may post more."""
    ESCORT = auto()
    """An opening that may find no call travels only ahead of other runs."""
    IN_ORDER = auto()
    """Finished runs are taken up in the order they were sent."""
    CONFLICTS = auto()
    """A call is not listed while one that it overlaps is pending."""


@dataclass(frozen=True)
class Calls(Parameters):
    """The model's parameters."""

    ranks: int = 2
    calls: int = 2
    deaths: bool = False
    removed: Rule = Rule(0)  # noqa: RUF009


QUEUE = Model("calls.pml", {"REMEDY": Rule})

BROKEN = {
    Rule.SHORTEST_LIST: "shared_calls_end",
    Rule.AGREED_MORE: "in_step",
    Rule.ESCORT: "nothing_open",
    Rule.IN_ORDER: "nothing_open",
    Rule.CONFLICTS: "apart",
}
"""The first property that Spin finds broken without each rule."""

SMALL = (
    Case("two calls in flight", Calls()),
    *(
        Case(f"calls in flight, without {rule.name}", Calls(removed=rule), BROKEN[rule])
        for rule in Rule
    ),
)

LARGE = (
    Case("two calls in flight, and a death", Calls(deaths=True)),
    Case("two calls in flight, three ranks", Calls(ranks=3)),
    Case("three calls in flight", Calls(calls=3)),
)
