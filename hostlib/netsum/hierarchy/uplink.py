"""A leader's place in the group of hosts, where a host counts as one rank.

Heartbeats there can blame only hosts. So a leader that gives up for its own ranks' sake says in its
last heartbeats that it was interrupted, and puts a note that names them in place of the bitmap.
"""

from collections.abc import Sequence

from netsum.collectives.calls import Checker
from netsum.engines.native import NativeEngine
from netsum.errors import ControllerError, CorruptionError, DeadlineError, Error, PeerLostError
from netsum.hierarchy.holdups import Holdups
from netsum.hierarchy.hosts import Hosts
from netsum.session.session import Session
from netsum.settings import Identity
from netsum_protocol.units import name_ranks
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import State

# A note has a mark, which no single host's bit looks like, and says whether the ranks were late. It
# then gives the first one's place on its host, and a bitmap of the places from there on.
_MARK, _LATE, _SPAN = 0b11 << 30, 1 << 29, 21


def _note(places: list[int], late: bool) -> int:
    first = min(places)
    bitmap = sum(1 << (place - first) for place in places if place - first < _SPAN)
    return _MARK | _LATE * late | first << _SPAN | bitmap


def _places(note: int) -> list[int]:
    first = (note & (_LATE - 1)) >> _SPAN
    return [first + bit for bit in range(_SPAN) if note >> bit & 1]


class Uplink:
    """The session in the group of hosts, with its failures told in the job's own ranks."""

    def __init__(self, who: Identity, hosts: Hosts, session: Session, precision: str) -> None:
        session.exit_hook.cancel()  # The job's own calls must end first.
        self.session = session
        self.checker = Checker(hosts.host, hosts.count, precision=precision)
        self._who, self._hosts, self._engine = who, hosts, session.transport.engine
        self._reporter = session.transport.reporter
        self._reporter.job_ranks = [
            (who.global_ranks or range(who.world_size))[r] for r in hosts.local
        ]
        self._holdups = Holdups(len(hosts.local))

    def record_arrivals(self, times: Sequence[float]) -> None:
        """Takes when each rank here came to a call, so the controller can name a straggler."""
        place = self._holdups.add(times)
        self._reporter.slowest_rank = None if place is None else self._reporter.job_ranks[place]

    def stop(self, error: Error | None = None) -> None:
        """Ends the calls between hosts, and tells the others whom to blame on this one.

        That is the leader, unless the error names ranks here. Results that they still need of
        earlier calls are served as before.
        """
        hosts, engine = self._hosts, self._engine
        blamed = error.ranks if isinstance(error, PeerLostError | DeadlineError) else ()
        places = [place for place, rank in enumerate(hosts.local) if rank in blamed]
        if places:
            engine.interrupt(_note(places, isinstance(error, DeadlineError)))
        else:
            engine.stop(State.INTERRUPTED, 1 << hosts.host)

    def close(
        self, cause: BaseException | None, failure: pb.Failure | None, timeout: float
    ) -> None:
        """Leaves, and tells the controller of the job's failure, if any, in the job's own ranks."""
        self.session.transport.failure = failure
        self.session.timeout = timeout
        self.session.close(cause, warn=False)

    def check(self, timeout: float) -> Error | None:
        """The failure of any other host, though no call needs that host yet."""
        failed = isinstance(self._engine, NativeEngine) and self._engine.check_peers()
        return self._read_health(timeout, "") if failed else None

    def explain(self, error: Error, timeout: float) -> Error:
        """Returns what the job should hear of an error that the session raised."""
        detail = str(error).removeprefix(f"{self.session.who}: ")
        if isinstance(error, CorruptionError | DeadlineError | PeerLostError):
            return self._read_health(timeout, detail.partition(", ")[2])
        return type(error)(f"{self._who}: {detail}")

    def _read_health(self, timeout: float, why_late: str) -> Error:
        if (lease := self.session.transport.endpoint.lease).revoked:
            return ControllerError(f"{self._who}: {lease.trouble}")
        who, hosts, health = self._who, self._hosts, self._engine.inspect()[1]
        blamed = [host for host in range(hosts.count) if health.blame >> host & 1]
        there = hosts.ranks[health.witness]
        found = "" if health.witness == hosts.host else f", as rank {there[0]} found"
        if health.state == State.CORRUPT:
            return CorruptionError(f"{who}: chunks keep failing their check{found}")
        if health.state == State.DEADLINE:
            ranks = hosts.members(blamed)
            late = f"a call on rank {there[0]}'s host timed out"
            late = late if found else f"the call timed out after {timeout:g} s"
            cause = f"waiting for {name_ranks(ranks)}" if ranks else why_late
            return DeadlineError(f"{who}: {late}, {cause or 'with no rank behind'}", ranks)
        if health.state != State.INTERRUPTED:
            ranks = hosts.leaders(blamed)
            left = blamed == [health.witness]
            how = "left before this call" if left else f"stopped answering{found}"
            return PeerLostError(f"{who}: {name_ranks(ranks)} {how}", ranks)
        note = health.note
        if note & _MARK != _MARK:
            return PeerLostError(f"{who}: rank {there[0]} failed or was interrupted", there[:1])
        ranks = tuple(there[place] for place in _places(note))
        if note & _LATE:
            late = f"a call on rank {there[0]}'s host timed out"
            return DeadlineError(f"{who}: {late}, waiting for {name_ranks(ranks)}", ranks)
        return PeerLostError(f"{who}: {name_ranks(ranks)} ended, failed or left{found}", ranks)
