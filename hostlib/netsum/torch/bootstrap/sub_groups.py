"""A sub-group joins its job's fabric at its first call, or all its ranks agree to take Gloo."""

import contextlib
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace

from netsum import errors, settings
from netsum.control.lease import Lease
from netsum.group import Group
from netsum.hierarchy import joining
from netsum.session.backend import Backend
from netsum.session.deferred import DeferredSession
from netsum.session.work import Work, WorkQueue
from netsum.settings import Identity, JoinOptions
from netsum.torch.bootstrap.roll_call import RollCall
from netsum.torch.carriers.gloo import Gloo
from netsum.torch.carriers.gloo_session import GlooSession
from netsum_protocol.channel import Credentials
from netsum_protocol.launches import REVOKED
from netsum_protocol.v1 import controller_pb2 as pb

_JOIN_SECONDS = 30.0
"""The longest that ranks who have just met try to join. A controller can restart within it."""
_BACK_OFF = 10
"""After a join has failed, none like it is tried for this many times as long as it took."""
_MOST_JOINED = 128
"""Of one process. The controller's work on a pool grows with the square of its busy groups."""
_ANY_SIZE = 0
_JOIN_ERRORS = errors.Error, OSError, RuntimeError  # At exit, no thread may start.
_PARTING_SECONDS = 0.1
"""A group that has made no call owes its peers nothing, and some may never have joined."""


class SubGroups:
    """What a job's sub-groups share: a connection, a tested path, and word of failed joins."""

    def __init__(self, who: Identity, controller: str, private: Credentials | None) -> None:
        """private is what lets this rank in, if the fabric is a private one."""
        self._lease = Lease(controller, who, pb.Hints(), private, optional=True)
        """It never joins. Each group's lease is another like it."""
        self._private = bool(private)
        self._failed: dict[int, tuple[str, float]] = {}
        """By the size of group that it concerns, why a join failed and when to try again."""
        self._joined: set[object] = set()
        """The groups that are on the fabric, or on their way there."""

    def close(self) -> None:
        self._lease.close()

    def make(
        self, who: Identity, gloo: Gloo, token: str, timeout: float, on_gloo: Callable[[str], None]
    ) -> Group:
        """Returns at once, with the settings that hold now. on_gloo may later be told a cause."""
        engine, hierarchy = settings.engine(None), settings.hierarchy()
        precision, timeout = settings.precision(None), settings.timeout(timeout)
        if bound := settings.loss_bound(None):
            settings.check_bounded(engine, hierarchy)
        options = JoinOptions(
            engine=engine,
            timeout=timeout,
            hierarchy="off" if bound else hierarchy,
            window=None,
            lend=settings.lend(),
        )

        def through_switch(seconds: float) -> Backend:
            settings.check_size(who, precision)
            brief, plain = replace(options, timeout=seconds), settings.plain_precision(precision)
            return joining.join(who, self._lease.another(who), brief, plain, bound)

        def over_gloo(trouble: str) -> Backend:
            on_gloo(trouble)
            return GlooSession(who, gloo, timeout)

        joiner = _Joiner(self, who, gloo, token, through_switch, over_gloo)
        session = DeferredSession(who, joiner, timeout)
        return Group(session, precision=precision, layers=0, loss_bound=bound)

    def release(self, group: object) -> None:
        self._joined.discard(group)

    def reserve(self, group: object, size: int) -> str:
        """Counts a group of this size until its release. Returns why it should not join, or ""."""
        self._joined.add(group)
        if len(self._joined) > _MOST_JOINED:
            return f"one of its ranks already has {_MOST_JOINED} sub-groups on the fabric"
        now = time.monotonic()
        failures = (self._failed.get(each, ("", now)) for each in (_ANY_SIZE, size))
        return next((trouble for trouble, until in failures if now < until), "")

    def note_failure(self, who: Identity, error: Exception, seconds: float) -> str:
        """Takes the error of a join that lasted so long, and returns the cause in words."""
        trouble = str(error).removeprefix(f"{who}: ") or type(error).__name__
        if self._private and isinstance(error, errors.ControllerError):
            # Its advice is for a controller that someone runs.
            trouble = "the private fabric is out of reach, and may have ended"
        size = who.world_size if isinstance(error, errors.AdmissionError) else _ANY_SIZE
        if not isinstance(error, errors.PeerLostError):
            self._failed[size] = trouble, time.monotonic() + _BACK_OFF * seconds
        return trouble


class _Joiner:
    """One rank's way into one sub-group."""

    def __init__(
        self,
        job: SubGroups,
        who: Identity,
        gloo: Gloo,
        token: str,
        through_switch: Callable[[float], Backend],
        over_gloo: Callable[[str], Backend],
    ) -> None:
        self._job, self._who, self._roll = job, who, RollCall(who, gloo, token)
        self._through_switch, self._on_gloo = through_switch, over_gloo
        self._gloo, self.decline = gloo, self._roll.leave
        self._woken = threading.Event()

    def interrupt(self) -> None:
        self._gloo.disconnect()
        self._woken.set()

    def release(self) -> None:
        self._job.release(self)

    def _over_gloo(self, trouble: str) -> Backend:
        self.release()
        if REVOKED in trouble:  # The job is to end, and not to find another way.
            raise errors.ControllerError(f"{self._who}: {REVOKED}")
        return self._on_gloo(trouble)

    def join(self, deadline: float) -> Backend:
        """The ranks may come far apart, so they meet first, and the join itself can be brief."""
        known = self._job.reserve(self, self._who.world_size)
        if trouble := self._roll.first_trouble(known, deadline):
            return self._over_gloo(trouble)
        backend, began = None, time.monotonic()
        # Half of the time is left for a rank that failed at once to hear from the others.
        attempt = self._attempt(min(_JOIN_SECONDS, max(0.0, deadline - began) / 2))
        try:
            backend = attempt.wait()
        except _JOIN_ERRORS as error:
            trouble = self._job.note_failure(self._who, error, time.monotonic() - began)
        try:
            trouble = self._roll.first_trouble(trouble, deadline)
        except BaseException:
            trouble = "interrupted"
            raise
        finally:
            if backend and trouble:
                _part(attempt)
        return backend if backend and not trouble else self._over_gloo(trouble)

    def _attempt(self, seconds: float) -> Work[Backend]:
        """Returns it once it has ended. An interruption raises, and waits for no controller."""
        queue, context = WorkQueue(lambda _: None), copy_context()
        attempt = queue.start(lambda: context.run(self._through_switch, seconds))
        attempt.when_done(lambda _: self._woken.set())
        self._woken.wait()
        if not attempt.done():
            attempt.when_done(_part)
            raise errors.Error(f"{self._who}: the join was interrupted")
        queue.finish()
        return attempt


def _part(attempt: Work[Backend]) -> None:
    """Leaves the group that an attempt has joined, if it has."""
    with contextlib.suppress(*_JOIN_ERRORS):
        backend = attempt.wait()
        backend.timeout = _PARTING_SECONDS
        backend.close(warn=False)
