"""Plain-text output: the same in a terminal, a pipe and a log."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with its control characters escaped.

    Other users name jobs, so control characters are shown instead of sent to the terminal.
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shortened(name: str, width: int) -> str:
    """Printable, and cut in the middle, as launches of one script and hosts differ at the end."""
    name, half = printable(name), width // 2 - 1
    return name if len(name) <= width else f"{name[:half]}..{name[-half:]}"


def byte_rate(rate: float) -> str:
    from rich.filesize import decimal

    return f"{decimal(round(rate)).replace('bytes', 'B').replace('byte', 'B')}/s"


def switch_share(switch_chunks: int, reducer_chunks: int) -> str:
    chunks = switch_chunks + reducer_chunks
    return f"{switch_chunks / chunks if chunks else 0:.1%}"


def format_table(header: Sequence[str], rows: Sequence[Sequence[str | int]], align: str) -> str:
    """Rows as aligned text. align has a < or a > for each column."""
    from rich.cells import cell_len

    lines = [
        [printable(cell) if isinstance(cell, str) else f"{cell:,}" for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            # A wide character takes two of the terminal's cells, and an accent none.
            f"{cell:{side}{width + len(cell) - cell_len(cell)}}"
            for cell, side, width in zip(line, align, widths, strict=True)
        ).rstrip()
        for line in lines
    )
