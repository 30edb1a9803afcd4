import re

import pytest

from netsum_protocol.units import format_size, parse_probability, parse_rate, parse_size


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_size, "4096", 4096),
        (parse_size, 4096, 4096),
        (parse_size, "256 bytes", 256),
        (parse_size, "16MB", 16_000_000),
        (parse_size, " 16 mb ", 16_000_000),
        (parse_size, "16\N{NO-BREAK SPACE}MiB", 16 << 20),
        (parse_size, "1G", 10**9),
        (parse_size, "1.1k", 1100),
        (parse_size, "1e6", 10**6),
        (parse_rate, "100mbit", 1e8),
        (parse_rate, "100 Mbit/s", 1e8),
        (parse_rate, "100MBIT", 1e8),
        (parse_rate, "100 Mb/s", 1e8),
        (parse_rate, "10Gbps", 1e10),
        (parse_rate, "1G", 1e9),
        (parse_rate, "12.5 MB/s", 1e8),
        (parse_probability, "1%", 0.01),
        (parse_probability, "0.5 %", 0.005),
        (parse_probability, ".25", 0.25),
        (parse_probability, 1e-05, 1e-05),
        (parse_probability, "100%", 1.0),
        (parse_probability, 0, 0.0),
    ],
)
def test_reads_what_people_write(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_size, text) for text in ("", "-1", "1.5", "1,500", "16 Mbit", "1e999999", True)),
        *((parse_rate, text) for text in ("0", "100MB", "100 MBPS", "fast", "inf")),
        *((parse_probability, text) for text in ("5", "101%", "-1%", "nan", "0,1", None)),
    ],
)
def test_refuses_the_wrong_and_the_ambiguous_by_value(parse, text):
    with pytest.raises(ValueError, match=re.escape(repr(text))):
        parse(text)


@pytest.mark.parametrize(
    ("size", "text"), [(4, "4 B"), (4096, "4 KiB"), (16_000_000, "16 MB"), (16 << 20, "16 MiB")]
)
def test_formats_sizes_exactly(size, text):
    assert format_size(size) == text
    assert parse_size(text) == size
