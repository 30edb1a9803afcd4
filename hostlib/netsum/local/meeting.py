"""How a host's ranks come to hold the same memory.

Each tells the first rank who it is, is handed the memory, and answers once it has mapped it. When
all have, the first rank says so, and every socket is closed.
"""

import contextlib
import json
import logging
import os
import selectors
import socket
import time
from collections.abc import Sequence
from typing import Any

from netsum import errors
from netsum.local import sockets
from netsum.local.communicator import Communicator
from netsum.local.failures import NOTICE_SECONDS, Names
from netsum.local.library import MOST_RANKS, VERSION
from netsum.local.memory import Memory
from netsum.local.sockets import Listener
from netsum.settings import Identity

_MESSAGE_BYTES = 1 << 16
_SLOWEST_POLL_SECONDS = 0.05
_LAST_WORD_SECONDS = 0.5
"""How long a rank whose time is up waits to hear which ranks are missing."""
_ELSEWHERE = (
    ". With no controller named, ranks meet in shared memory. Those on other hosts or in other "
    "containers need NETSUM_CONTROLLER set to the address that `netsum up` prints"
)

_log = logging.getLogger("netsum")


class _RefusalError(Exception):
    """The end of a meeting, in a form that can be sent: an error's class, its cause and ranks."""

    def __init__(self, kind: str, cause: str, ranks: Sequence[int] = ()) -> None:
        super().__init__(kind, cause, list(ranks))


def _say(sock: socket.socket, **message: Any) -> None:
    """A rank that has gone is noticed when it is next read from."""
    with contextlib.suppress(OSError):
        sock.send(json.dumps(message).encode(), socket.MSG_NOSIGNAL)


class _Meeting:
    """What both sides know."""

    def __init__(
        self, who: Identity, names: Names, timeout: float, launches: Sequence[str], by_name: bool
    ) -> None:
        self.who, self.names, self.timeout = who, names, timeout
        self.aliases = [repr((who.job, launch, who.group)) for launch in launches]
        self.began = time.monotonic()
        self.deadline = self.began + timeout
        self._notice = self.began + NOTICE_SECONDS
        self._advice = _ELSEWHERE if by_name else ""

    def patience(self, missing: Sequence[int]) -> float:
        """The seconds to wait for these ranks before asking again. Raises if there are none."""
        now = time.monotonic()
        if now >= self.deadline:
            raise self.late(missing)
        if now >= self._notice:
            self._notice += self._notice - self.began
            text = "%s: still waiting for %s to join%s"
            _log.warning(text, self.names.me, self.names.text(missing), self._advice)
        return max(0.0, min(self.deadline, self._notice) - now)

    def late(self, missing: Sequence[int]) -> _RefusalError:
        cause = f"{self.names.text(missing)} did not come in time{self._advice}"
        return _RefusalError("DeadlineError", cause, missing)

    def lost(self, rank: int) -> _RefusalError:
        return _RefusalError("PeerLostError", f"{self.names.text([rank])} failed or ended", [rank])


class _Leader:
    """The first rank's side."""

    def __init__(self, meeting: _Meeting, listener: Listener, memory: Memory) -> None:
        self._meeting, self._listener, self._memory = meeting, listener, memory
        self._selector = selectors.PollSelector()
        self._ranks: dict[socket.socket, int | None] = {}
        self._missing = list(range(1, meeting.who.world_size))
        self._processors = os.sched_getaffinity(0)

    def gather(self) -> bool:
        """Waits for every rank, and says whether they outnumber their processors."""
        self._selector.register(self._listener.socket, selectors.EVENT_READ)
        outcome: dict[str, Any] = {}
        try:
            while self._missing:
                for key, _ in self._selector.select(self._meeting.patience(self._missing)):
                    self._serve(key.data)
            crowded = self._meeting.who.world_size > len(self._processors)
            outcome = {"crowded": crowded}
            return crowded
        except _RefusalError as refusal:
            outcome = {"refusal": refusal.args}
            raise
        finally:
            # A rank that goes straight on to another meeting of this name must not find this one.
            self._listener.close()
            for sock in self._ranks:
                if outcome:
                    _say(sock, **outcome)
                sock.close()

    def _serve(self, sock: socket.socket | None) -> None:
        if sock is None:
            if sock := self._listener.accept():
                self._ranks[sock] = None
                self._selector.register(sock, selectors.EVENT_READ, sock)
            return
        try:
            message = json.loads(sock.recv(_MESSAGE_BYTES))
        except (ConnectionError, ValueError):
            message = None
        rank = self._ranks[sock]
        if rank is None and message:
            self._admit(sock, message)
        elif rank is None:
            self._selector.unregister(sock)
            del self._ranks[sock]
            sock.close()
        elif not message:
            raise self._meeting.lost(rank)
        elif "ready" in message:
            self._missing.remove(rank)
        elif self._missing:
            raise self._meeting.late(self._missing)

    def _admit(self, sock: socket.socket, hello: dict[str, Any]) -> None:
        rank, size = hello["rank"], self._meeting.who.world_size
        if hello["version"] != VERSION:
            raise _RefusalError("AdmissionError", f"rank {rank} has another build of netsum")
        if hello["size"] != size:
            cause = f"the world size is {size} on rank 0, and {hello['size']} on rank {rank}"
            raise _RefusalError("AdmissionError", cause)
        if rank in self._ranks.values():
            raise _twice(rank)
        self._ranks[sock] = rank
        self._processors.update(hello["processors"])
        with contextlib.suppress(ConnectionError):
            file = self._memory.descriptor.to_bytes(4, "little")
            sock.sendmsg(
                [b"{}"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, file)], socket.MSG_NOSIGNAL
            )


