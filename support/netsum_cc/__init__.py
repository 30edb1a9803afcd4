"""Compiles C into shared libraries that are named by their content, so a stale one never loads.

No third-party code is used: the package's build runs this too. CC names the compiler, and
NETSUM_CFLAGS adds flags (sanitizers, for instance).
"""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from netsum_os.files import user_cache, write_whole

FLAGS = ("-std=c11", "-O3", "-fPIC", "-shared", "-pthread", "-Wall", "-Wextra")


class BuildError(Exception):
    """There is no C compiler, it refused the sources, or the library cannot be written."""


def read_sources(folder: Path) -> dict[str, str]:
    """The C sources and headers in a folder and its subfolders, by relative path."""
    paths = folder.rglob("*.[ch]")
    return {str(path.relative_to(folder)): path.read_text(encoding="utf-8") for path in paths}


@dataclass(frozen=True)
class Library:
    """A shared library: its name, its C sources and its flags."""

    name: str
    sources: Mapping[str, str]
    """Text by relative path. Each .c file is compiled."""
    flags: Sequence[str] = ()

    def _all_flags(self) -> list[str]:
        return [*FLAGS, *self.flags, *shlex.split(os.environ.get("NETSUM_CFLAGS", ""))]

    @property
    def file_name(self) -> str:
        # -Werror changes no code, so a library that was built with it serves without it.
        flags = [flag for flag in self._all_flags() if flag != "-Werror"]
        content = repr((sorted(self.sources.items()), flags, platform.machine()))
        return f"lib{self.name}-{hashlib.sha256(content.encode()).hexdigest()[:20]}.so"

    def build(self, folder: Path) -> Path:
        """Compiles into folder, unless the library is there. Concurrent builds are safe."""
        target = folder / self.file_name
        if target.exists():
            return target
        compiler = shlex.split(os.environ.get("CC") or "cc")
        if shutil.which(compiler[0]) is None:
            raise BuildError(
                f"no C compiler: {compiler[0]} is not on PATH. "
                "Install one (Debian and Ubuntu: apt install build-essential), or set CC"
            )
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(target, self._compile(compiler), 0o755)
        except OSError as error:
            where = error.filename or tempfile.gettempdir()
            raise BuildError(f"cannot build {self.name}: {where}: {error.strerror}") from None
        return target

    def _compile(self, compiler: list[str]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="netsum-cc-") as scratch:
            for name, text in self.sources.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_text(text, encoding="utf-8")
            units = sorted(name for name in self.sources if name.endswith(".c"))
            command = [*compiler, *self._all_flags(), *units, "-lm", "-o", self.file_name]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            if done.returncode != 0:
                raise BuildError(f"{compiler[0]} could not compile {self.name}:\n{done.stderr}")
            return Path(scratch, self.file_name).read_bytes()

    def find(self, prebuilt: Path) -> Path:
        """The library from prebuilt if it is there, and otherwise from the user's cache."""
        if (prebuilt / self.file_name).exists():
            return prebuilt / self.file_name
        return self.build(user_cache())
