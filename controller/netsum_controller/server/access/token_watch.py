"""Follows a TLS folder: logs the tokens that are made and revoked, and ends the latter's jobs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NoReturn

from netsum_controller.core import Core
from netsum_controller.server.access.tokens import Grant, Tokens

_POLL_SECONDS = 0.25
_log = logging.getLogger(__name__)

OnCore = Callable[[Callable[[float], None]], Awaitable[None]]


class TokenWatch:
    """What the core has heard of the folder's tokens. on_core runs work on the core's thread."""

    def __init__(self, tokens: Tokens, core: Core, on_core: OnCore) -> None:
        self._tokens, self._core, self._on_core = tokens, core, on_core
        self._listing: frozenset[str] | None = None
        self._made: set[str] = set()
        self._revoked: set[str] = set()
        self._in_force: set[str] = set()
        self._turn = asyncio.Lock()
        events = core.state.events
        self._logged_until = events[-1].time if events else None
        """An earlier controller logged the changes until then."""

    def accepts(self, token_id: str) -> bool:
        """Any thread may ask."""
        return token_id in self._in_force

    async def keep_checking(self) -> NoReturn:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.check()
            except Exception:
                _log.exception("the tokens could not be checked")

    async def check(self) -> None:
        """Returns once the jobs of every revoked token have ended."""
        async with self._turn:
            if (listing := self._tokens.listing()) != self._listing:
                live, revoked = self._tokens.grants(), self._tokens.grants(revoked=True)
                await self._on_core(partial(self._apply, live, revoked))
                self._listing = listing

    def _apply(self, live: list[Grant], revoked: list[Grant], now: float) -> None:
        self._in_force = {grant.id for grant in live}
        for grant in sorted([*live, *revoked], key=lambda grant: grant.created):
            if grant.id not in self._made and self._is_news(grant.created.timestamp()):
                scope = f", for {', '.join(map(repr, grant.names))}" if grant.jobs else ""
                self._record(now, grant, f"made {grant}{scope}", grant.creator)
            self._made.add(grant.id)
        for grant in revoked:
            if grant.id not in self._revoked:
                change = grant.revocation
                if self._is_news(change.time.timestamp() if change else 0):
                    self._record(now, grant, f"revoked {grant}", change.user if change else "")
                self._core.revoke(grant.id, now)
                self._revoked.add(grant.id)

    def _is_news(self, time: float) -> bool:
        running = self._listing is not None
        return running or (self._logged_until is not None and time > self._logged_until)

    def _record(self, now: float, grant: Grant, text: str, user: str) -> None:
        actor = f"user {user}" if user else "a user of the TLS folder"
        self._core.log(now, "token", text, team=grant.team, actor=actor)
