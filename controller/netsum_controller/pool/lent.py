"""One lent switch as the core keeps it: what it should hold, and the order that it works on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from netsum_controller.pool.links import Answer, Link, Offer, Order
from netsum_controller.state import Group, JobState
from netsum_controller.switches import counters
from netsum_controller.switches.installer import Installer
from netsum_controller.switches.leftovers import group_entries
from netsum_controller.switches.pipeline import Entries, Pipeline
from netsum_controller.switches.sweeper import Sweeper
from netsum_p4runtime import LOAD_COUNTER

ANSWER_SECONDS = 5.0
"""A switch that takes longer over an order is down until it answers."""
RETRY_SECONDS = 5.0
LOAD_CELLS = (LOAD_COUNTER, 0), (LOAD_COUNTER, 1)
_MAX_PROBLEM = 500
_MAX_COUNT = (1 << 48) - 1
"""A lender's counts are its own word, and must not overflow a job's totals."""


@dataclass(eq=False)
class Seat:
    """A group's presence on one switch."""

    job: JobState
    group: Group
    top: bool = True
    """The group's chunks are finished here."""
    ready: bool = False
    """The switch holds the group's entries."""
    counts: dict[str, int] = field(default_factory=dict)
    """The switch's counters for the group's id when last read. They are never reset."""
    held: int = 0
    """By those counters, the slots it took and did not give up."""
    heartbeats: int = 0


@dataclass
class _Asked:
    """What an order is for."""

    at: float = math.inf
    tables: bool = False
    counted: set[Seat] = field(default_factory=set)
    written: set[Seat] = field(default_factory=set)


