"""The fabric that the PyTorch backend starts for a job with no controller.

It reads its order as a line of JSON, and answers with one, or with the reason why it cannot serve.
A second line releases it, and so does the end of its parent. It then ends once its job has.
"""

import contextlib
import json
import os
import secrets
import select
import time
from typing import Any

import netsum_controller.server.access.tls  # noqa: F401  # It loads before the order comes.
from netsum_cli.errors import UsageError
from netsum_cli.fabric.controllers import starting
from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import Controller, Fabric
from netsum_controller.server.access.private import PrivateAccess
from netsum_os.addresses import join_address
from netsum_protocol.channel import Credentials, token_digest

_POLL_SECONDS = 0.2


def _read_line() -> bytes:
    """It reads no further, so that select sees the next line."""
    with open(0, "rb", buffering=0, closefd=False) as pipe:
        return pipe.readline()


def _outlast_job(address: str, credentials: Credentials) -> None:
    """The ranks may be on any machine, so only their leases tell that they live.

    If the network has gone, no rank can reach the fabric either.
    """
    from netsum.control.client import Client
    from netsum.errors import ControllerError

    with Client(address, credentials) as client, contextlib.suppress(ControllerError):
        while client.status().jobs:
            time.sleep(_POLL_SECONDS)


def _serve(order: Any, parent: int) -> None:
    host, token = order["host"], secrets.token_urlsafe(32)
    access = PrivateAccess(host, order["job"], [*order["digests"], token_digest(token)])
    with contextlib.ExitStack() as stack:
        with starting("fabric"):
            switch = stack.enter_context(embedded_switch(FabricOptions(words=order["words"]), host))
            controller = stack.enter_context(
                Controller(Fabric(switches=(switch,)), listen=join_address(host, 0), tls=access)
            )
        answer = {"address": controller.address, "authority": access.authority.decode()}
        os.write(1, json.dumps(answer).encode() + b"\n")
        while os.getppid() == parent and not select.select([0], [], [], _POLL_SECONDS)[0]:
            pass
        _outlast_job(controller.address, Credentials(token, access.authority))


def main() -> int:
    parent = os.getppid()
    try:
        if order := _read_line().strip():
            _serve(json.loads(order), parent)
    except UsageError as error:
        print(error, flush=True)
        return 2
    except BrokenPipeError:  # Rank 0 has gone.
        return 1
    return 0
