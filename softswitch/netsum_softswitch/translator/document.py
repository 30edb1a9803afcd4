"""Reads BMv2 JSON. Only numbers that pass through here are ever written into the C."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from netsum_softswitch.errors import ProgramError, UnsupportedError

Json = Any
T = TypeVar("T")

MAX_WIDTH = 128

_UNSUPPORTED_SECTIONS = {
    "meter_arrays": "meters",
    "learn_lists": "digests",
    "parse_vsets": "parser value sets",
    "header_union_stacks": "stacks of header unions",
    "extern_instances": "custom externs",
}


def load(program: bytes) -> tuple[Json, Counter[tuple[str, ...]]]:
    """The document, and how often it mentions each (header, field)."""
    mentions: Counter[tuple[str, ...]] = Counter()

    def count(node: dict[str, Json]) -> Json:
        if node.get("type") == "field":
            mentions[tuple(node["value"])] += 1
        elif "target" in node:
            mentions[tuple(node["target"])] += 1
        return node

    try:
        document = json.loads(program, object_hook=count)
    except ValueError as error:
        raise ProgramError(f"the program is not JSON: {error}") from None
    if not isinstance(document, dict) or "pipelines" not in document:
        raise ProgramError("the program has no pipelines: expected the JSON that p4c-bm2-ss writes")
    for section, construct in _UNSUPPORTED_SECTIONS.items():
        if document.get(section):
            raise UnsupportedError(f"{construct} ({document[section][0]['name']})")
    return document, mentions


def natural(value: Json, what: str, limit: int) -> int:
    if type(value) is not int or value < 0:
        raise ProgramError(f"{what} must be a whole number, not {value!r}")
    if value > limit:
        raise UnsupportedError(f"{what} above {limit} (it is {value})")
    return value


def width_of(value: Json, name: str) -> int:
    if value == "*":
        raise UnsupportedError(f"varbit fields ({name})")
    return natural(value, f"a width in bits for {name}", MAX_WIDTH)


def number(text: str) -> int:
    return int(text, 16)


def ones(width: int) -> int:
    return (1 << width) - 1


def named(things: Mapping[Any, T], name: Json, kind: str) -> T:
    if name not in things:
        raise ProgramError(f"the program has no {kind} {name!r}")
    return things[name]


def labels(nodes: Json, prefix: str, end: str) -> dict[str | None, str]:
    """A C label for each node's name. None, which leads nowhere, has the label end."""
    found: dict[str | None, str] = {None: end}
    for at, node in enumerate(nodes):
        if node["name"] in found:
            raise ProgramError(f"each {prefix} needs a name of its own, not {node['name']!r}")
        found[node["name"]] = f"{prefix}{at}"
    return found
