"""Reads a YAML file into a pydantic model, and reports each mistake as file:line.

Scalars reach the model as text, so quotes change nothing and YAML's own guesses never apply: `no`
is a word, `010` is ten, and a MAC address is not a number in base 60.
"""

import codecs
import difflib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""With aliases expanded."""
_MAX_REPORTED = 10

Location = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)


class FileError(ValueError):
    """The file cannot be used. The message has a line for each mistake."""


class ErrorAt(ValueError):
    """Lets a model's validator blame a value further in, such as ("links", 2, "between")."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def quantity(parse: Callable[[str], float], least: str, most: str) -> BeforeValidator:
    """Text has a unit. A number, which only Python can give, is in the base unit."""

    def convert(value: object) -> float:
        number = value if isinstance(value, int | float) else parse(str(value))
        if not parse(least) <= number <= parse(most):
            raise ValueError(f"{value} is not from {least} to {most}")
        return number

    return BeforeValidator(convert)


def _folded(key: object) -> str:
    return str(key).strip().lower().replace("-", "_")


class FileModel(BaseModel):
    """A frozen model whose keys may be in any letter case. A key with no value is left out."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        values = {}
        for key, value in given.items():
            name = _folded(key)
            if name not in cls.model_fields:
                close = difflib.get_close_matches(name, cls.model_fields, n=1)
                hint = (
                    f"did you mean {close[0]}?" if close else f"use {', '.join(cls.model_fields)}"
                )
                raise ErrorAt((key,), f"unknown key; {hint}")
            if name in values:
                raise ErrorAt((key,), "this key is given twice")
            values[name] = value
        return {name: value for name, value in values.items() if value is not None}


def _refuse(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Reader:
    """Turns YAML's nodes into plain values, and remembers the line of each."""

    def __init__(self) -> None:
        self._lines: dict[Location, int] = {(): 1}
        self._left = MAX_VALUES

    def read(self, text: str) -> Any:
        depth = 0
        # The composer recurses, so the depth is checked before it runs.
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _refuse(event.start_mark, f"nested over {MAX_DEPTH} deep")
        documents = [n for n in yaml.compose_all(text, yaml.SafeLoader) if n.value != ""]
        if len(documents) > 1:
            raise _refuse(documents[1].start_mark, "a second document starts here; one is allowed")
        return self._value(documents[0], (), 0) if documents else None

    def line(self, location: Location) -> int:
        """The line of the value, or of the nearest one around it that the file has."""
        found: Location = ()
        for part in location:
            keys = [at[-1] for at in self._lines if at and at[:-1] == found]
            same = [key for key in keys if key == part]
            same = same or [key for key in keys if _folded(key) == _folded(part)]
            found += tuple(same[:1])
        return self._lines[found]

    def _value(self, node: yaml.Node, at: Location, depth: int) -> Any:
        self._left -= 1
        if self._left < 0:
            raise _refuse(node.start_mark, f"over {MAX_VALUES:,} values, with aliases expanded")
        if depth > MAX_DEPTH:
            raise _refuse(node.start_mark, f"aliases nest over {MAX_DEPTH} deep")
        if node.tag not in yaml.SafeLoader.yaml_constructors:
            raise _refuse(node.start_mark, f"the tag {node.tag} is not supported")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, at, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._lines[(*at, index)] = item.start_mark.line + 1
            return [self._value(item, (*at, i), depth + 1) for i, item in enumerate(node.value)]
        return None if node.tag.endswith(":null") else node.value

    def _mapping(self, node: yaml.MappingNode, at: Location, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in sorted(node.value, key=lambda pair: not pair[0].tag.endswith(":merge")):
            if not isinstance(key, yaml.ScalarNode):
                raise _refuse(key.start_mark, "a key must be a word")
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _refuse(key.start_mark, "<< merges mappings only")
                    merged = self._value(source, at, depth) | merged
            elif key.value in own:
                raise _refuse(key.start_mark, f"{key.value}: this key is given twice")
            else:
                self._lines[(*at, key.value)] = key.start_mark.line + 1
                own[key.value] = self._value(value, (*at, key.value), depth)
        return merged | own


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _explain(mistake: Any) -> tuple[Location, str]:
    cause = mistake.get("ctx", {}).get("error")
    location = (*mistake["loc"], *(cause.location if isinstance(cause, ErrorAt) else ()))
    plainer = {
        "extra_forbidden": "unknown key",
        "missing": "missing",
        "model_type": "expected keys and values",
        "dict_type": "expected keys and values",
        "tuple_type": "expected a list",
    }
    message = str(cause) if cause else plainer.get(mistake["type"], mistake["msg"])
    name = ".".join(part for part in location if isinstance(part, str))
    return location, f"{name}: {message}" if name else message


def changed(original: M, values: Mapping[str, object]) -> M:
    """A copy with other values, whose keys may be paths such as link.rate. Raises ValueError."""
    whole = original.model_dump()
    for path, value in values.items():
        *outer, key = path.split(".")
        at = whole
        for part in outer:
            at = at.get(part if part in at else _folded(part), None)
            if not isinstance(at, dict):
                raise ValueError(f"{path}: {part} has no keys")
        at[key if key in at else _folded(key)] = value
    try:
        return type(original).model_validate(whole)
    except ValidationError as error:
        raise ValueError(_explain(error.errors()[0])[1]) from None


def load(path: Path, model: type[M]) -> M:
    """The file's contents as a model. Raises FileError."""
    reader, text = _Reader(), _text(path)
    try:
        values = reader.read(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces, not tabs" if r"'\t'" in str(error.problem) else ""
        raise FileError(f"{path}:{line}: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise FileError(f"{path}: not a text file") from None
    if values is None:
        raise FileError(f"{path}: the file is empty")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistakes = map(_explain, error.errors()[:_MAX_REPORTED])
        report = "\n".join(f"{path}:{reader.line(at)}: {message}" for at, message in mistakes)
        raise FileError(report) from None
