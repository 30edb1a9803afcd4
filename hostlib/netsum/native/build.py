"""The recipe of the native library. The package's build loads this file on its own."""

from pathlib import Path

from netsum_cc import Library, read_sources

FOLDER = Path(__file__).parent

# No fused or reassociated arithmetic, so every machine gives the same bytes. The last two flags
# only let rounding vectorise.
_FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")


def library() -> Library:
    return Library("engine", read_sources(FOLDER), (*_FLAGS, "-fvisibility=hidden"))


def prebuild() -> Path:
    """Compiles the library into the package."""
    return library().build(FOLDER)
