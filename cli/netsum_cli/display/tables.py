"""Plain-text output: the same in a terminal, a pipe and a log."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile


def printable(text: str) -> str:
    """The text with its control characters escaped.

    Other users name jobs, so control characters are shown instead of sent to the terminal.
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(name: str, width: int) -> str:
    """Printable, and cut in the middle, as launches of one script and hosts differ at the end."""
    name, half = printable(name), width // 2 - 1
    return name if len(name) <= width else f"{name[:half]}..{name[-half:]}"


def short_names(names: Iterable[str], width: int) -> dict[str, str]:
    """Each name shortened, but never to the same text as another."""
    short = {name: shortened(name, width) for name in names}
    for text in _repeated(short.values()):
        alike = [name for name in short if short[name] == text]
        same = takewhile(lambda letters: len(set(letters)) == 1, zip(*alike, strict=False))
        start = max(0, len(list(same)) - width // 4)
        short |= {name: f"..{printable(name[start : start + width - 4])}.." for name in alike}
    repeated = _repeated(short.values())
    return {name: printable(name) if text in repeated else text for name, text in short.items()}


def _repeated(texts: Iterable[str]) -> set[str]:
    return {text for text, count in Counter(texts).items() if count > 1}


def byte_rate(rate: float) -> str:
    from rich.filesize import decimal

    return f"{decimal(round(rate)).replace('bytes', 'B').replace('byte', 'B')}/s"


def switch_share(switch_chunks: int, reducer_chunks: int) -> str:
    chunks = switch_chunks + reducer_chunks
    return f"{switch_chunks / chunks if chunks else 0:.1%}"


def format_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str | int]],
    align: str,
    optional: Collection[str] = (),
) -> str:
    """Rows as aligned text. align has a < or a > for each column.

    An optional column is left out if it has nothing but dashes.
    """
    from rich.cells import cell_len

    shown = [
        column
        for column, title in enumerate(header)
        if title not in optional or any(row[column] != "-" for row in rows)
    ]
    align = "".join(align[column] for column in shown)
    cells = ([row[column] for column in shown] for row in (header, *rows))
    lines = [[printable(c) if isinstance(c, str) else f"{c:,}" for c in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            # A wide character takes two of the terminal's cells, and an accent none.
            f"{cell:{side}{width + len(cell) - cell_len(cell)}}"
            for cell, side, width in zip(line, align, widths, strict=True)
        ).rstrip()
        for line in lines
    )
