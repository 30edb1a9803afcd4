"""How to start a job on this controller, as the page tells a newcomer."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

from netsum_os.addresses import split_address

_JOB = "example"
_WORKER = "netsum example"
_TOKEN = "EXAMPLE_TOKEN"
"""The operator's shell has their own token in NETSUM_TOKEN, which may be its only copy."""


@dataclass(frozen=True)
class Deployment:
    """What only the program that starts a controller knows of it."""

    embedded_switch: bool | None = None
    """Whether the fabric's own switches stop with the controller. None means unknown."""
    testbed_hosts: Sequence[str] = ()
    """The hosts of a testbed, whose jobs are started at its prompt."""


@dataclass(frozen=True)
class Entrance:
    """How workers reach a controller."""

    address: str
    tls: Path | None = None
    cabled_hosts: Sequence[str] = ()
    """If the switch has cables, the only hosts that can run a rank."""
    deployment: Deployment = Deployment()


@dataclass(frozen=True)
class Step:
    text: str
    command: str = ""


def steps(entrance: Entrance, may_run: bool) -> list[Step]:
    """The commands that start the example job, in order. No token is ever among them.

    may_run is false for a user of this machine who may only look.
    """
    if hosts := entrance.deployment.testbed_hosts:
        command = f"job {_JOB} {','.join(hosts[:2])} {_WORKER}"
        return [Step("To try it, type this at the testbed's prompt:", command)]
    found, variables = [], {"NETSUM_CONTROLLER": entrance.address}
    local = _is_local(entrance.address)
    if not may_run:
        found.append(
            Step(
                "You may look, but not run jobs. First ask the operator to add your user name to "
                "the controller's --allow-jobs."
            )
        )
    if entrance.tls:
        from netsum_controller.server.access.tls import AUTHORITY  # Only TLS pays for the import.

        folder = entrance.tls.absolute()
        found.append(
            Step(
                "To try it, you need a token that may run a job, which a viewer's may not. The "
                "operator makes one on the controller's host:",
                f'{_TOKEN}="$(netsum token create --tls {shlex.quote(str(folder))} --job {_JOB})"',
            )
        )
        if not (folder / AUTHORITY).exists():
            unless = "" if local else ", unless that is a public one"
            found.append(Step(f"Set NETSUM_CA to the file of the certificate's authority{unless}."))
        elif local:  # Elsewhere, the token names the authority.
            variables["NETSUM_CA"] = str(folder / AUTHORITY)
    if entrance.cabled_hosts:
        place = f"a host that is cabled to the switch, such as {entrance.cabled_hosts[0]}"
    else:
        place = "the controller's host" if local else "any host that has netsum"
    settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    if entrance.tls:
        place += f", with that token in {_TOKEN}"
        settings += f' NETSUM_TOKEN="${_TOKEN}"'
    return [
        *found,
        Step(
            f"{'Then' if found else 'To try it,'} run this on {place}:",
            f"{settings} netsum run -n 2 --job {_JOB} -- {_WORKER}",
        ),
    ]


def _is_local(address: str) -> bool:
    """Whether the address leads to the controller only from its own host."""
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.lower() == "localhost"
