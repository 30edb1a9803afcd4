"""Starts a controller as the command's flags describe it."""

import contextlib
import socket
import sys
from collections.abc import Iterator
from dataclasses import replace

from netsum_cc import BuildError
from netsum_cli.errors import UsageError
from netsum_cli.fabric.builds import lent_build
from netsum_cli.fabric.serving import NO_WEB, ServingOptions
from netsum_controller import Controller, Fabric, InvalidError, RefusedError, Store
from netsum_controller.server.access import addresses
from netsum_controller.server.web.first_job import Deployment
from netsum_os.addresses import join_address

_GIL_SECONDS = 0.0005


@contextlib.contextmanager
def starting(what: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, BuildError, OSError, ValueError) as error:
        raise UsageError(f"cannot start the {what}: {error}") from None


def advertised(host: str, given: str | None) -> str:
    """The name by which others reach a server that listens on host."""
    if given and addresses.is_wildcard(given):
        raise UsageError(f"--advertise needs one of this machine's addresses, not {given}")
    if given or not addresses.is_wildcard(host):
        return given or host
    name = socket.gethostname()
    with contextlib.suppress(InvalidError):
        if not addresses.is_loopback(name):
            return name
    raise UsageError(
        f"{host} is every address, and the name {name} leads to none that others can reach. "
        "Say which they should use with --advertise HOST"
    )


def open_store(
    serving: ServingOptions, stack: contextlib.ExitStack
) -> tuple[Store | None, ServingOptions]:
    """The store, if one is asked for, and the options with their addresses settled and checked."""
    store = stack.enter_context(Store(serving.state)) if serving.state else None
    listen, advertise, web = serving.listen, serving.advertise, serving.web
    if store and (earlier := store.launch).listen:
        listen = addresses.same_again(listen, earlier.listen)
        web = web or (join_address(addresses.split(earlier.web)[0], 0) if earlier.web else NO_WEB)
        if earlier.listen == listen:
            advertise = advertise or earlier.advertise
    listen = listen or addresses.FREE_LOOPBACK_PORT
    host = addresses.checked_host(listen, serving.insecure, serving.tls is not None)
    return store, replace(serving, listen=listen, advertise=advertised(host, advertise), web=web)


def start_controller(
    fabric: Fabric,
    policy: str | None,
    slots: int | None,
    serving: ServingOptions,
    store: Store | None,
    embedded_switch: bool = False,
) -> Controller:
    # The server's thread waits this long after each system call, while the core's is computing.
    sys.setswitchinterval(_GIL_SECONDS)
    return Controller(
        fabric,
        policy=policy,
        slots=slots,
        listen=serving.listen,
        advertise=serving.advertise,
        tls=serving.tls,
        insecure=serving.insecure,
        allow_jobs=serving.allow_jobs,
        allow_viewers=serving.allow_viewers,
        web=None if serving.web == NO_WEB else serving.web or addresses.FREE_LOOPBACK_PORT,
        store=store,
        lease_seconds=serving.lease,
        lent_build=lent_build,
        deployment=Deployment(embedded_switch),
    )
