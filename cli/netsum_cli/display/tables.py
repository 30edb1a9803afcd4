"""Plain-text output: the same in a terminal, a pipe and a log."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """The text with its control characters escaped.

    Other users name jobs, so control characters are shown instead of sent to the terminal.
    """
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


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
