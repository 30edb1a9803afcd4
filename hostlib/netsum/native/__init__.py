"""The C codec, engine and driver. api.h documents them."""

from typing import Any

import cffi

from netsum.native.build import FOLDER, library

ffi: Any = cffi.FFI()
ffi.cdef((FOLDER / "api.h").read_text(encoding="utf-8"))
lib: Any = ffi.dlopen(str(library().find(FOLDER)))
