"""How a controller becomes a switch's primary, and stays so.

A switch may believe in a primary whose host has long gone silent, and P4Runtime only knows that the
highest id wins. So a newcomer that finds a primary challenges it, and writes nothing yet. A primary
that lives defends itself at once, and the newcomer gives up. If no defence comes, the newcomer
takes office, with an id above any defence that may still be on its way.

The high word of an id is a term, from 1, so tools with small ids attach read-only. The low word is
a Bid in its top two bits, and then bits that tell controllers apart.
"""

import secrets
import threading
from collections.abc import Callable
from enum import IntEnum

DEFENCE_SECONDS = 3.0
"""How long a primary has to answer a challenge."""
TAKEN = "another controller is its primary"
_REPLACED = "another controller has taken it over. Restart this one to take it back"
_WORD = 1 << 64
_OWN_BITS = 62


class Bid(IntEnum):
    """The kinds of election id within a term, from the lowest."""

    CHALLENGE = 0
    DEFENCE = 1
    PRIMARY = 2


def words(election_id: int) -> dict[str, int]:
    """An election id as the fields of P4Runtime's Uint128."""
    return {"high": election_id // _WORD, "low": election_id % _WORD}


def _is_challenge(election_id: int) -> bool:
    return election_id % _WORD >> _OWN_BITS == Bid.CHALLENGE


class Candidate:
    """One controller at one switch, over all of its streams."""

    def __init__(self) -> None:
        self.held = 0
        """The id with which it was last primary."""
        self.beaten = ""
        """Why it never bids again: its jobs may be stale, and each try disturbs the winner."""
        self._mark = 1 + secrets.randbelow((1 << _OWN_BITS) - 1)

    def id(self, term: int, bid: Bid) -> int:
        return term * _WORD | bid << _OWN_BITS | self._mark

    def made(self, election_id: int) -> bool:
        return election_id % (1 << _OWN_BITS) == self._mark


class Election:
    """The arbitration on one stream.

    bid(id) sends an arbitration update, and hear takes the switch's.
    """

    def __init__(self, candidate: Candidate, bid: Callable[[int], None]) -> None:
        self.primary = False
        """It stays so while it defends itself."""
        self.problem = "it did not answer"
        self._candidate = candidate
        self._send = bid
        self._bid = 0
        self._news: tuple[int, bool] | None = None
        """The highest id and whether its holder is there, once that is no lower than the bid."""
        self._over = False
        self._changed = threading.Condition()

    def run(self, seconds: float) -> None:
        """Bids to be the primary.

        Returns as primary, or with a problem. seconds is for each of the switch's answers.
        """
        candidate = self._candidate
        with self._changed:
            # An id of term 0 disturbs no controller, and the answer tells who is there.
            if not (news := self._offer(candidate.id(0, Bid.CHALLENGE), seconds)):
                return
            highest, present = news
            if self._yields_to(highest):
                return
            term = highest // _WORD + 1
            if term == _WORD:
                self.problem = TAKEN
                return
            if present and not candidate.made(highest):
                self._offer(candidate.id(term, Bid.CHALLENGE), seconds)
                if not self._leads or self._changed.wait_for(
                    lambda: not self._leads, DEFENCE_SECONDS
                ):
                    self._lose()
                    return
            self._offer(candidate.id(term, Bid.PRIMARY), seconds)
            if self._leads:
                self.primary, candidate.held = True, self._bid
            else:
                self._lose()

    def hear(self, highest: int, present: bool) -> None:
        with self._changed:
            if highest < self._bid:  # The switch had not yet seen the last bid.
                return
            self._news = highest, present
            if self.primary and highest == self._bid:
                self._candidate.held = highest
            elif self.primary and _is_challenge(highest):
                self._offer(self._candidate.id(highest // _WORD, Bid.DEFENCE), 0)
            elif self.primary:
                self.primary, self.problem = False, TAKEN
                self._yields_to(highest)
            self._changed.notify_all()

    def end(self, problem: str) -> None:
        """Notes that the stream has closed."""
        with self._changed:
            self.primary, self._over = False, True
            self.problem = self._candidate.beaten or problem
            self._changed.notify_all()

    def wait_until_deposed(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.primary)

    def regained(self, refused: int, seconds: float) -> bool:
        """Whether it is primary under a newer id than one that the switch has just refused."""
        with self._changed:
            self._changed.wait_for(
                lambda: not self.primary or self._candidate.held != refused, seconds
            )
            return self.primary and self._candidate.held != refused

    @property
    def _leads(self) -> bool:
        return not self._over and self._news == (self._bid, True)

    def _offer(self, election_id: int, seconds: float) -> tuple[int, bool] | None:
        self._bid, self._news = election_id, None
        self._send(election_id)
        if seconds:
            self._changed.wait_for(lambda: self._news or self._over, seconds)
        return None if self._over else self._news

    def _yields_to(self, highest: int) -> bool:
        """Gives up for good if another has taken office since this controller held it."""
        candidate = self._candidate
        if 0 < candidate.held < highest and not (_is_challenge(highest) or candidate.made(highest)):
            self.problem = candidate.beaten = _REPLACED
        return bool(candidate.beaten)

    def _lose(self) -> None:
        if self._news and not self._over:
            self.problem = self._candidate.beaten = _REPLACED if self._candidate.held else TAKEN
