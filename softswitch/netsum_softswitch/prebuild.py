"""Compiles the runtime and translated programs. The package's build imports this, so it needs only
the standard library."""

import hashlib
import pickle
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from netsum_cc import Library, read_sources
from netsum_os.files import user_cache, write_whole
from netsum_softswitch.translator import Translation, translate

PREBUILT = Path(__file__).parent / "prebuilt"
_SOURCES = Path(__file__).parent / "c"
_TRANSLATOR = Path(__file__).parent / "translator"
_PIPELINE_HEADERS = ("pipeline.h", "generated.h")


def _translation_file(program: bytes) -> str:
    """It is named by the program and the translator, so a stale one is never read."""
    digest = hashlib.sha256(program)
    for source in sorted(_TRANSLATOR.glob("*.py")):
        digest.update(source.read_bytes())
    return f"translation-{digest.hexdigest()[:20]}.pickle"


def _keep(translation: Translation, path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, pickle.dumps(translation, protocol=5))
    return path


@lru_cache(maxsize=8)
def translated(program: bytes) -> Translation:
    """Translating is most of a switch's start, so the outcome is kept where its library is."""
    name = _translation_file(program)
    path = PREBUILT / name if (PREBUILT / name).exists() else user_cache() / name
    with suppress(OSError):
        kept: Translation = pickle.loads(path.read_bytes())
        return kept
    translation = translate(program)
    with suppress(OSError):
        _keep(translation, path)
    return translation


def runtime_library() -> Library:
    return Library("softswitch", read_sources(_SOURCES), ("-D_GNU_SOURCE",))


def pipeline_library(program: bytes) -> Library:
    runtime = read_sources(_SOURCES)
    sources = {name: runtime[name] for name in _PIPELINE_HEADERS}
    # A valid P4 program may hold unused values and constant conditions, so warnings mean nothing.
    return Library("pipeline", {**sources, "pipeline.c": translated(program).source}, ("-w",))


def prebuild(program: bytes) -> list[Path]:
    """Compiles the program, and the runtime, into the package. Returns the program's files."""
    runtime_library().build(PREBUILT)
    translation = _keep(translated(program), PREBUILT / _translation_file(program))
    return [translation, pipeline_library(program).build(PREBUILT)]
