"""Files that are whole or absent, whenever the disk fills or their writer is killed.

Every OSError from here has the path that the caller asked for as its filename.
"""

import errno
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PRIVATE, PUBLIC = 0o600, 0o644
_DRAFT = ".netsum-draft-"


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A context in which an OSError names path.

    A failed write names no file by itself.
    """
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


class Draft:
    """A file with no name, which becomes path on commit, and otherwise vanishes on close.

    It is locked until it is closed. Where a file cannot be without a name, as on NFS, it has a
    hidden one, and the next Draft in the folder removes any that a killed writer left.

    With no mode, it acts as open() does: it follows a link, and an existing file keeps its mode.
    """

    descriptor: int

    def __init__(self, path: Path, mode: int | None = None) -> None:
        self._path, self._mode = path, mode
        self._hidden: str | None = None
        with naming(path), ExitStack() as stack:
            self._target = Path(os.path.realpath(path)) if mode is None else path
            if self._target.exists() and not self._target.is_file():
                raise OSError(errno.EINVAL, "not a regular file")
            self._folder = os.open(self._target.parent, os.O_PATH | os.O_DIRECTORY)
            stack.callback(os.close, self._folder)
            self._remove_abandoned()
            self.descriptor = self._create(0o666 if mode is None else PRIVATE)
            stack.callback(os.close, self.descriptor)
            stack.callback(self._unlink_hidden)
            self._stack = stack.pop_all()

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def alias(self) -> Path:
        """A path by which this user's other processes can write the draft."""
        return Path(f"/proc/{os.readlink('/proc/self')}/fd/{self.descriptor}")

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with naming(self._path), open(self.descriptor, "wb", closefd=False) as file:
            yield file

    def commit(self) -> None:
        """Puts the draft on the disk, and in the place of whatever path was, in one step."""
        folder, name = self._folder, self._target.name
        with naming(self._path):
            if self._mode is not None:
                os.fchmod(self.descriptor, self._mode)
            elif self._target.exists():
                os.fchmod(self.descriptor, stat.S_IMODE(self._target.stat().st_mode))
            os.fsync(self.descriptor)
            if self._hidden is None:
                try:
                    os.link(self.alias, name, dst_dir_fd=folder)
                except FileExistsError:  # Linux cannot link over a file.
                    self._hidden = _DRAFT + secrets.token_hex(8)
                    os.link(self.alias, self._hidden, dst_dir_fd=folder)
            if self._hidden is not None:
                os.replace(self._hidden, name, src_dir_fd=folder, dst_dir_fd=folder)
                self._hidden = None
        # A folder may be writable and not readable, and not every file system syncs one.
        with suppress(OSError), self._opened(".") as listing:
            os.fsync(listing)

    def _create(self, mode: int) -> int:
        while True:
            try:
                descriptor = os.open(".", os.O_TMPFILE | os.O_RDWR, mode, dir_fd=self._folder)
            except OSError as error:
                if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
                    raise
                self._hidden = _DRAFT + secrets.token_hex(8)
                flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
                descriptor = os.open(self._hidden, flags, mode, dir_fd=self._folder)
            # Where there are no locks, nobody can take it for abandoned either.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if self._hidden is None or os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)  # Another writer removed it just before it was locked.

    def _remove_abandoned(self) -> None:
        with suppress(OSError), self._opened(".") as listing:
            for name in [name for name in os.listdir(listing) if name.startswith(_DRAFT)]:
                with suppress(OSError), self._opened(name) as draft:
                    fcntl.flock(draft, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    os.unlink(name, dir_fd=self._folder)

    def _unlink_hidden(self) -> None:
        if self._hidden is not None:
            with suppress(FileNotFoundError):
                os.unlink(self._hidden, dir_fd=self._folder)

    @contextmanager
    def _opened(self, name: str) -> Iterator[int]:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(name, flags, dir_fd=self._folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """A file to write, which becomes path if the context ends without an error."""
    with Draft(path, mode) as draft:
        with draft.writing() as file:
            yield file
        draft.commit()


def write_whole(path: Path, data: bytes, mode: int | None = None) -> None:
    with replacing(path, mode) as file:
        file.write(data)


def make_private_folder(folder: Path) -> None:
    """Makes a folder if it is missing. Raises OSError if others could put files in it."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(0, "it is not a folder")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o002:
        raise PermissionError(0, "every user can write to it; choose another, or chmod o-w it")


def user_cache() -> Path:
    """The folder for what netsum can make again, such as compiled libraries."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "netsum")