def _twice(rank: int) -> _RefusalError:
    cause = f"two processes are rank {rank}: give each launch its own NETSUM_LAUNCH"
    return _RefusalError("AdmissionError", cause)


def _lead(meeting: _Meeting, listener: Listener | None, undo: contextlib.ExitStack) -> Communicator:
    size = meeting.who.world_size
    with listener or Listener(*meeting.aliases) as listening:
        rivals = [] if listener or size == 1 else sockets.find(meeting.aliases[0])
        if any(map(sockets.can_reach, set(rivals) - {listening.address})):
            raise _twice(0)
        memory = Memory.create(size)
        communicator = Communicator(meeting.who, meeting.names, memory, meeting.timeout)
        undo.callback(communicator.close)
        communicator.set_crowded(_Leader(meeting, listening, memory).gather())
    return communicator


def _connect(meeting: _Meeting, address: str | None) -> socket.socket:
    while True:
        for candidate in [address] if address else sockets.find(*meeting.aliases):
            with contextlib.suppress(BlockingIOError):
                if sock := sockets.connect(candidate):
                    return sock
                if address:
                    raise meeting.lost(0)
        pause = min(0.001 + (time.monotonic() - meeting.began) / 10, _SLOWEST_POLL_SECONDS)
        time.sleep(min(pause, meeting.patience([0])))


def _hear(meeting: _Meeting, sock: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """The first rank's next message, and the descriptors that came with it."""
    try:
        sock.settimeout(max(1e-3, meeting.deadline - time.monotonic()))
        try:
            data, files = socket.recv_fds(sock, _MESSAGE_BYTES, 1)[:2]
        except TimeoutError:
            _say(sock, late=True)
            sock.settimeout(_LAST_WORD_SECONDS)
            data, files = socket.recv_fds(sock, _MESSAGE_BYTES, 1)[:2]
    except TimeoutError:
        raise meeting.late([0]) from None
    except ConnectionError:
        # Linux reports that the peer closed with data unread before it gives the peer's last word.
        data, files = socket.recv_fds(sock, _MESSAGE_BYTES, 1)[:2]
    if not data:
        raise meeting.lost(0)
    message = json.loads(data)
    if "refusal" in message:
        raise _RefusalError(*message["refusal"])
    return message, files


def _follow(meeting: _Meeting, address: str | None, undo: contextlib.ExitStack) -> Communicator:
    who = meeting.who
    with _connect(meeting, address) as sock:
        processors = list(os.sched_getaffinity(0))
        _say(sock, rank=who.rank, size=who.world_size, version=VERSION, processors=processors)
        if not (files := _hear(meeting, sock)[1]):
            raise OSError("no descriptor is free for the shared memory: raise `ulimit -n`")
        communicator = Communicator(who, meeting.names, Memory(files[0]), meeting.timeout)
        undo.callback(communicator.close)
        _say(sock, ready=True)
        communicator.set_crowded(_hear(meeting, sock)[0]["crowded"])
    return communicator


def meet(
    who: Identity,
    place: Listener | str | None,
    timeout: float,
    *,
    names: Sequence[int] | None = None,
    launches: Sequence[str] = (),
) -> Communicator:
    """Returns once every rank has mapped the group's memory.

    place is the Listener on rank 0, which this closes, and its address on the others. With None the
    ranks find each other by their job, launch and group. launches stand in for that launch: a rank
    meets a rank 0 with which it has one in common. names has the number by which errors call each
    rank. Raises AdmissionError, DeadlineError or PeerLostError.
    """
    known_as = Names(who, names)
    meeting = _Meeting(who, known_as, timeout, launches or [who.launch], by_name=place is None)
    try:
        if who.world_size > MOST_RANKS:
            cause = f"a group has at most {MOST_RANKS} ranks, not {who.world_size}"
            raise _RefusalError("AdmissionError", cause)
        with contextlib.ExitStack() as undo:
            if isinstance(place, Listener) or (place is None and who.rank == 0):
                communicator = _lead(meeting, place, undo)
            else:
                communicator = _follow(meeting, place, undo)
            undo.pop_all()
            return communicator
    except _RefusalError as refusal:
        kind, cause, ranks = refusal.args
        blamed = [known_as.numbers(ranks)] if ranks else []
        raise getattr(errors, kind)(f"{known_as.me}: cannot join: {cause}", *blamed) from None
    except OSError as error:
        raise errors.Error(f"{known_as.me}: cannot join: {error}") from None
