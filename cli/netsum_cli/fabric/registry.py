"""The user's running fabrics, so that a second terminal finds them with no address.

Each fabric holds a lock on a file in a folder that only its user can open. The kernel drops the
lock when the process dies, so a stale entry is never mistaken for a live one. Under sudo the user
is the one who ran sudo, which is why the folder does not follow XDG_RUNTIME_DIR or TMPDIR.
"""

import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from netsum_cli.errors import UsageError, say
from netsum_os.files import PRIVATE, Draft
from netsum_os.users import invoker


@dataclass(frozen=True)
class Entry:
    """One running fabric."""

    address: str
    command: str
    """The subcommand that runs the fabric."""
    private: bool
    """Whether it exists for one launch only."""
    pid: int
    switch: str | None = None
    """The switch's P4Runtime server, as host:port."""
    device_id: int = 0


def _path() -> str:
    return os.environ.get("NETSUM_RUNTIME_DIR") or f"/tmp/netsum-{invoker()}"


@contextlib.contextmanager
def _folder() -> Iterator[int]:
    """A descriptor, so that the folder cannot be swapped between the check and its use."""
    path = _path()
    with contextlib.suppress(FileExistsError):
        os.mkdir(path, 0o700)
        os.chown(path, invoker(), -1, follow_symlinks=False)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        found = os.fstat(folder)
        if found.st_uid != invoker() or found.st_mode & 0o022:
            raise PermissionError(
                f"another user owns or can write to {path}; remove it, or set NETSUM_RUNTIME_DIR"
            )
        yield folder
    finally:
        os.close(folder)


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _publish(entry: Entry, stack: contextlib.ExitStack) -> None:
    folder = stack.enter_context(_folder())
    name = f"{secrets.token_hex(8)}.json"
    try:
        # A draft is locked until it is closed, so an entry appears whole and already locked.
        draft = stack.enter_context(Draft(Path(f"/proc/self/fd/{folder}", name), PRIVATE))
        os.fchown(draft.descriptor, invoker(), -1)
        with draft.writing() as file:
            file.write(json.dumps(asdict(entry)).encode())
        draft.commit()
    except OSError as error:
        raise OSError(f"cannot write in {_path()}: {error.strerror}") from None
    stack.callback(_remove, name, folder)


@contextlib.contextmanager
def registered(
    address: str, command: str, *, private: bool, switch: str | None = None, device_id: int = 0
) -> Iterator[None]:
    """Lists a fabric for as long as the context lasts. One that cannot be listed still runs."""
    with contextlib.ExitStack() as stack:
        try:
            _publish(Entry(address, command, private, os.getpid(), switch, device_id), stack)
        except OSError as error:
            if not private:
                say(f"warning: other terminals will need this fabric's address: {error}")
        yield


def _read_if_live(name: str, folder: int) -> Entry | None:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Entry(**json.load(file))
    _remove(name, folder)
    return None


def running() -> list[Entry]:
    """The live entries. Stale ones are removed."""
    entries = []
    with _folder() as folder:
        for name in sorted(os.listdir(folder)):
            # An entry may vanish meanwhile, or come from another version of netsum.
            with contextlib.suppress(OSError, ValueError, TypeError):
                if name.endswith(".json") and (entry := _read_if_live(name, folder)):
                    entries.append(entry)
    return entries


def only_address() -> str:
    """The address of the user's only fabric. Private ones count only when there is no other."""
    try:
        entries = running()
    except OSError as error:
        raise UsageError(f"cannot look for a running fabric: {error}") from None
    entries = [entry for entry in entries if not entry.private] or entries
    if not entries:
        raise UsageError(
            "no fabric is running. Start one with `netsum up`, "
            "or name a controller with --controller or NETSUM_CONTROLLER"
        )
    if len(entries) > 1:
        choices = "".join(
            f"\n  --controller {entry.address}    netsum {entry.command}, process {entry.pid}"
            for entry in entries
        )
        raise UsageError(f"{len(entries)} fabrics are running; choose one:{choices}")
    return entries[0].address
