"""Translates p4c's BMv2 JSON for v1model into C. Only the standard library is used."""

from dataclasses import dataclass

from netsum_softswitch.errors import ProgramError
from netsum_softswitch.translator.document import load
from netsum_softswitch.translator.headers import Headers
from netsum_softswitch.translator.memory import StateLayout
from netsum_softswitch.translator.tables import Table
from netsum_softswitch.translator.v1model import V1Model


@dataclass(frozen=True)
class Translation:
    """A program as C, with the layout of its state and its tables."""

    source: str
    memory: StateLayout
    tables: dict[str, Table]


def translate(program: bytes) -> Translation:
    """Raises UnsupportedError for a construct it does not implement, ProgramError for bad JSON."""
    try:
        return _translate(program)
    except ProgramError:
        raise
    except KeyError as error:
        raise ProgramError(f"the program's JSON lacks the key {error}") from error
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise ProgramError(f"the program's JSON is not as p4c writes it: {error}") from error


def _translate(program: bytes) -> Translation:
    document, mentions = load(program)
    headers, memory = Headers(document, mentions), StateLayout(document)
    actions = {spec["id"]: spec for spec in document["actions"]}
    specs = [table for control in document["pipelines"] for table in control["tables"]]
    tables = {s["name"]: Table(s, at, actions, headers, memory) for at, s in enumerate(specs)}
    if len(tables) < len(specs):
        raise ProgramError("two of the program's tables have one name")
    source = V1Model(document, headers, memory, tables).source()
    # The tables' actions hold these. They are most of the program, and only the C needed them.
    for spec in actions.values():
        spec["primitives"].clear()
    return Translation(source, memory, tables)
