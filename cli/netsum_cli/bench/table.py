"""The table that `netsum bench` prints."""

from collections.abc import Callable, Sequence

from netsum_cli.bench.plan import Row
from netsum_cli.display.tables import format_table
from netsum_protocol.units import format_size


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{3 if seconds >= 1e-4 else 4}f}"


def _ratio(part: float | None, whole: float | None, form: str) -> str:
    return "-" if part is None or not whole else format(part / whole, form)


def rows_table(rows: Sequence[Row]) -> str:
    """A column that no row has a figure for is left out."""
    # The last row of each workload is a peer's, if there is one.
    baseline = {row.work: row.seconds for row in rows}
    columns: dict[str, Callable[[Row], object]] = {
        "<backend": lambda row: row.backend,
        "<setting": lambda row: row.setting,
        ">workers": lambda row: row.workers,
        ">size": lambda row: format_size(row.bytes),
        ">zeros": lambda row: f"{row.zeros * 100:g}%",
        "<precision": lambda row: row.precision,
        "<path": lambda row: "gloo" if row.gloo_calls else row.path,
        ">median ms": lambda row: _ms(row.seconds),
        ">range ms": lambda row: f"{_ms(min(row.runs))} to {_ms(max(row.runs))}",
        ">MB/s": lambda row: f"{row.bytes / row.seconds / 1e6:,.2f}",
        ">speed": lambda row: f"{baseline[row.work] / row.seconds:,.2f}x",
        "<collective": lambda row: row.collective + (f":{row.calls}" if row.calls > 1 else ""),
        ">sent/size": lambda row: _ratio(row.sent, row.bytes, ",.2f"),
        ">received/size": lambda row: _ratio(row.received, row.bytes, ",.2f"),
        ">CPU s/GB": lambda row: _ratio(row.cpu_seconds, row.bytes / 1e9, ",.2f"),
        ">switch s/GB": lambda row: _ratio(row.switch_cpu_seconds, row.bytes / 1e9, ",.2f"),
        ">by reducers": lambda row: _ratio(row.reducer_chunks, row.chunks, ".1%"),
        ">resent": lambda row: _ratio(row.retransmits, row.chunks, ".1%"),
    }
    cells = {name: [cell(row) for row in rows] for name, cell in columns.items()}
    cells = {name: column for name, column in cells.items() if set(column) != {"-"}}
    header, align = [name[1:] for name in cells], "".join(name[0] for name in cells)
    return format_table(header, list(zip(*cells.values(), strict=True)), align)
