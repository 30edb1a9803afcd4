"""Keeps a user's policy that blocks from holding up the controller."""

from concurrent.futures import Future, wait
from typing import NamedTuple

from netsum_controller.policies import BUILT_IN, Allocation, Policy, View
from netsum_controller.threads import detached

POLICY_SECONDS = 0.5
_REST_SECONDS = 5.0


class _Overrun(NamedTuple):
    policy: Policy
    call: Future[Allocation]
    rests_until: float


class PolicyTimeout:
    """A time limit on a policy's allocate.

    With no limit, every policy runs on the caller's thread, as a simulation needs.
    """

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._overruns: list[_Overrun] = []

    def allocate(self, policy: Policy, view: View, now: float) -> Allocation:
        """The policy's allocation.

        Raises TimeoutError for a call that overruns, and until it has ended and rested.
        """
        if self._seconds is None or type(policy) in BUILT_IN.values():
            return policy.allocate(view)
        self._overruns = [o for o in self._overruns if not o.call.done() or now < o.rests_until]
        if not any(overrun.policy is policy for overrun in self._overruns):
            call = detached(lambda: policy.allocate(view), "netsum-policy")
            if wait([call], self._seconds).done:
                return call.result()
            self._overruns.append(_Overrun(policy, call, now + _REST_SECONDS))
        raise TimeoutError(f"allocate took over {self._seconds:g} s")
