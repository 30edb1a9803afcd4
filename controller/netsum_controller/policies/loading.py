"""Finds a user's own policies. Loading one runs its code, so the API never names a file."""

import importlib
import inspect
import logging
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from netsum_controller.errors import InvalidError
from netsum_controller.policies.base import Policy

ENTRY_POINTS = "netsum.policies"
_MODULE = "netsum_policy_"
_log = logging.getLogger(__name__)
_folders: list[str] = []
"""Those of policy files, which were added to sys.path."""
_resident: dict[str, set[str]] = {}
"""For each policy's folder, the modules that were imported before it was first used."""


def load(spec: str) -> type[Policy]:
    """The class that FILE.py:Class names. The file may import those beside it."""
    file, _, name = spec.rpartition(":")
    if not (file and name.isidentifier()):
        raise InvalidError(f"a policy in a file is given as FILE.py:Class, not {spec!r}")
    path = Path(os.path.expanduser(file))
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InvalidError(f"cannot read the policy file {path}: {error.strerror}") from None
    folder = str(path.resolve().parent)
    _import_from(folder)
    _resident.setdefault(folder, set(sys.modules))
    _forget(_imported([folder]))
    module = ModuleType(f"{_MODULE}{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic and dataclasses look annotations up there
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InvalidError(
            f"cannot load {path}: {type(error).__name__}: {error}{where(error)}"
        ) from error
    if not hasattr(module, name):
        raise InvalidError(f"{path} has no class named {name}")
    return _checked(getattr(module, name), spec, name.lower())


def checkpoint() -> Callable[[], None]:
    """A call that undoes later loads, so that a policy that stays imports the modules it had."""
    folders, names = [*_folders], _imported([*_resident])
    modules = {n: m for n, m in sys.modules.copy().items() if n in names or n.startswith(_MODULE)}

    def restore() -> None:
        _forget(_imported([*_resident]))
        for folder in folders:
            _import_from(folder)
        sys.modules.update(modules)

    return restore


def _imported(folders: Collection[str]) -> set[str]:
    """The modules that policies have imported from these folders."""
    names = sys.modules.copy().keys()
    return {n for folder in folders for n in names - _resident[folder] if _lies_in(n, folder)}


def _forget(names: set[str]) -> None:
    for name in names:
        # Bytecode passes for current after an edit that keeps the file's size and second.
        with suppress(OSError):
            os.unlink(getattr(sys.modules.pop(name, None), "__cached__", None) or "")
    importlib.invalidate_caches()


def _import_from(folder: str) -> None:
    """Puts the folder last on the path, so that nothing in it replaces an installed module.

    What was imported from another policy's folder is forgotten, as each may have its own utils.py.
    """
    for other in [each for each in _folders if each != folder]:
        stale = {name for name in sys.modules.copy() if _lies_in(name, other)}
        for name in stale:
            del sys.modules[name]
        _folders.remove(other)
        sys.path[:] = [entry for entry in sys.path if entry != other]
    if folder not in sys.path:
        _folders.append(folder)
        sys.path.append(folder)


def _lies_in(module: str, folder: str) -> bool:
    """Whether the module, or the package that has it, was found in the folder itself."""
    spec = getattr(sys.modules.get(module.partition(".")[0]), "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return any(os.path.dirname(place) == folder for place in places)


def anchored(policy: str, folder: Path) -> str:
    """A policy's name as it is, or FILE.py:Class with the file found from the folder."""
    return str(folder / os.path.expanduser(policy)) if ".py:" in policy else policy


def where(error: BaseException) -> str:
    """Names the last line that the error passed through in a policy's file, or one beside it."""
    places = [
        f" ({os.path.basename(frame.f_code.co_filename)}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (name := frame.f_globals.get("__name__", "")).startswith(_MODULE)
        or os.path.dirname(frame.f_code.co_filename) in _resident
        or any(_lies_in(name, folder) for folder in _folders)
    ]
    return "".join(places[-1:])


def installed() -> Iterator[type[Policy]]:
    """The policies that installed packages offer.

    A broken package is passed over, so that it cannot keep a controller from starting.
    """
    for point in entry_points(group=ENTRY_POINTS):
        try:
            yield _checked(point.load(), point.value, point.name)
        except Exception as error:
            _log.warning("cannot load the policy %s: %s", point.name, error)


def _checked(found: object, spec: str, default_name: str) -> type[Policy]:
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise InvalidError(f"{spec} is not a subclass of netsum_controller.policies.Policy")
    if inspect.isabstract(found):
        raise InvalidError(f"{spec} has no allocate method")
    # A subclass of a built-in policy does not take its parent's place.
    if "name" not in vars(found):
        found.name = default_name
    return found
