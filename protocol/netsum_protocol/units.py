"""Sizes, rates, times, probabilities, names and ranks as people write them.

k, M, G and T are powers of 1000; Ki, Mi, Gi and Ti are powers of 1024. Each parser takes text or a
number, and raises ValueError with the value and an example of what it accepts.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

# A comma is refused: 1,500 is a thousand times larger in some countries than in others.
_QUANTITY = re.compile(r"\+?((?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][-+]?\d{1,2})?)\s*(\D*)")
_PREFIXES = {
    "": 1,
    **{letter: 1000**power for power, letter in enumerate("kmgt", start=1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("kmgt", start=1)},
}
_ANY_CASE = re.IGNORECASE | re.ASCII
_SIZE_UNIT = re.compile(r"(?P<prefix>[kmgt]i?|)(b|bytes?|)", _ANY_CASE)
_THOUSANDS = re.compile(r"\+?\d{1,3}\.000\D*")
_RATE_UNIT = re.compile(
    r"(?P<prefix>[kmgt]i?|)"
    r"((?P<bytes>(?-i:Bps)|((?-i:B)|bytes?)/s(ec)?)|(bits?|(?-i:b))(/s(ec)?)?|(?-i:bps)|)",
    _ANY_CASE,
)
_PROBABILITY_UNIT = re.compile("%?")
_NANOSECONDS = {
    **dict.fromkeys(("ns", "nsec"), 1),
    **dict.fromkeys(("us", "usec", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s"), 10**3),
    **dict.fromkeys(("ms", "msec"), 10**6),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 10**9),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60 * 10**9),
    **dict.fromkeys(("h", "hour", "hours"), 3600 * 10**9),
}
_TIME_UNIT = re.compile("|".join(_NANOSECONDS), _ANY_CASE)


def _split(
    value: str | float, units: re.Pattern[str], expected: str
) -> tuple[Fraction, re.Match[str]]:
    quantity = _QUANTITY.fullmatch(str(value).strip())
    unit = units.fullmatch(quantity[2]) if quantity else None
    if quantity is None or unit is None:
        hint = ". Write a decimal point, and no commas" if re.search(r"\d,\d", str(value)) else ""
        raise ValueError(f"{value!r} is not {expected}{hint}")
    return Fraction(quantity[1]), unit


def parse_size(value: str | float) -> int:
    """Bytes, from 4096, 16MB, 16 MiB or 1G."""
    number, unit = _split(value, _SIZE_UNIT, "a size such as 4096, 16MB or 16 MiB")
    size: Fraction = number * _PREFIXES[unit["prefix"].lower()]
    # 4.000 is four thousand in some countries.
    if not unit["prefix"] and (size.denominator != 1 or _THOUSANDS.fullmatch(str(value).strip())):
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
    return parse_seconds(value)


def parse_seconds(value: str | float) -> float:
    """As parse_time, where a number with no unit is known to be seconds."""
    number, unit = _split(value, _TIME_UNIT, "a number of seconds, or a time such as 500ms")
    return float(number * _NANOSECONDS[unit[0].lower()] / 10**9)


def parse_probability(value: str | float) -> float:
    """A number from 0 to 1, from 0.01 or 1%."""
    number, unit = _split(value, _PROBABILITY_UNIT, "a probability such as 0.01 or 1%")
    probability = number / 100 if unit[0] else number
    if probability > 1:
        raise ValueError(f"{value!r} is not a probability: write 0 to 1, or 0% to 100%")
    return float(probability)


def folded(name: object) -> str:
    """A name's form that ignores letter case, and the difference between - and _."""
    return str(name).strip().lower().replace("-", "_")


def match_name(text: str, names: Iterable[str]) -> str:
    """The one name that the text spells, or else the text, for the caller to refuse."""
    same = {name for name in names if folded(name) == folded(text)}
    return same.pop() if len(same) == 1 else text


def format_size(size: int) -> str:
    """The shortest exact spelling that parse_size reads back."""
    spellings = [
        f"{size // _PREFIXES[prefix.lower()]} {prefix}B"
        for prefix in ("", "k", "Ki", "M", "Mi", "G", "Gi")
        if size % _PREFIXES[prefix.lower()] == 0
    ]
    return min(reversed(spellings), key=len)


def format_settings(values: Mapping[str, object]) -> str:
    """Settings as `netsum job set` takes them."""
    return " ".join(f"{k}={'default' if value is None else value}" for k, value in values.items())


def ranks_of(bitmap: int) -> tuple[int, ...]:
    return tuple(rank for rank in range(bitmap.bit_length()) if bitmap >> rank & 1)


def name_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(map(str, ranks))}"
