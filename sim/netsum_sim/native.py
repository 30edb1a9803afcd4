"""The C packet loop, loaded. c/sim_api.h documents it."""

from typing import Any

import cffi

from netsum import native as engine
from netsum.native.build import FOLDER as ENGINE_FOLDER
from netsum_sim.build import FOLDER, library
from netsum_softswitch.native import entry_points

ffi: Any = cffi.FFI()
ffi.cdef((FOLDER / "sim_api.h").read_text(encoding="utf-8"))
lib: Any = ffi.dlopen(str(library(ENGINE_FOLDER).find(FOLDER)))


def address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def allocated(result: Any) -> Any:
    if not result:
        raise MemoryError("the simulator is out of memory")
    return result


def calls() -> Any:
    switch = {f"switch_{name}": at for name, at in entry_points()._asdict().items()}
    engines = ("submit", "receive", "poll", "wakeup", "destination", "pool_version")
    names = (*(f"engine_{name}" for name in engines), "queue_advance", "queue_offer")
    hosts = {name: address(getattr(engine.lib, f"ns_{name}")) for name in names}
    return ffi.new("struct sim_calls *", switch | hosts)
