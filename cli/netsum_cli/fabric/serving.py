"""What `up` and `controller` share: the flags that say how a controller is served."""

import argparse
import contextlib
import os
import shlex
import sys
import time
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from netsum_cli.arguments import checked, path
from netsum_cli.errors import say
from netsum_os.files import PRIVATE, write_whole
from netsum_protocol.units import parse_seconds

if TYPE_CHECKING:
    from netsum_controller import Controller

NO_WEB = "off"
LEND_COMMAND = "lend"
"""The file in the TLS folder that holds the command for lending a host."""
folder = path


@dataclass(frozen=True)
class ServingOptions:
    """The flags that say how a controller is served. None means that one was not given."""

    listen: str | None = None
    advertise: str | None = None
    tls: Path | None = None
    insecure: bool = False
    allow_jobs: tuple[str, ...] | None = None
    allow_viewers: tuple[str, ...] | None = None
    web: str | None = None
    state: Path | None = None
    lease: float | None = None

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "ServingOptions":
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls)})


def usual_tls_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "netsum/tls"


@checked
def host(text: str) -> str:
    bracketed = text.startswith("[") and text.endswith("]")
    if text.split() != [text] or "/" in text or (":" in text and not bracketed):
        raise ValueError(f"{text!r} is not a host's name or address, with no port")
    return text


@checked
def guests(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(","))
    if not all(names):
        raise ValueError(f"{text!r} is not a list of users, such as alice,@lab, or all, or none")
    return () if names == ("none",) else names


def add_serving_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("controller")
    group.add_argument(
        "--state", type=folder, metavar="DIR", help="keep the policy, jobs and addresses here"
    )
    group.add_argument(
        "--listen", metavar="HOST:PORT", help="the API's address (default: a free loopback port)"
    )
    group.add_argument(
        "--advertise", type=host, metavar="HOST", help="the name that other machines use for this"
    )
    group.add_argument(
        "--web",
        metavar="HOST:PORT",
        help=f"the live page and the metrics, or '{NO_WEB}' (default: a free loopback port)",
    )
    access = group.add_mutually_exclusive_group()
    access.add_argument(
        "--tls",
        type=folder,
        nargs="?",
        const=usual_tls_folder(),
        metavar="DIR",
        help="require TLS and tokens, kept in this folder (default: ~/.config/netsum/tls)",
    )
    access.add_argument(
        "--insecure", action="store_true", help="allow anyone, at any address, with no TLS"
    )
    for flag, may in (("jobs", "run jobs of their own"), ("viewers", "see all, and the page")):
        group.add_argument(
            f"--allow-{flag}",
            type=guests,
            metavar="USERS",
            help=f"other users of this machine who may {may}: alice,@lab or all (default: none)",
        )
    group.add_argument(
        "--lease",
        type=checked(parse_seconds),
        metavar="SECONDS",
        help="how long a dead rank keeps its place (default: 5)",
    )


def announce(controller: "Controller", options: ServingOptions) -> None:
    print(f"NETSUM_CONTROLLER={controller.address}", flush=True)
    if options.tls:
        if (authority := options.tls.absolute() / "ca.pem").exists():
            print(f"NETSUM_CA={authority}", flush=True)
        command = f"netsum token create --tls {shlex.quote(str(options.tls))}"
        say(f"clients also need NETSUM_TOKEN, from `{command}`")
    if options.insecure:
        say("warning: anyone who reaches this controller can change its jobs, and see their sums")
    _invite_lenders(controller.address, options.tls)
    if controller.web_url:
        say(f"live page: {controller.web_url}")


def _invite_lenders(address: str, tls: Path | None) -> None:
    """The command's token lets its holder see gradients, so it goes to a terminal and to no log."""
    from netsum_controller import InvalidError
    from netsum_controller.server.access.tokens import Tokens

    command = f"netsum switch --controller {shlex.quote(address)}"
    if tls:
        kept, tokens, token = tls / LEND_COMMAND, Tokens(tls), ""
        with contextlib.suppress(OSError, ValueError):
            token = kept.read_text().removeprefix("NETSUM_TOKEN=").partition(" ")[0]
        try:
            if not tokens.is_current(token, "lender"):
                token, _ = tokens.create("lender")
            command = f"NETSUM_TOKEN={token} {command}"
            write_whole(kept, f"{command}\n".encode(), PRIVATE)
        except (InvalidError, OSError) as error:
            say(f"warning: there is no command for lending a host: {error}")
            return
        if not sys.stderr.isatty():
            say(f"to lend a host to the pool, run there the command that is in {kept.absolute()}")
            return
    say(f"to lend a host to the pool, run there: {command}")


def wait_for_signal(message: str) -> NoReturn:
    """Waits until a signal raises Interrupted."""
    say(message)
    while True:
        # Python runs handlers in the main thread, but a signal may wake only another thread.
        time.sleep(1)
