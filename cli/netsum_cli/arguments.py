"""Argument types and options that several subcommands share."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from netsum_protocol.units import match_name
from netsum_protocol.wire import MAX_RANKS

T = TypeVar("T")

ENGINES = ("native", "scapy")


def checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """An argument type that shows the parser's own message, which argparse would replace."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def list_of(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    """An argument type for values with commas between them."""
    return checked(lambda text: [parse(item.strip()) for item in text.split(",")])


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    limits = f"of {least} or more" if most is None else f"from {least} to {most}"

    def parse(text: str) -> int:
        number = int(text) if text.strip().isdecimal() else None
        if number is None or number < least or (most is not None and number > most):
            raise ValueError(f"{text!r} is not a whole number {limits}")
        return number

    return checked(parse)


worker_count = whole_number(1, MAX_RANKS)


def add_choice(
    parser: argparse.ArgumentParser,
    flag: str,
    choices: Sequence[str],
    help: str,
    default: str | None = None,
) -> None:
    """A flag that takes one of some words, in any letter case."""

    def word(text: str) -> str:
        return match_name(text, choices)

    parser.add_argument(flag, type=word, choices=choices, default=default, help=help)


@checked
def path(text: str) -> Path:
    """An argument type for a file's name.

    A shell leaves ~ as it is in --flag=~/file. An unset variable gives no name at all.
    """
    if not text.strip():
        raise ValueError("name a folder or a file")
    return Path(text if os.path.lexists(text) else os.path.expanduser(text))


def add_all_switches(parser: argparse.ArgumentParser) -> None:
    most = 20
    parser.add_argument(
        "--all-switches",
        dest="most_switches",
        action="store_const",
        const=None,
        default=most,
        help=f"list every switch, and not only the first {most}",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def add_engine(parser: argparse.ArgumentParser) -> None:
    add_choice(parser, "--engine", ENGINES, "the workers' engine (default: native)")


def engine_environment(args: argparse.Namespace) -> dict[str, str]:
    return {"NETSUM_ENGINE": args.engine} if args.engine else {}
