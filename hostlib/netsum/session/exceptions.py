"""A program's exceptions: which of them are failures, and what to call them."""

import builtins
import os
import sys
import zlib
from collections.abc import Iterator
from typing import TypeGuard

from netsum.errors import CorruptionError, DeadlineError, Error, PeerLostError

MAX_TEXT = 400
_MAX_CHAIN = 16
# A note is the 32 bits that a rank's last heartbeats carry. Its mark is no single rank's bit, and
# not the mark of hierarchy/uplink.py. The rest is a hash, since Pythons differ in their built-ins.
_MARK, _HASH_BITS = 0b011, 29


def _note(name: str) -> int:
    return _MARK << _HASH_BITS | zlib.crc32(name.encode()) % (1 << _HASH_BITS)


_NOTED = {
    _note(kind.__name__): kind.__name__
    for kind in vars(builtins).values()
    if isinstance(kind, type) and issubclass(kind, BaseException)
}
_inherited: list[BaseException | None] = []
"""What the parent was handling as it forked this process, and the child seems to handle too."""
os.register_at_fork(after_in_child=lambda: _inherited.append(sys.exc_info()[1]))


def _is_own(error: BaseException | None) -> TypeGuard[BaseException]:
    return error is not None and not any(error is each for each in _inherited)


def is_failure(error: BaseException | None) -> bool:
    """An exit with status 0 is none, and nor is a generator that its caller has had enough of."""
    if isinstance(error, SystemExit) and isinstance(error.code, int | None) and not error.code:
        return False
    return _is_own(error) and not isinstance(error, GeneratorExit)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The exception, and those that led to it."""
    for _ in range(_MAX_CHAIN):
        if not _is_own(error):
            return
        yield error
        error = error.__cause__ or error.__context__


def origin(error: BaseException) -> BaseException:
    """What a program exits for. torch.multiprocessing turns an exception into sys.exit(1)."""
    return next((each for each in chain(error) if not isinstance(each, SystemExit)), error)


def follows_a_peer(error: BaseException) -> bool:
    """Whether it only comes of a call that failed, on netsum or on one of Gloo's connections."""
    return any(
        isinstance(each, PeerLostError | DeadlineError | CorruptionError)
        or (isinstance(each, RuntimeError) and "gloo/transport/" in _message(each))
        for each in chain(error)
    )


def for_peers(cause: BaseException | None) -> BaseException | None:
    """The program's own exception, if a group is closed for one or while one is handled."""
    cause = cause or sys.exc_info()[1]
    if isinstance(cause, Exception | SystemExit) and is_failure(cause):
        return None if follows_a_peer(cause) else origin(cause)
    return None


def farewell(rank: int, cause: BaseException | None) -> str:
    """What peers in shared memory are to say if they miss this rank, or ""."""
    own = for_peers(cause)
    return f"rank {rank} failed: {in_words(own)}" if own else ""


def in_words(error: BaseException) -> str:
    """Its class and message, as one printable line of bounded length."""
    name, message = type(error).__name__, _message(error).strip()
    if isinstance(error, SystemExit):
        status, message = (error.code, "") if isinstance(error.code, int) else (1, message)
        name = f"exited with status {status:d}"
    return printable(f"{name}: {message}" if message else name)


def detail(error: Error, who: object) -> str:
    """A netsum error without its job and rank. One that the program made may hold anything."""
    return printable(_message(error).removeprefix(f"{who}: "))


def printable(text: str) -> str:
    line = " ".join(text[: 4 * MAX_TEXT].split())
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in line)
    whole = len(line) <= MAX_TEXT and len(text) <= 4 * MAX_TEXT
    return line if whole else f"{line[: MAX_TEXT - 3]}..."


def note_of(error: BaseException) -> int:
    """Names the exception's nearest built-in class."""
    return _note(next(k.__name__ for k in type(error).__mro__ if k.__module__ == "builtins"))


def noted(note: int) -> str | None:
    """The class that a peer's note names, if it is such a note."""
    return _NOTED.get(note, "Exception") if note >> _HASH_BITS == _MARK else None


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its text cannot be made>"
