"""Sizes, rates, times, probabilities and ranks as people write them.

k, M, G and T are powers of 1000; Ki, Mi, Gi and Ti are powers of 1024. Each parser takes text or a
number, and raises ValueError with the value and an example of what it accepts.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

# A comma is refused: 1,500 is a thousand times larger in some countries than in others.
_QUANTITY = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(\D*)")
_PREFIXES = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kmgt", start=1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("kmgt", start=1)},
}
_SIZE_UNIT = re.compile(r"(?P<prefix>[kmgt]i?|)(b|bytes?|)", re.IGNORECASE)
_RATE_UNIT = re.compile(
    r"(?P<prefix>[kmgt]i?|)((?P<bytes>(?-i:B/s|Bps)|bytes?/s)|bits?(/s)?|(?-i:b/s|bps|b)|)",
    re.IGNORECASE,
)
_PROBABILITY_UNIT = re.compile("%?")
_PER_SECOND = {"": 1, "s": 1, "ms": 10**3, "us": 10**6, "\N{MICRO SIGN}s": 10**6, "ns": 10**9}
_TIME_UNIT = re.compile("|".join(_PER_SECOND), re.IGNORECASE | re.ASCII)


def _split(
    value: str | float, units: re.Pattern[str], expected: str
) -> tuple[Fraction, re.Match[str]]:
    quantity = _QUANTITY.fullmatch(str(value).strip())
    unit = units.fullmatch(quantity[2]) if quantity else None
    if quantity is None or unit is None:
        raise ValueError(f"{value!r} is not {expected}")
    return Fraction(quantity[1]), unit


def parse_size(value: str | float) -> int:
    """Bytes, from 4096, 16MB, 16 MiB or 1G."""
    number, unit = _split(value, _SIZE_UNIT, "a size such as 4096, 16MB or 16 MiB")
    size: Fraction = number * _PREFIXES[unit["prefix"].lower()]
    if size.denominator != 1 and not unit["prefix"]:
        raise ValueError(f"{value!r} is not a whole number of bytes")
    return round(size)


def parse_rate(value: str | float) -> float:
    """Bits a second, from 100mbit, 1G or 10 Gbps. Only B/s and Bps, with a capital, mean bytes."""
    number, unit = _split(value, _RATE_UNIT, "a rate such as 100mbit, 1 Gbit/s or 12.5 MB/s")
    if number == 0:
        raise ValueError(f"{value!r} is not a rate above zero")
    return float(number * _PREFIXES[unit["prefix"].lower()] * (8 if unit["bytes"] else 1))


def parse_time(value: str | float) -> float:
    """Seconds, from 2ms, 500 us or 0.1s. Only zero needs no unit."""
    expected = "a time such as 2ms, 500us or 0.1s"
    number, unit = _split(value, _TIME_UNIT, expected)
    if number and not unit[0]:
        raise ValueError(f"{value!r} is not {expected}")
    return float(number / _PER_SECOND[unit[0].lower()])


def parse_probability(value: str | float) -> float:
    """A number from 0 to 1, from 0.01 or 1%."""
    number, unit = _split(value, _PROBABILITY_UNIT, "a probability such as 0.01 or 1%")
    probability = number / 100 if unit[0] else number
    if probability > 1:
        raise ValueError(f"{value!r} is not a probability: write 0 to 1, or 0% to 100%")
    return float(probability)


def format_size(size: int) -> str:
    """The shortest exact spelling that parse_size reads back."""
    spellings = [
        f"{size // _PREFIXES[prefix.lower()]} {prefix}B"
        for prefix in ("", "k", "Ki", "M", "Mi", "G", "Gi")
        if size % _PREFIXES[prefix.lower()] == 0
    ]
    return min(reversed(spellings), key=len)


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"
