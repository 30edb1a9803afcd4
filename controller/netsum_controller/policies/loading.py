"""Finds a user's own policies. Loading one runs its code, so the API never does it."""

import inspect
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from netsum_controller.errors import InvalidError
from netsum_controller.policies.base import Policy

ENTRY_POINTS = "netsum.policies"
_MODULE = "netsum_policy_"
_log = logging.getLogger(__name__)


def load(spec: str) -> type[Policy]:
    """The class that FILE.py:Class names."""
    file, _, name = spec.rpartition(":")
    if not (file and name.isidentifier()):
        raise InvalidError(f"a policy in a file is given as FILE.py:Class, not {spec!r}")
    path = Path(os.path.expanduser(file))
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InvalidError(f"cannot read the policy file {path}: {error.strerror}") from None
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


def anchored(policy: str, folder: Path) -> str:
    """A policy's name as it is, or FILE.py:Class with the file found from the folder."""
    return str(folder / os.path.expanduser(policy)) if ".py:" in policy else policy


def where(error: BaseException) -> str:
    """Names the last line of a loaded policy file that the error passed through, if any."""
    places = [
        f" ({os.path.basename(frame.f_code.co_filename)}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE)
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
