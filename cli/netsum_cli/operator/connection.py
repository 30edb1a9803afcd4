"""Finds a running controller and talks to it."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from netsum_cli.errors import UsageError
from netsum_cli.fabric import registry

if TYPE_CHECKING:
    import netsum


def named_controller() -> str | None:
    return os.environ.get("NETSUM_CONTROLLER", "").strip() or None


def add_controller_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--controller",
        metavar="HOST:PORT",
        # With no default, a nested subcommand leaves the value that was given before it.
        default=argparse.SUPPRESS,
        help="default: NETSUM_CONTROLLER, or else your only running fabric",
    )


def find_controller(args: argparse.Namespace) -> str:
    return getattr(args, "controller", None) or named_controller() or registry.only_address()


@contextlib.contextmanager
def connect(address: str) -> Iterator["netsum.Client"]:
    """A client whose failures, a wrong address or a refused request, raise UsageError."""
    import netsum

    try:
        with netsum.Client(address) as client:
            yield client
    except netsum.Error as error:
        raise UsageError(str(error)) from None
