"""Reads and checks what an operator says of a job."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from netsum_controller.errors import FullError, InvalidError
from netsum_controller.policies import Settings
from netsum_controller.policies.base import MAX_PRIORITY, MIN_PRIORITY
from netsum_protocol.units import format_settings

MIN_WEIGHT, MAX_WEIGHT = 0.001, 1000


def changed(settings: Settings, texts: Mapping[str, str], slots: int) -> Settings:
    limits: dict[str, tuple[type, float, float]] = {
        "weight": (float, MIN_WEIGHT, MAX_WEIGHT),
        "priority": (int, MIN_PRIORITY, MAX_PRIORITY),
        "min_slots": (int, 0, slots),
        "max_slots": (int, 0, (1 << 32) - 1),
    }
    if not texts:
        raise InvalidError(f"give at least one of {', '.join(limits)}")
    values: dict[str, Any] = {}
    for key, text in sorted(texts.items()):
        if key not in limits:
            raise InvalidError(f"a job has no setting {key!r}; it has {', '.join(limits)}")
        default = text.strip().lower() == "default"
        values[key] = getattr(Settings(), key) if default else _number(key, text, *limits[key])
    result = replace(settings, **values)
    if result.max_slots is not None and result.min_slots > result.max_slots:
        raise InvalidError(f"min_slots={result.min_slots} is above max_slots={result.max_slots}")
    return result


def check_room(settings: Settings, others: Iterable[Settings], slots: int) -> None:
    promised = sum(other.min_slots for other in others)
    if settings.min_slots and promised + settings.min_slots > slots:
        raise FullError(
            f"no room for min_slots={settings.min_slots}: other jobs are promised "
            f"{promised} of the {slots} slots"
        )


def spell(settings: Settings, keys: Iterable[str]) -> str:
    return format_settings({key: getattr(settings, key) for key in sorted(keys)})


def _number(key: str, text: str, kind: type, least: float, most: float) -> Any:
    try:
        value = kind(text)
    except ValueError:
        value = None
    if value is None or not least <= value <= most:
        number = "a whole number" if kind is int else "a number"
        raise InvalidError(f'{key} is {number} from {least} to {most}, or "default", not {text!r}')
    return value
