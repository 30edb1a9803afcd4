"""Whole DDP and FSDP2 steps of a transformer on limited links, and the time that bytes allow.

netsum's ranks cross the switch, and Gloo's the testbed's bridge.
"""

import json
import sys
from dataclasses import asdict, dataclass

from netsum_cli.launch.workers import python_module
from netsum_testbed import Plan, Testbed, star

RATE = 200e6
_FRAME, _PAYLOAD = 1514, 1448
"""The bytes of a full TCP segment. Both backends are allowed this much for headers."""
KINDS = {"ddp": "DDP", "fsdp": "FSDP2"}


@dataclass(frozen=True)
class Shape:
    """The job and its model."""

    ranks: int
    layers: int
    width: int
    runs: int


FULL, QUICK = Shape(8, 4, 256, 5), Shape(3, 1, 32, 1)


def link_seconds(payload: float) -> float:
    return payload * _FRAME / _PAYLOAD * 8 / RATE


def measure(shape: Shape, timeout: float) -> dict[str, list[float]]:
    """By "KIND netsum" and "KIND gloo" the seconds of each step, and by those plus " bytes" the
    payload that a step must put through a link.
    """
    with Testbed(Plan(topology=star(shape.ranks, rate=RATE), bypass=True)) as testbed:
        interfaces = [host.interface for host in testbed.bypass.values()]
        argument = json.dumps({"interfaces": interfaces, **asdict(shape)})
        command = python_module("benchmarks.performance.trainer", argument)
        variables = {"PYTHONPATH": ":".join(sys.path), "NETSUM_HIERARCHY": "off"}
        outputs = testbed.run(command, job="steps", env=variables, timeout=timeout)
    samples: dict[str, list[float]] = json.loads(outputs[0].splitlines()[-1])
    return samples
