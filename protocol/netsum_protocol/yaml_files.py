"""Reads a YAML file into a pydantic model, and reports each mistake as file:line.

Scalars reach the model as text, so quotes change nothing and YAML's own guesses never apply: `no`
is a word, `010` is ten, and a MAC address is not a number in base 60. A file is in UTF-8, or in
UTF-16 with a byte order mark.
"""

import difflib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_origin

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic.fields import FieldInfo

from netsum_protocol.units import folded

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
"""With aliases expanded."""
_MAX_REPORTED = 10
_MAX_MESSAGE = 400
# libyaml is many times faster, and takes a tab wherever YAML allows one.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NO_BREAK_SPACE = "\xa0"
"""Text from a web page has them, and YAML takes them for letters."""
_SLIPS = {
    r"^ *\t": "indent with spaces, not tabs",
    r"^\s*```": "remove the Markdown fence",
    r"[\u2018\u2019\u201c\u201d]": "use straight quotes",
    r"(^|[{,])[\s-]*[A-Za-z_]+:\S": "put a space after the colon",
    r"\{.*: *\d+,\d": "in a number, write a decimal point and no commas",
}
"""What a line that is refused may look like, and its fix."""
_PLAINER = {
    "extra_forbidden": "unknown key",
    "missing": "missing",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected one line of text",
    "int_parsing": "{input!r} is not a whole number",
    "float_parsing": "{input!r} is not a number",
    "bool_parsing": "{input!r} is not true or false",
}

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
    """A validator for a number with a unit, within bounds.

    Text has a unit. A number, which only Python can give, is in the base unit.
    """

    def convert(value: object) -> float:
        number = value if isinstance(value, int | float) else parse(str(value))
        if not parse(least) <= number <= parse(most):
            raise ValueError(f"{value} is not from {least} to {most}")
        return number

    return BeforeValidator(convert)


def listed(value: Any) -> Any:
    """A list, where text may stand for one.

    Text in a list's place is its one item, or its items with commas between them.
    """
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _is_plain_list(field: FieldInfo) -> bool:
    reads_text = any(isinstance(each, BeforeValidator) for each in field.metadata)
    return get_origin(field.annotation) is tuple and not reads_text


class FileModel(BaseModel):
    """A frozen model whose keys may be in any letter case. A key with no value is left out."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        values, fields = {}, cls.model_fields
        for key, value in given.items():
            name = folded(key)
            if name not in fields:
                close = difflib.get_close_matches(name, fields, n=1)
                hint = f"did you mean {close[0]}?" if close else f"use {', '.join(fields)}"
                raise ErrorAt((key,), f"unknown key; {hint}")
            if name in values:
                raise ErrorAt((key,), "this key is given twice")
            is_list = isinstance(value, str) and _is_plain_list(fields[name])
            values[name] = listed(value) if is_list else value
        return {name: value for name, value in values.items() if value is not None}


def _refuse(mark: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Reader:
    """Turns YAML's nodes into plain values, and remembers the line of each."""

    def __init__(self) -> None:
        self._lines: dict[Location, int] = {(): 1}
        self._left = MAX_VALUES

    def read(self, data: bytes) -> Any:
        depth = values = 0
        # The composer recurses and builds every node, so the limits are checked before it runs.
        for event in yaml.parse(data, _LOADER):
            values += isinstance(event, yaml.NodeEvent)
            if values > MAX_VALUES:
                raise _refuse(event.start_mark, f"over {MAX_VALUES:,} values")
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise _refuse(event.start_mark, f"nested over {MAX_DEPTH} deep")
        documents = [n for n in yaml.compose_all(data, _LOADER) if n.value != ""]
        if len(documents) > 1:
            raise _refuse(documents[1].start_mark, "a second document starts here; one is allowed")
        return self._value(documents[0], (), 0) if documents else None

    def line(self, location: Location) -> int:
        """The line of the value, or of the nearest one around it that the file has."""
        found: Location = ()
        for part in location:
            keys = [at[-1] for at in self._lines if at and at[:-1] == found]
            same = [key for key in keys if key == part]
            same = same or [key for key in keys if folded(key) == folded(part)]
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
            if key.value.startswith(_NO_BREAK_SPACE):
                raise _refuse(key.start_mark, "this line looks indented, and is not")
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


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise FileError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    return data


def _explain(mistake: Any) -> tuple[Location, str]:
    cause = mistake.get("ctx", {}).get("error")
    location = (*mistake["loc"], *(cause.location if isinstance(cause, ErrorAt) else ()))
    if cause:
        message = str(cause)
    elif plainer := _PLAINER.get(mistake["type"]):
        message = plainer.format(input=mistake["input"])
    else:
        message = mistake["msg"].replace("Input", "it", 1)
    name = ".".join(part for part in location if isinstance(part, str))
    return location, f"{name}: {message}" if name else message


def _report(path: Path, data: bytes, line: int, message: str) -> str:
    """One short line, with no control characters, whatever the file holds."""
    if len(message) > _MAX_MESSAGE:
        message = f"{message[: _MAX_MESSAGE // 2]}...{message[-_MAX_MESSAGE // 2 :]}"
    message = "".join(char if char.isprintable() else repr(char)[1:-1] for char in message)
    text = data.decode(errors="replace")
    source = "".join(text.splitlines()[line - 1 : line]).partition("#")[0][:_MAX_MESSAGE]
    fixes = [fix for slip, fix in _SLIPS.items() if re.search(slip, source)]
    if _NO_BREAK_SPACE in text:  # The parser stumbles on a later line than theirs.
        fixes.append("replace the file's no-break spaces with plain ones")
    return "; ".join([f"{path}:{line}: {message}", *fixes[:1]])


def changed(original: M, values: Mapping[str, object]) -> M:
    """A copy with other values, whose keys may be paths such as link.rate. Raises ValueError."""
    whole = original.model_dump()
    for path, value in values.items():
        *outer, key = path.split(".")
        at: Any = whole
        for part in outer:
            at = at.get(part if part in at else folded(part), None)
            if not isinstance(at, dict):
                raise ValueError(f"{path}: {part} has no keys")
        at[key if key in at else folded(key)] = value
    try:
        return type(original).model_validate(whole)
    except ValidationError as error:
        raise ValueError(_explain(error.errors()[0])[1]) from None


def load(path: Path, model: type[M]) -> M:
    """The file's contents as a model, whose validators get its folder. Raises FileError."""
    reader = _Reader()
    data = _contents(path)
    try:
        values = reader.read(data)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FileError(_report(path, data, line, str(error.problem))) from None
    except yaml.reader.ReaderError as error:
        raise FileError(
            f"{path}: not text in UTF-8 or UTF-16 ({error.reason}, at byte {error.position}); "
            "save it as UTF-8"
        ) from None
    except (ValueError, OverflowError) as error:
        raise FileError(f"{path}: {error}") from None
    if values is None:
        raise FileError(f"{path}: the file is empty")
    try:
        return model.model_validate(values, context={"folder": path.parent})
    except ValidationError as error:
        mistakes = map(_explain, error.errors()[:_MAX_REPORTED])
        report = "\n".join(_report(path, data, reader.line(at), what) for at, what in mistakes)
        raise FileError(report) from None
