"""Whole DDP and FSDP2 steps of a transformer on limited links, and the time that bytes allow."""

import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from netsum_cli.bench.pools import standing_pool
from netsum_cli.launch.workers import python_module
from netsum_testbed import Host, LinkSettings, Plan, Testbed, star
from netsum_testbed.hosts import run_ranks
from netsum_testbed.lan import Lan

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


def _train(
    shape: Shape,
    kinds: Sequence[str],
    hosts: Sequence[Host],
    bridged: Sequence[Host],
    variables: dict[str, str],
    timeout: float,
) -> dict[str, list[float]]:
    """By "KIND netsum" and "KIND gloo" the seconds of each step, and by those plus " bytes" the
    payload that a step must put through a link.
    """
    interfaces = [host.interface for host in bridged]
    argument = json.dumps({"interfaces": interfaces, "kinds": kinds, **asdict(shape)})
    command = python_module("benchmarks.performance.trainer", argument)
    variables = {"PYTHONPATH": ":".join(sys.path), **variables}
    outputs = run_ranks(hosts, command, "steps", variables, timeout)
    samples: dict[str, list[float]] = json.loads(outputs[0].splitlines()[-1])
    return samples


def on_a_switch(shape: Shape, timeout: float) -> dict[str, list[float]]:
    """netsum's ranks cross the switch, and Gloo's the testbed's bridge."""
    with Testbed(Plan(topology=star(shape.ranks, rate=RATE), bypass=True)) as testbed:
        hosts, bridged = list(testbed.hosts.values()), list(testbed.bypass.values())
        return _train(shape, list(KINDS), hosts, bridged, {"NETSUM_HIERARCHY": "off"}, timeout)


def on_hosts(shape: Shape, spares: int, timeout: float) -> dict[str, list[float]]:
    """DDP alone. With no spare, the ranks are told of no controller."""
    with contextlib.ExitStack() as stack:
        lan = stack.enter_context(Lan(shape.ranks + spares, LinkSettings(rate=RATE)))
        hosts, variables = lan.hosts[: shape.ranks], {}
        if spares:
            pool = standing_pool(hosts[0], lan.hosts[shape.ranks :])
            variables["NETSUM_CONTROLLER"] = stack.enter_context(pool)[0]
        return _train(shape, ["ddp"], hosts, hosts, variables, timeout)
