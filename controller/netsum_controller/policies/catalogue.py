"""The policies that a running controller can switch to, tune or reload."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple, TypeVar

from netsum_controller.errors import ConflictError, InvalidError
from netsum_controller.policies import BUILT_IN, create
from netsum_controller.policies.base import Policy
from netsum_controller.policies.loading import checkpoint, load
from netsum_controller.threads import detached

_LOAD_SECONDS = 8.0
"""Within the 10 seconds that a client waits."""

_T = TypeVar("_T")


class PolicyFile(NamedTuple):
    """The policy that the controller's own command line took from a file."""

    spec: str
    """FILE.py:Class."""
    name: str


class Catalogue:
    """The loaded policies. A caller chooses among them, and never names a file."""

    def __init__(self, loaded: Mapping[str, type[Policy]], file: PolicyFile | None) -> None:
        self.loaded, self._file = loaded, file
        self._reloading = threading.Lock()

    @property
    def file(self) -> PolicyFile:
        if not self._file:
            raise InvalidError(
                "there is no policy file to reload: the controller was not started with "
                "--policy FILE.py:Class"
            )
        return self._file

    def reload(self, use: Callable[[type[Policy]], _T]) -> _T:
        """Runs the file again, which may take seconds, and calls use with its class.

        Unless use accepts the class, the old modules come back.
        """
        spec = self.file.spec
        if not self._reloading.acquire(blocking=False):
            raise ConflictError("the policy file is being reloaded already")
        before, restore = self.loaded, checkpoint()
        try:
            loading = detached(partial(load, spec), "netsum-policy")
            if not wait([loading], _LOAD_SECONDS).done:
                raise InvalidError(f"the policy file took over {_LOAD_SECONDS:g} s to load")
            return use(loading.result())
        finally:
            if self.loaded is before:
                restore()
            self._reloading.release()

    def reloaded(self, current: Policy, kind: type[Policy]) -> Policy | None:
        """The file's new class with the parameters that were set, if the old one is in force."""
        if current.name != self.file.name:
            return None
        kept = {key: value for key, value in _given(current).items() if key in kind.model_fields}
        return create(kind.name, kept, {kind.name: kind})

    def accept(self, kind: type[Policy]) -> None:
        """Puts the file's new class in the place of the old one, whose name may differ."""
        others = {name: each for name, each in self.loaded.items() if name != self.file.name}
        self.loaded = {**BUILT_IN, **others, kind.name: kind}
        self._file = self.file._replace(name=kind.name)


def tuned(current: Policy, texts: Mapping[str, str]) -> Policy:
    """The policy with these parameters changed, where "default" resets one."""
    kind = type(current)
    if not texts:
        known = ", ".join(kind.model_fields) or "none"
        raise InvalidError(f"give a parameter to change; policy {current.name} has {known}")
    reset = {key for key in kind.model_fields if texts.get(key, "").strip().lower() == "default"}
    given = {key: value for key, value in {**_given(current), **texts}.items() if key not in reset}
    return create(current.name, given, {current.name: kind})


def _given(policy: Policy) -> dict[str, object]:
    return policy.model_dump(mode="json", exclude_defaults=True)
