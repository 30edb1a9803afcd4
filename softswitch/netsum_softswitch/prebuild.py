"""Compiles the runtime and translated programs. The package's build imports this, so it needs only
the standard library."""

from pathlib import Path

from netsum_cc import Library, read_sources
from netsum_softswitch.translator import translate

PREBUILT = Path(__file__).parent / "prebuilt"
_SOURCES = Path(__file__).parent / "c"
_PIPELINE_HEADERS = ("pipeline.h", "generated.h")


def runtime_library() -> Library:
    return Library("softswitch", read_sources(_SOURCES), ("-D_GNU_SOURCE",))


def pipeline_library(program: bytes) -> Library:
    runtime = read_sources(_SOURCES)
    sources = {name: runtime[name] for name in _PIPELINE_HEADERS}
    # A valid P4 program may hold unused values and constant conditions, so warnings mean nothing.
    return Library("pipeline", {**sources, "pipeline.c": translate(program).source}, ("-w",))


def prebuild(program: bytes) -> Path:
    """Compiles the program, and the runtime, into the package. Returns the program's library."""
    runtime_library().build(PREBUILT)
    return pipeline_library(program).build(PREBUILT)
