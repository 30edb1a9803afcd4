"""Makes sure that this host lends a job one switch, for as long as any of its processes needs it.

The lender listens on an abstract Unix socket that is named after the job. Whichever process binds
that name first starts the lender, and the others connect to it.
"""

import contextlib
import errno
import hashlib
import logging
import marshal
import os
import secrets
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from netsum.local import sockets
from netsum_protocol.channel import Credentials
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import MAX_RANKS

_PROGRAM = Path(__file__).with_name("process.py")
_ATTEMPTS, _RETRY_SECONDS = 50, 0.01

_log = logging.getLogger("netsum")


class Loan:
    """This process's hold on its host's switch for one job, from acquire until the last release."""

    def __init__(
        self,
        name: str,
        controller: str,
        credentials: Credentials,
        host: str,
        launch: pb.JoinRequest,
    ) -> None:
        self._name, self._host, self._launch, self._users = name, host, launch, 0
        self._access = controller, credentials.token, credentials.authority
        self._lock = threading.RLock()
        self._hold: socket.socket | None = None
        self._started = self._awaited = self._given_up = False
        self.ticket = ""
        """What a join says to claim the switch. It may be empty until wait has returned."""

    @classmethod
    def acquire(
        cls, controller: str, credentials: Credentials, host: str, launch: pb.JoinRequest
    ) -> "Loan":
        """Returns without waiting for the switch. launch has the job's name, size and origin."""
        marks = os.geteuid(), controller, host, launch.job, launch.launch, launch.rendezvous
        # Only a lender that is started for so many ranks lends a spine too.
        wide = launch.world_size > MAX_RANKS
        digest = hashlib.sha256(repr((*marks, launch.spawner, wide)).encode())
        name = f"netsum-lender-{digest.hexdigest()[:32]}"
        with _HELD.lock:
            loan = _HELD.loans.get(name) or cls(name, controller, credentials, host, launch)
            _HELD.loans[name] = loan
            loan._users += 1
        with loan._lock:
            # It finds a late answer, or a lender that has been killed since.
            if loan._hold and not loan._awaited and _readable(loan._hold, 0):
                loan._read_answer(loan._hold)
            if not loan._hold and not loan._given_up:
                loan._find()
        return loan

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Holds the switch between the end of one group and the join of the next."""
        with _HELD.lock:
            self._users += 1
        try:
            yield
        finally:
            self.release()

    def release(self) -> None:
        with _HELD.lock:
            self._users -= 1
            if self._users or _HELD.loans.pop(self._name, None) is None:
                return
        self._let_go()

    def wait(self, seconds: float) -> None:
        """Returns once the controller has the switch. If it gets none, a warning says why."""
        deadline = time.monotonic() + seconds
        with self._lock:
            while self._hold and self._awaited:
                if not _readable(self._hold, max(deadline - time.monotonic(), 0)):
                    self._awaited = False
                    self._say(f"it was not ready in {seconds:.3g} s")
                    return
                self._read_answer(self._hold)

    def _read_answer(self, hold: socket.socket) -> None:
        try:
            self.ticket, cause = marshal.loads(hold.recv(1 << 13))
        except (ConnectionError, EOFError):
            self._let_go()
            if self._started:
                self._give_up("its process ended")
            else:  # That lender was killed, or was just leaving.
                self._find()
            return
        if cause:
            self._say(cause)
        self._started = self._awaited = False

    def _find(self) -> None:
        """Connects to the host's lender, or else starts it."""
        try:
            for _ in range(_ATTEMPTS):
                self._hold = sockets.connect(self._name)
                self._started = not self._hold
                if self._hold or self._start():
                    self._awaited = True
                    return
                time.sleep(_RETRY_SECONDS)
            self._give_up("another user's process has the name of its socket")
        except OSError as error:
            self._give_up(str(error))

    def _start(self) -> bool:
        """False if another process has the name."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            try:
                listener.bind(f"\0{self._name}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                return False
            listener.listen(socket.SOMAXCONN)
            self._launch.ticket = self.ticket = secrets.token_hex(16)
            with _HELD.lock:
                self._hold = _HELD.prepared.pop() if _HELD.prepared else _spawn()
            socket.send_fds(self._hold, [b"\0"], [listener.fileno()])
        order = (*self._access, self._host, self._launch.SerializeToString())
        self._hold.sendall(marshal.dumps(order), socket.MSG_NOSIGNAL)
        return True

    def _let_go(self) -> None:
        if self._hold:
            self._hold.close()
        self._hold, self.ticket = None, ""

    def _give_up(self, cause: str) -> None:
        self._let_go()
        self._given_up = self._started = True
        self._say(cause)

    def _say(self, cause: str) -> None:
        """The process that started the lender speaks for the host."""
        if self._started:
            text = "netsum: job %r goes on without a switch on %s, and may be slower: %s"
            _log.warning(text, self._launch.job, self._host, cause)
        self._started = False


def _readable(sock: socket.socket, seconds: float) -> bool:
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(1000 * seconds))


def _spawn() -> socket.socket:
    """In its own session, the lender serves the host's other ranks after this one is killed."""
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as undo:
        undo.enter_context(ours).setblocking(True)
        theirs.setblocking(True)
        process = subprocess.Popen(
            [sys.executable, _PROGRAM],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        undo.pop_all()
    threading.Thread(target=process.wait, name="netsum-lender", daemon=True).start()
    return ours


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """Loads the lender's program meanwhile, so that a join in the block need not wait for that."""
    with _HELD.lock, contextlib.suppress(OSError):  # The join tries again, and says why it fails.
        _HELD.prepared.append(_spawn())
    try:
        yield
    finally:
        with _HELD.lock:
            while _HELD.prepared:
                _HELD.prepared.pop().close()


class _Held:
    """This process's loans, and its lenders that have no order yet."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.loans: dict[str, Loan] = {}
        self.prepared: list[socket.socket] = []

    def disown(self) -> None:
        """A forked child, such as a data loader, must not keep the lender running."""
        self.lock = threading.RLock()
        while self.loans:
            self.loans.popitem()[1]._let_go()
        while self.prepared:
            self.prepared.pop().close()


_HELD = _Held()
os.register_at_fork(after_in_child=_HELD.disown)
