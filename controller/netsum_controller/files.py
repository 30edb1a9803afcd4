"""Files that are whole or absent, whenever their writer is killed."""

import os
import tempfile
from pathlib import Path

PRIVATE, PUBLIC = 0o600, 0o644


def write_whole(path: Path, data: bytes, mode: int) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def make_private_folder(folder: Path) -> None:
    """Makes it if it is missing. Raises OSError if other users could put files in it."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(0, "it is not a folder")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o002:
        raise PermissionError(0, "every user can write to it; choose another, or chmod o-w it")
