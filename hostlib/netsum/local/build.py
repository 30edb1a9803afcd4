"""The recipe of the shared-memory library. The package's build loads this file on its own."""

from pathlib import Path

from netsum_cc import Library, read_sources

FOLDER = Path(__file__).parent / "native"
_SHARED_HEADERS = ("native/common.h", "native/ieee.h")

# No fused or reassociated arithmetic, so every processor gives the same bytes.
_FLAGS = ("-ffp-contract=off", "-fno-trapping-math", "-fvisibility=hidden")


def library() -> Library:
    sources = {f"local/native/{name}": text for name, text in read_sources(FOLDER).items()}
    for name in _SHARED_HEADERS:
        sources[name] = (FOLDER.parents[1] / name).read_text(encoding="utf-8")
    return Library("local", sources, _FLAGS)


def prebuild() -> Path:
    """Compiles the library into the package."""
    return library().build(FOLDER)
