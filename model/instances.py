"""The instances to search: the protocol whole, and each hazard with and without its remedies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from model.verifier import Fault, Instance, Parameters, Remedy

HEADERS = Fault.RENUMBER | Fault.FLIP_OP
POOL = Fault.MOVE | Fault.CUT
ALL = ~(HEADERS | POOL)
LINKS = Fault.LOSS | Fault.DUPLICATE | Fault.EARLY


class Case(NamedTuple):
    """An instance, and the verdict expected of it."""

    name: str
    instance: Parameters
    violated: str | None = None
    """The property that Spin must find broken."""


@dataclass(frozen=True)
class Hazard:
    """A way for the protocol to go wrong, and the remedies that prevent it."""

    name: str
    instance: Instance
    without: Mapping[Remedy, str | None]
    """What breaks when these are removed. None where another remedy covers for them."""

    def cases(self) -> Iterator[Case]:
        yield Case(self.name, self.instance)
        for removed, violated in self.without.items():
            names = " and ".join(str(remedy.name) for remedy in Remedy if remedy & removed)
            instance = replace(self.instance, removed=removed)
            yield Case(f"{self.name}, without {names}", instance, violated)


HAZARDS = (
    Hazard(
        "a duplicate passes the tracker",
        Instance(Fault.DUPLICATE | Fault.FORGET | Fault.RESTART | Fault.REMAP, budget=2),
        {
            Remedy.SPOIL_DUPLICATE: None,
            Remedy.RESULT_CHECK | Remedy.PARTIAL_CHECK: None,
            Remedy.SPOIL_DUPLICATE | Remedy.RESULT_CHECK: "exactly_once",
        },
    ),
    Hazard(
        "two groups have one tag",
        Instance(Fault.TWIN | Fault.SWEEP, budget=2),
        {
            Remedy.SPOIL_FOREIGN: None,
            Remedy.RESULT_CHECK | Remedy.PARTIAL_CHECK: None,
            Remedy.SPOIL_FOREIGN | Remedy.RESULT_CHECK | Remedy.PARTIAL_CHECK: "exactly_once",
        },
    ),
    Hazard("a group's id is reused", Instance(Fault.GHOST), {Remedy.EPOCH: "exactly_once"}),
    Hazard(
        "the tracker holds a seq far ahead",
        Instance(Fault.POISON, chunks=2),
        {Remedy.LATE_LIMIT: "no_detour"},
    ),
    Hazard(
        "a partial sum overlaps the reducer's",
        Instance(Fault.DUPLICATE | Fault.RIVAL, budget=2, ranks=3),
        {
            Remedy.DISJOINT: "exactly_once",
            Remedy.ASK_AT_ONCE: None,
            Remedy.ASK_AT_ONCE | Remedy.ASK_WHEN_PROBED: "progress",
        },
    ),
    Hazard(
        "the next chunk reaches the reducer early",
        Instance(Fault.LOSS, ranks=3, chunks=2, slots=0, reducers=1),
        {Remedy.KEPT_APART: "progress"},
    ),
    Hazard(
        "a chunk is split",
        Instance(Fault.RIVAL | Fault.SWEEP, budget=2, ranks=3),
        {Remedy.CLOSE: "no_timer"},
    ),
    Hazard(
        "a slot is never closed",
        Instance(LINKS | Fault.FORGET | Fault.REMAP),
        {Remedy.DECAY: None, Remedy.SWEEP: None, Remedy.DECAY | Remedy.SWEEP: "slots_return"},
    ),
    Hazard(
        "a late packet meets a wrapped seq",
        Instance(Fault.LOSS | Fault.DUPLICATE, chunks=5, seqs=4),
        {Remedy.LIFETIME: "exactly_once"},
    ),
    Hazard(
        "a sum is corrupt",
        Instance(Fault.FLIP | Fault.RIVAL, budget=2),
        {Remedy.PARTIAL_CHECK: "exactly_once", Remedy.RESULT_CHECK: "exactly_once"},
    ),
    Hazard("a rank leaves", Instance(Fault.LOSS, budget=2), {Remedy.BARRIER: "progress"}),
    Hazard(
        "an owner loses the only sum",
        Instance(Fault.LOSS | Fault.FLIP, budget=2, chunks=2, owned=True),
        {Remedy.KEEP_WORDS: "progress"},
    ),
    Hazard(
        "a damaged seq earns a receipt",
        Instance(Fault.LOSS | Fault.RENUMBER, budget=2, chunks=3, ring=2, slots=2, owned=True),
        {Remedy.HEADER_CHECK: "progress"},
    ),
    Hazard(
        "a sum and a maximum meet in a slot",
        Instance(Fault.FLIP_OP | Fault.SWEEP, budget=2, ranks=3),
        {Remedy.SPOIL_OP: "exactly_once"},
    ),
    Hazard("a switch is out of reach", Instance(Fault.CUT), {Remedy.AVOID: "progress"}),
    Hazard(
        "two switches hold one rank's words",
        Instance(Fault.MOVE | Fault.SWEEP, budget=2, ranks=3, divided=0b100),
        {Remedy.DISJOINT: "exactly_once"},
    ),
)

SMALL = (
    *(case for hazard in HAZARDS for case in hazard.cases()),
    Case("any two faults", Instance(ALL, budget=2)),
    Case("any fault, three ranks", Instance(ALL, ranks=3)),
    Case("any fault, two chunks in one slot", Instance(ALL, chunks=2, ring=2)),
    Case("any fault, an owner", Instance(ALL | HEADERS, chunks=2, ring=2, owned=True)),
    Case("any fault, a chunk on two switches", Instance(ALL | POOL, divided=0b10)),
)

LARGE = (
    Case("any three faults", Instance(ALL, budget=3)),
    Case("any two faults, three ranks", Instance(ALL, budget=2, ranks=3)),
    Case("any two faults, the ring reused", Instance(ALL, budget=2, chunks=3)),
    Case("any fault, three chunks in flight", Instance(ALL, chunks=3, ring=4, slots=2)),
    Case("any two faults, an owner", Instance(ALL | HEADERS, budget=2, chunks=3, owned=True)),
    Case(
        "any fault, an owner, three ranks", Instance(ALL | HEADERS, ranks=3, chunks=2, owned=True)
    ),
    Case("any two faults, two switches", Instance(ALL | POOL, budget=2)),
    Case("any two faults, a chunk on two switches", Instance(ALL | POOL, budget=2, divided=0b10)),
    Case("any fault, three ranks on two switches", Instance(ALL | POOL, ranks=3, divided=0b100)),
    Case("two switches, the ring reused", Instance(POOL | LINKS, budget=2, chunks=2)),
    Case("two switches, an owner", Instance(POOL | Fault.LOSS, budget=2, chunks=2, owned=True)),
    Case("two switches, three ranks", Instance(POOL | Fault.LOSS, budget=2, ranks=3)),
)
