"""Reads and checks what an operator says of a job or a team."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from netsum_controller.errors import FullError, InvalidError
from netsum_controller.policies import Settings
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY
from netsum_controller.state import JobState, Team
from netsum_protocol.launches import MAX_NAME, base_name
from netsum_protocol.units import format_settings

MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000
MAX_STORED = 1024
"""The most teams that have settings, and the most names of jobs."""
_WEIGHT = float, MIN_WEIGHT, MAX_WEIGHT
_PRIORITY = int, MIN_PRIORITY, MAX_PRIORITY
_COUNT = int, 0, (1 << 32) - 1

_S = TypeVar("_S", Settings, Team)


def changed(settings: Settings, texts: Mapping[str, str], slots: int) -> Settings:
    limits = {
        "weight": _WEIGHT,
        "priority": _PRIORITY,
        "min_slots": (int, 0, slots),
        "max_slots": _COUNT,
    }
    result = _changed("job", settings, texts, limits)
    if result.max_slots is not None and result.min_slots > result.max_slots:
        raise InvalidError(f"min_slots={result.min_slots} is above max_slots={result.max_slots}")
    return result


def changed_team(team: Team, texts: Mapping[str, str]) -> Team:
    limits = {
        "weight": _WEIGHT,
        "max_slots": _COUNT,
        "max_groups": _COUNT,
        "max_priority": _PRIORITY,
    }
    return _changed("team", team, texts, limits)


def with_entry(what: str, stored: Mapping[str, _S], name: str, value: _S) -> dict[str, _S]:
    """The stored settings with this entry, or without the name if the value is the default."""
    if not (name.strip() and len(name) <= MAX_NAME and name.isprintable()):
        raise InvalidError(f"a {what}'s name is 1 to {MAX_NAME} printable characters")
    if value == type(value)():
        return {key: each for key, each in stored.items() if key != name}
    if name not in stored and len(stored) >= MAX_STORED:
        raise FullError(
            f"{MAX_STORED} {what}s have settings already: set those of an old one to default"
        )
    return {**stored, name: value}


def starting(stored: Mapping[str, Settings], name: str) -> Settings:
    """What a job starts with. NAME~2 has all of NAME's but min_slots, which is promised once."""
    settings = stored.get(base_name(name), Settings())
    return settings if name == base_name(name) else replace(settings, min_slots=0)


def returning(stored: Mapping[str, Settings], job: JobState) -> Settings:
    """What a job has as it starts or comes back: its own, and what was stored since it ended."""
    then, now = vars(job.stored_at_end), vars(starting(stored, job.name))
    return replace(job.settings, **{key: now[key] for key in now if now[key] != then[key]})


def check_room(settings: Settings, others: Iterable[Settings], slots: int) -> None:
    promised = sum(other.min_slots for other in others)
    if settings.min_slots and promised + settings.min_slots > slots:
        raise FullError(
            f"no room for min_slots={settings.min_slots}: other jobs are promised "
            f"{promised} of the {slots} slots"
        )


def spell(settings: Settings | Team, keys: Iterable[str]) -> str:
    return format_settings({key: getattr(settings, key) for key in sorted(keys)})


def _changed(
    what: str, old: _S, texts: Mapping[str, str], limits: Mapping[str, tuple[type, float, float]]
) -> _S:
    if not texts:
        raise InvalidError(f"give at least one of {', '.join(limits)}")
    values: dict[str, Any] = {}
    for key, text in sorted(texts.items()):
        if key not in limits:
            raise InvalidError(f"a {what} has no setting {key!r}; it has {', '.join(limits)}")
        default = text.strip().lower() == "default"
        values[key] = getattr(type(old)(), key) if default else _number(key, text, *limits[key])
    return replace(old, **values)


def _number(key: str, text: str, kind: type, least: float, most: float) -> Any:
    try:
        value = kind(text)
    except ValueError:
        value = None
    if value is None or not least <= value <= most:
        number = "a whole number" if kind is int else "a number"
        raise InvalidError(f'{key} is {number} from {least} to {most}, or "default", not {text!r}')
    return value
