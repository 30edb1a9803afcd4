"""The recipe of the packet loop. The package's build imports this, without its dependencies."""

from pathlib import Path

from netsum_cc import Library, read_sources
from netsum_softswitch.prebuild import runtime_library

FOLDER = Path(__file__).parent / "c"
_SWITCH_HEADERS = ("api.h", "core.h", "pipeline.h")


def library(engine_folder: Path) -> Library:
    """The switch and the engine give it their headers. Their code it calls through pointers."""
    switch = runtime_library().sources
    headers = {name: switch[name] for name in _SWITCH_HEADERS}
    headers["engine_api.h"] = read_sources(engine_folder)["api.h"]
    return Library("sim", {**headers, **read_sources(FOLDER)})
