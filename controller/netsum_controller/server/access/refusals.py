"""Writes refusals to the log, so few that no caller can keep the disk busy with them."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from netsum_controller.server.access.rights import Rights

FOLD_SECONDS = 60.0
MAX_DISTINCT = 10
"""The entries that one caller gets in that time. All strangers together count as one caller."""
_LONGEST = 400
_TOKEN = re.compile(r"netsum_[\w-]{43}[\w.=-]*")


@dataclass(frozen=True)
class Refusal:
    """An entry for the log."""

    text: str
    actor: str
    team: str = ""
    job: str = ""


class Refusals:
    """Writes each new refusal at once, and how often it came again when the minute is over."""

    def __init__(self, write: Callable[[Refusal], object]) -> None:
        self._write = write
        self._repeats: dict[str, dict[Refusal, int]] = {}
        """By caller, with "" for strangers."""
        self._others: Counter[Refusal] = Counter()
        self._timer: asyncio.TimerHandle | None = None

    def of_stranger(self, who: str, text: str) -> None:
        self._note("", Refusal(text, who))

    def of(self, rights: Rights, text: str, job: str = "") -> None:
        self._note(rights.actor, Refusal(text, rights.actor, rights.team, job))

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        repeats, others = self._repeats, self._others
        self._repeats, self._others, self._timer = {}, Counter(), None
        for seen in repeats.values():
            for refusal, count in seen.items():
                if count:
                    more = f"{count:,} more time{'s' * (count > 1)} within a minute"
                    self._write(replace(refusal, text=f"{more}: {refusal.text}"))
        for rest, count in others.items():
            self._write(replace(rest, text=f"further refusals within a minute: {count:,}"))

    def _note(self, caller: str, refusal: Refusal) -> None:
        loop = asyncio.get_running_loop()
        self._timer = self._timer or loop.call_later(FOLD_SECONDS, self.flush)
        refusal = replace(refusal, text=_safe(refusal.text), job=_safe(refusal.job))
        seen = self._repeats.setdefault(caller, {})
        if refusal in seen:
            seen[refusal] += 1
        elif len(seen) < MAX_DISTINCT:
            seen[refusal] = 0
            self._write(refusal)
        else:
            self._others[Refusal("", caller or "strangers", refusal.team if caller else "")] += 1


def _safe(text: str) -> str:
    """A refusal may quote its request, and a token may have been given in the wrong place."""
    return "".join(filter(str.isprintable, _TOKEN.sub("netsum_...", text)[:_LONGEST]))
