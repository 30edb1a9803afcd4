"""The FABRIC flags, which describe a switch and its controller."""

import argparse
from dataclasses import dataclass, fields
from pathlib import Path

from netsum_cli.arguments import checked, path, whole_number
from netsum_pipelines import DEFAULT_WORDS, SHIPPED_WORDS
from netsum_protocol.units import parse_probability
from netsum_softswitch.faults import Faults

DEFAULT_POLICY = "preempt"

_FAULTS = {
    "loss": "dropped",
    "duplicate": "delivered twice",
    "reorder": "delivered late",
    "corrupt": "damaged",
}


@dataclass(frozen=True)
class FabricOptions:
    """The FABRIC flags. None means that a flag was not given."""

    slots: int | None = None
    policy: str | None = None
    words: int | None = None
    pipeline: Path | None = None
    loss: float | None = None
    duplicate: float | None = None
    reorder: float | None = None
    corrupt: float | None = None
    seed: int | None = None
    switch_threads: int | None = None

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "FabricOptions":
        return cls(**{field.name: getattr(args, field.name) for field in fields(cls)})

    @property
    def faults(self) -> Faults:
        chances = {name: getattr(self, name) or 0.0 for name in _FAULTS}
        return Faults(**chances, seed=self.seed or 0)

    def flags_given(self) -> list[str]:
        given = (name for name, value in vars(self).items() if value is not None)
        return [f"--{name.replace('_', '-')}" for name in given]


def add_sharing_options(group: argparse._ArgumentGroup) -> None:
    """Adds the flags that concern the controller alone."""
    group.add_argument(
        "--slots",
        type=whole_number(0),
        metavar="N",
        help="slots that jobs may use (default: all that are compiled)",
    )
    group.add_argument(
        "--policy",
        metavar="NAME",
        help=f"how jobs share the slots: a name, or FILE.py:Class (default: {DEFAULT_POLICY})",
    )


def add_fabric_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fabric")
    add_sharing_options(group)
    build = group.add_mutually_exclusive_group()
    build.add_argument(
        "--words",
        type=int,
        choices=SHIPPED_WORDS,
        help=f"32-bit words in a packet (default: what the links carry, up to {DEFAULT_WORDS})",
    )
    build.add_argument("--pipeline", type=path, metavar="DIR", help="your own p4c output")
    group.add_argument(
        "--switch-threads",
        type=whole_number(1),
        metavar="N",
        help="threads that share the embedded switch's work; each needs a free core (default: 1)",
    )
    for name, fate in _FAULTS.items():
        group.add_argument(
            f"--{name}",
            type=checked(parse_probability),
            metavar="P",
            help=f"share of packets {fate}: 0.01 or 1%%",
        )
    group.add_argument(
        "--seed", type=whole_number(0, 2**64 - 1), metavar="S", help="seed of those faults"
    )
