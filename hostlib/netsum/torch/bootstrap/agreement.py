"""The ranks of a group come to one decision, through PyTorch's store."""

import json
import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import PrefixStore, Store

from netsum import errors
from netsum.torch.errors import ControllerError, DeadlineError
from netsum_protocol.units import name_ranks

_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.001, 0.5
_TELLING_SECONDS = 5.0


def _sleep_after(waited: float) -> None:
    time.sleep(min(_POLL_SECONDS + waited / 50, _SLOWEST_POLL_SECONDS))


class Agreement:
    """One rank's part in a series of steps. In each, all report to rank 0, which decides.

    Anyone on the network may read the store, so neither reports nor decisions hold a secret.

    torchrun's store outlives a restart, so no rank trusts a key that was there before it. Each
    posts a nonce, and rank 0 answers it with a new token.
    """

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self.rank, self.size = rank, size
        self.token = "" if rank else secrets.token_hex(8)
        self._greeting = True
        self._store = PrefixStore("netsum", store)
        self._timeout = timeout.total_seconds()
        self._deadline = time.monotonic() + self._timeout

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def decide(self, step: str, report: Any, decision: Callable[[list[Any]], Any]) -> Any:
        """Returns what decision makes of every rank's report. Both travel as JSON.

        If it raises a netsum.Error, so does every rank.
        """
        if self.rank:
            return self._follow(step, report)
        key = f"{self.token}/{step}"
        try:
            answer = json.dumps({"decision": decision(self._gather(key, report))})
        except errors.Error as error:
            self._store.set(key, json.dumps({"error": str(error)}))
            self._linger()
            raise
        self._store.set(key, answer)
        return json.loads(answer)["decision"]

    def first_trouble(self, step: str, mine: str) -> str:
        """Returns what went wrong for the lowest rank that had any trouble, or ""."""
        return str(self.decide(step, mine, lambda all_: next(filter(None, all_), "")))

    def _follow(self, step: str, report: Any) -> Any:
        if not self.token:
            nonce = secrets.token_hex(8)
            self._store.set(f"nonce/{self.rank}", nonce)
            self.token = self._await(f"token/{nonce}")
        self._store.set(f"{self.token}/{step}/{self.rank}", json.dumps(report))
        answer = json.loads(self._await(f"{self.token}/{step}"))
        if "error" in answer:
            self._store.set(f"{self.token}/told/{self.rank}", "")
            raise ControllerError(answer["error"])
        return answer["decision"]

    def _await(self, key: str) -> str:
        """It polls, since Ctrl-C does not end the store's own wait."""
        silent, began = f"rank {self.rank}: no word from rank 0", time.monotonic()
        try:
            while not self._store.check([key]):
                if (waited := time.monotonic() - began) >= self._timeout:
                    raise TimeoutError(f"the rendezvous timed out after {waited:.0f} s")
                _sleep_after(waited)
        except (RuntimeError, TimeoutError) as error:
            raise DeadlineError(f"{silent}: {error}", (0,)) from None
        return self._store.get(key).decode()

    def _gather(self, key: str, mine: Any) -> list[Any]:
        store, reports, began = self._store, {0: mine}, time.monotonic()
        while missing := tuple(rank for rank in range(self.size) if rank not in reports):
            if (waited := time.monotonic() - began) >= self._timeout:
                late = f"rank 0: the rendezvous timed out, without {name_ranks(missing)}"
                raise DeadlineError(late, missing)
            _sleep_after(min(waited, 2))
            for rank in missing:
                if store.check([f"{key}/{rank}"]):
                    reports[rank] = json.loads(store.get(f"{key}/{rank}"))
                    store.delete_key(f"nonce/{rank}" if self._greeting else f"{key}/{rank}")
                elif self._greeting and store.check([f"nonce/{rank}"]):
                    store.set(f"token/{store.get(f'nonce/{rank}').decode()}", self.token)
        self._greeting = False
        return [reports[rank] for rank in range(self.size)]

    def _linger(self) -> None:
        """The store may end with this process, and the others have yet to read the error."""
        keys = [f"{self.token}/told/{rank}" for rank in range(1, self.size)]
        until = time.monotonic() + min(self.seconds_left, _TELLING_SECONDS)
        while keys and not self._store.check(keys) and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
