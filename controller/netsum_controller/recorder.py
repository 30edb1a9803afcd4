"""What has happened: the log for operators, the standing warnings, and what is yet to be stored."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from netsum_controller.errors import StoreError
from netsum_controller.state import Changes, Event, State

MAX_EVENTS = 1000
REFUSAL = "access"
"""The subject of an entry that says who was refused."""
_NOISY_SHARE = 1 / 4
_log = logging.getLogger(__name__)

OnChange = Callable[[State, Changes], None]


class Recorder:
    """The event log, the standing warnings, and the changes that are yet to be stored."""

    def __init__(self, state: State, on_change: OnChange | None) -> None:
        self.changes = Changes()
        self.warnings: dict[tuple[str, str], str] = {}
        """What is wrong now, by subject and by which one of its kind."""
        self._state = state
        self._on_change = on_change

    def log(
        self,
        now: float,
        subject: str,
        text: str,
        job: str = "",
        failure: bool = False,
        *,
        team: str = "",
        actor: str = "",
    ) -> None:
        """Adds an entry. A running job's team need not be given."""
        events, running = self._state.events, self._state.jobs.get(job)
        number = events[-1].number + 1 if events else 1
        team = team or (running.team if running else "")
        event = Event(number, now, subject, job, text, failure, team, actor)
        if len(events) >= MAX_EVENTS:
            self._drop(_first_to_go(events))
        events.append(event)
        self.changes.events.append(event)
        text += f" ({actor})" if actor else ""
        # A job's own ranks report its failure to its user.
        level = logging.WARNING if failure and not job else logging.INFO
        _log.log(level, "%s", f"job {job!r}: {text}" if job else text)

    def since(self, number: int) -> list[Event]:
        return [event for event in self._state.events if event.number > number]

    def warn(self, now: float, subject: str, text: str, which: str = "") -> None:
        """Sets a standing warning. It is logged when it begins, not each time it is met."""
        if (subject, which) not in self.warnings:
            self.log(now, subject, text, failure=True)
        self.warnings[subject, which] = text

    def clear(self, now: float, subject: str, text: str, which: str = "") -> None:
        if self.warnings.pop((subject, which), None) is not None:
            self.log(now, subject, text)

    def store(self, now: float) -> None:
        """Stores the changes so far, or raises StoreError. The caller then undoes its own."""
        if self._on_change and self.changes != Changes():
            try:
                self._on_change(self._state, self.changes)
            except Exception as error:
                problem = f"cannot store the state: {error}"
                self.warn(now, "controller", problem)
                raise StoreError(f"the controller {problem}") from error
        self.changes = Changes()
        self.clear(now, "controller", "the state is stored again")

    def commit(self, now: float) -> None:
        """Stores the changes so far if it can.

        For what cannot be refused, as a job's end. What fails is offered again with the next.
        """
        with suppress(StoreError):
            self.store(now)

    def _drop(self, event: Event) -> None:
        self._state.events.remove(event)
        if event in self.changes.events:
            self.changes.events.remove(event)
        else:
            self.changes.dropped_events.append(event.number)


def _kind(event: Event) -> str:
    if event.actor:
        return REFUSAL if event.subject == REFUSAL else "change"
    return "job" if event.job else "fabric"


def _first_to_go(events: list[Event]) -> Event:
    """The oldest entry of the commonest kind, and of its noisy team and job if it has such.

    So each kind can keep a quarter of the log, and a flood soon pushes out only itself.
    """
    sources: tuple[Callable[[Event], str], ...] = (
        _kind,
        lambda event: event.actor or event.team,
        lambda event: event.job,
    )
    for source in sources:
        keys = list(map(source, events))
        noisiest, count = Counter(keys).most_common(1)[0]
        if count >= _NOISY_SHARE * len(events):
            events = [event for event, key in zip(events, keys, strict=True) if key == noisiest]
    return events[0]
