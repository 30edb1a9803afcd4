"""Decides what a starting controller takes from its arguments, and what from its store."""

from dataclasses import dataclass
from pathlib import Path

from netsum_controller import policies
from netsum_controller.core import LEASE_SECONDS
from netsum_controller.errors import InvalidError
from netsum_controller.policies import Policy
from netsum_controller.policies.catalogue import PolicyFile
from netsum_controller.state import State
from netsum_controller.storage.store import StartOptions, Store
from netsum_controller.switches.pipeline import Pipeline


@dataclass(frozen=True)
class PolicyChoice:
    """The policy with which a controller starts."""

    policy: Policy
    loaded: dict[str, type[Policy]]
    """What the API may switch to."""
    given: str | None
    """For the next StartOptions."""
    file: PolicyFile | None


def choose_policy(given: Policy | str | None, state: State, earlier: StartOptions) -> PolicyChoice:
    """The given policy, or else the stored one.

    The same command again keeps a live change. One that names another policy replaces it.
    """
    loaded, file = policies.available(), None
    if isinstance(given, Policy):
        loaded[given.name] = type(given)
        spec = name = given.name
    else:
        spec = name = (earlier.policy or state.policy) if given is None else given
        if ":" in spec:
            spec = str(Path(spec).expanduser().absolute())
            found = policies.load(spec)
            loaded[found.name], name = found, found.name
            file = PolicyFile(spec, name)
    if isinstance(given, Policy) or (given is not None and spec != earlier.policy):
        policy = given if isinstance(given, Policy) else policies.create(name, None, loaded)
        return PolicyChoice(policy, loaded, spec, file)
    known = loaded[state.policy].model_fields if state.policy in loaded else {}
    parameters = {key: value for key, value in state.parameters.items() if key in known}
    try:
        policy = policies.create(state.policy, parameters, loaded)
    except InvalidError as error:
        raise InvalidError(f"the stored policy is unusable, so name another: {error}") from None
    return PolicyChoice(policy, loaded, earlier.policy, file)


def checked_build(pipeline: Pipeline, store: Store | None) -> dict[str, int]:
    """The sizes that jobs depend on. Stored jobs must have had the same."""
    build = {name: getattr(pipeline, name) for name in ("words", "groups", "tracker_pages")}
    if store and store.state.jobs:
        for name, size in build.items():
            if (before := store.launch.build.get(name, size)) != size:
                raise InvalidError(
                    f"the jobs in {store.path} run on a build with {before} {name}, not {size}. "
                    "Use that build until they end, or another folder"
                )
    return build


def checked_lease(given: float | None, state: State, earlier: StartOptions) -> float:
    """The length of a lease: as given, or else as before.

    Running ranks renew at the pace of the lease that they joined with, so it cannot shrink.
    """
    before = earlier.lease_seconds
    if given is None:
        return before or LEASE_SECONDS
    if state.jobs and before and given < before:
        raise InvalidError(
            f"the stored jobs renew a lease of {before:g} s, and could lose one of {given:g} s. "
            "Shorten it once they have ended"
        )
    return given


def check_protection(tls: bool, insecure: bool, earlier: StartOptions) -> None:
    """Raises InvalidError if stored state that had TLS would be served without it.

    A forgotten flag must not open a controller that needed tokens.
    """
    if earlier.tls and not (tls or insecure):
        raise InvalidError(
            "this state was last served with TLS and tokens. "
            "Give --tls again, or drop them with --insecure"
        )
