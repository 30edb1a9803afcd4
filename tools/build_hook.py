"""Hatchling's build hook: compiles the host libraries, the simulator and the shipped pipelines.

A wheel then needs no compiler where it is installed. The package's dependencies are absent while
it builds, so everything that runs from here uses only the standard library.
"""

import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _prebuild(root: Path, packages: list[str]) -> list[Path]:
    sys.path[:0] = [str((root / package).parent) for package in packages]
    from netsum_pipelines import P4INFO, PROGRAM, SHIPPED_WORDS, UNPACKED, shipped
    from netsum_sim import build as simulator
    from netsum_softswitch import prebuild as switch

    # By path, because importing the netsum package needs NumPy and gRPC.
    engine = runpy.run_path(str(root / "hostlib/netsum/native/build.py"))
    local = runpy.run_path(str(root / "hostlib/netsum/local/build.py"))
    builds = [shipped(words, cache=UNPACKED) for words in SHIPPED_WORDS]
    return [
        *(build / name for build in builds for name in (PROGRAM, P4INFO)),
        engine["prebuild"](),
        local["prebuild"](),
        simulator.library(engine["FOLDER"]).build(simulator.FOLDER),
        switch.runtime_library().build(switch.PREBUILT),
        *(file for build in builds for file in switch.prebuild((build / PROGRAM).read_bytes())),
    ]


class Prebuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            raise SystemExit(f"netsum needs Linux, not {sys.platform}. On Windows, use WSL2")
        root = Path(self.root)
        libraries = _prebuild(root, self.build_config.packages)
        # The libraries are plain C, loaded at run time, so one wheel serves every Python.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"py3-none-{platform}"
        build_data["pure_python"] = False
        if version != "editable":
            # Naming each file leaves out the libraries of older sources that lie beside it.
            build_data["artifacts"] += [
                f"/{library.resolve().relative_to(root.resolve())}" for library in libraries
            ]
