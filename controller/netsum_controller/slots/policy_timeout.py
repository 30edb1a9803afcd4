"""Keeps a user's policy that blocks from holding up the controller."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from netsum_controller.policies import BUILT_IN, Allocation, Policy, View
from netsum_controller.threads import detached

POLICY_SECONDS = 0.5
_REST_SECONDS = 5.0


class _Overrun(NamedTuple):
    policy: Policy
    team: str
    call: Future[Allocation]
    rests_until: float


class PolicyTimeout:
    """One time limit on a policy's calls for all teams together.

    A team that the time did not reach goes first the next time. One that uses it all rests, and of
    those only one is tried again in each rest.

    With no limit, every policy runs on the caller's thread, as a simulation needs.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._overruns: list[_Overrun] = []
        self._unreached: list[str] = []

    def allocate(
        self, policy: Policy, views: Mapping[str, View], now: float
    ) -> dict[str, Callable[[], Allocation]]:
        """For each team, a call that gives the policy's allocation or raises what it raised.

        It raises TimeoutError for a team whose call overruns, and until that has ended and rested.
        """
        if self._seconds is None or type(policy) in BUILT_IN.values():
            return {team: partial(_allocate, policy, view) for team, view in views.items()}
        self._overruns = [o for o in self._overruns if not o.call.done() or now < o.rests_until]
        resting = {overrun.team for overrun in self._overruns if overrun.policy is policy}
        turns = dict.fromkeys([*self._unreached, *views])
        waiting = [team for team in turns if team in views and team not in resting]
        answers: dict[str, Callable[[], Allocation]] = dict.fromkeys(views, self._late)
        deadline = time.monotonic() + self._seconds
        while waiting and (left := deadline - time.monotonic()) > 0:
            team = waiting[0]
            call = detached(partial(_allocate, policy, views[team]), "netsum-policy")
            if wait([call], left).done:
                answers[waiting.pop(0)] = call.result
            elif left > self._seconds / 2:
                self._rest(_Overrun(policy, waiting.pop(0), call, now + _REST_SECONDS))
            else:
                self._overruns.append(_Overrun(policy, team, call, now))
        self._unreached = waiting
        return answers

    def _rest(self, overrun: _Overrun) -> None:
        """It queues behind the others that rest."""
        ends = (o.rests_until for o in self._overruns if o.policy is overrun.policy)
        until = max(overrun.rests_until, max(ends, default=0.0) + _REST_SECONDS)
        self._overruns.append(overrun._replace(rests_until=until))

    def _late(self) -> Allocation:
        raise TimeoutError(f"allocate took over {self._seconds:g} s")


def _allocate(policy: Policy, view: View) -> Allocation:
    try:
        return policy.allocate(view)
    except SystemExit as error:
        raise ValueError(f"allocate called exit({error.code!r})") from error