class LentSwitch:
    """A switch that is never waited for.

    What is asked of it while it works on one order gathers for the next, so a slow one costs
    neither time nor memory.
    """

    def __init__(
        self, pipeline: Pipeline, offer: Offer, name: str, link: Link, queues: Entries
    ) -> None:
        self.offer, self.name, self.link = offer, name, link
        self.installer = Installer(pipeline)
        self.seats: dict[int, Seat] = {}
        """By group."""
        self.leftovers: set[int] = set()
        """The groups whose entries it came with, and keeps in case they still run."""
        self.problem = ""
        """Why it is down, if it is."""
        self.leaving = False
        self.in_use = 0
        """The slots that held a partial sum at its last answer."""
        self.load: tuple[int, int, float] | None = None
        """The microseconds for which it had been busy and starved at its last answer, and when."""
        self.orders = self.answers = 0
        self._pipeline = pipeline
        self._frames: list[bytes] = []
        self.sweeper = Sweeper(self._frames.append, offer.host)
        self._next = _Asked()
        self._sent: _Asked | None = None
        self._retry_at = -math.inf
        self.installer.want("queues", queues)

    @property
    def usable(self) -> bool:
        return not (self.problem or self.leaving)

    @property
    def in_reserve(self) -> bool:
        """A spine that no group uses. To an operator, its lender is one switch."""
        return self.offer.spine and not self.seats

    @property
    def has_left(self) -> bool:
        """It asked to leave, and holds no group any more."""
        return self.leaving and not self.seats and bool(self.problem or not self._sent)

    @property
    def waiting_since(self) -> float:
        """When it was sent the order that it has yet to answer."""
        return self._sent.at if self._sent else math.inf

    def seat(self, job: JobState, group: Group, members: Entries, top: bool) -> Seat:
        """Gives it a group's entries, or changes them."""
        self.forget_leftover(group.id)
        seat = self.seats.setdefault(group.id, Seat(job, group))
        seat.top, seat.ready = top, False
        self.installer.want(("members", group.id), members)
        self._next.written.add(seat)
        self.count(seat)
        return seat

    def unseat(self, group: Group) -> None:
        for kind in ("members", "pages"):
            self.installer.want((kind, group.id), {})
        self.count(self.seats.pop(group.id))

    def forget_leftover(self, group_id: int) -> None:
        self.leftovers.discard(group_id)
        self.installer.want(("leftover", group_id), {})

    def count(self, seat: Seat) -> None:
        """Has the next order read the group's counters."""
        self._next.counted.add(seat)

    def excuse(self, now: float) -> None:
        """Starts its time to answer afresh."""
        if self._sent:
            self._sent.at = now

    def next_order(self, now: float) -> Order | None:
        """The order to send now, if one is due."""
        if self._sent or now < self._retry_at:
            return None
        if not self.installer.in_sync:
            self._sent = _Asked(now, tables=True)
            order = Order(reads=[self._pipeline.wildcards()])
        elif self.problem or self.installer.behind or self._next.counted or self._sweeping:
            self._sent, self._next = self._next, _Asked()
            self._sent.at = now
            cells = {c for seat in self._sent.counted for c in self._cells(seat).values()}
            counts = counters.requests([*sorted(cells), *LOAD_CELLS])
            reads = [counters.occupancy_request(self._pipeline), *counts]
            order = Order(self.installer.changes(), [*self._frames], [reads])
            self._frames.clear()
        else:
            return None
        self.orders += 1
        return order

    def take(self, answer: Answer, now: float) -> list[Seat]:
        """Takes the answer to its order, and returns the seats that are now ready or gone.

        The answer is the lender's word, and one that makes no sense may raise anything.
        """
        sent, self._sent = self._sent, None
        if not sent:
            raise ValueError("it was asked nothing")
        self.answers += 1
        if answer.error:
            self.problem = answer.error[:_MAX_PROBLEM]
            self.installer.in_sync, self._retry_at = False, now + RETRY_SECONDS
            self._next.counted |= sent.counted
            return []
        if sent.tables:
            self._load(answer.entities)
            return []
        self.problem = ""
        values = {c: max(n, 0) & _MAX_COUNT for c, n in counters.values(answer.entities).items()}
        for seat in sent.counted:
            self._credit(seat, {name: values[cell] for name, cell in self._cells(seat).items()})
        for seat in sent.written - self._next.written:
            seat.ready = True
        self.in_use = counters.occupancy(self._pipeline, values)
        self.load = values[LOAD_CELLS[0]], values[LOAD_CELLS[1]], now
        # A slot is swept only after its page has moved.
        if not self.installer.behind:
            if self.in_use and not self.seats:
                self.sweeper.suspect_all()
            self.sweeper.sweep(self.in_use)
        return [s for s in sent.counted if s in sent.written or not self._has(s)]

    @property
    def _sweeping(self) -> bool:
        return bool(self._frames) or self.sweeper.pending

    def _has(self, seat: Seat) -> bool:
        return self.seats.get(seat.group.id) is seat

    def _cells(self, seat: Seat) -> dict[str, counters.Cell]:
        cells = counters.group_cells(self._pipeline, seat.group.id)
        return {**cells, "heartbeats": counters.heartbeat_cell(self._pipeline, seat.group.id)}

    def _credit(self, seat: Seat, counts: dict[str, int]) -> None:
        new = {name: max(0, count - seat.counts.get(name, count)) for name, count in counts.items()}
        seat.counts = counts
        seat.heartbeats += new["heartbeats"]
        seat.held += counters.credit(seat.job, new, seat.top)
        if seat.held > 0 and not self._has(seat):
            for block in seat.group.blocks:
                self.sweeper.suspect(range(block.first_slot, block.first_slot + block.slots))

    def _load(self, entities: Sequence[Any]) -> None:
        found = dict(map(self._pipeline.decode, entities))
        self.installer.load(found)
        if self.answers > 1:
            return
        groups = group_entries(found)
        for group_id in groups.keys() - self.seats.keys():
            self.installer.want(("leftover", group_id), groups[group_id])
            self.leftovers.add(group_id)
        if groups:
            self.sweeper.mark_used(range(self._pipeline.slots))
