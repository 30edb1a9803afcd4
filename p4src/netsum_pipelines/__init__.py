"""p4c's output for the shipped builds of the data plane, one for each count of words.

It repeats itself for every word, so generated/ holds it compressed, at a fiftieth of the size.
"""

import hashlib
import lzma
from pathlib import Path

from netsum_os.files import user_cache, write_whole

DEFAULT_WORDS = 360
SHIPPED_WORDS = (32, 64, 304, 344, 360, 2048)
PROGRAM = "netsum.json"
P4INFO = "netsum.p4info.txtpb"
GENERATED = Path(__file__).parent / "generated"
UNPACKED = Path(__file__).parent / "unpacked"
"""The package's build fills this, so that an installed netsum needs no cache."""


def stored(words: int) -> Path:
    """The folder in which a shipped build is kept, compressed."""
    if words not in SHIPPED_WORDS:
        choices = ", ".join(map(str, SHIPPED_WORDS))
        raise ValueError(f"no shipped build has {words} words a packet; choose from {choices}")
    return GENERATED / f"w{words}"


def shipped(words: int = DEFAULT_WORDS, cache: Path | None = None) -> Path:
    """The folder that holds PROGRAM and P4INFO for a shipped build.

    It is named by its content, so a stale one is never used. A build that the package's own build
    did not unpack is unpacked into cache, which by default is the user's.
    """
    packed = {name: (stored(words) / f"{name}.xz").read_bytes() for name in (PROGRAM, P4INFO)}
    build = f"w{words}-{hashlib.sha256(b''.join(packed.values())).hexdigest()[:20]}"
    if all((UNPACKED / build / name).exists() for name in packed):
        return UNPACKED / build
    folder = (cache or user_cache()) / build
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in packed.items():
        if not (folder / name).exists():
            write_whole(folder / name, lzma.decompress(data))
    return folder
