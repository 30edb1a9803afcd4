"""Tables of the results. A page gets each of its own between <!-- NAME --> and <!-- /NAME -->."""

import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.performance.cases import Case, cases, duration, timed
from benchmarks.performance.results import Results
from benchmarks.performance.targets import TARGETS
from benchmarks.performance.verdicts import Target
from netsum_protocol.units import format_size


def markdown_table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return " ".join(str(value or "").split()).replace("|", "\\|").replace("<", "&lt;")

    text = [f"| {' | '.join(map(cell, line))} |" for line in (header, *lines)]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]])


def targets_table(targets: Sequence[Target], results: Results) -> str:
    return markdown_table(
        ("Work", "Target", "Measured", "Result", "Medians", "Part"),
        (
            line._replace(verdict=line.verdict.replace("missed", "**missed**"))
            for line in (target.judge(results) for target in targets)
        ),
    )


def losses_table(results: Results) -> str:
    """Every case in which a peer is faster, with the peer's setting."""
    lines = [
        (case, duration(case.ours.seconds), f"{timed(peer)} ({peer.setting})")
        for name in results
        for case in cases(results, name)
        for peer in case.rivals
        if peer.seconds < case.ours.seconds
    ]
    if not lines:
        return "No peer was faster in any case that was measured."
    return markdown_table(("Work", "netsum", "Faster"), lines)


def sizes_table(results: Results, part: str) -> str:
    """Medians by size, with a column for each world size."""
    found = cases(results, part)
    if not found:
        return "This has not been measured."
    counts = sorted({case.ours.workers for case in found})
    cells = {(case.ours.bytes, case.ours.workers): case.medians() for case in found}
    return markdown_table(
        ("Size", *(f"{count} ranks" for count in counts)),
        (
            (format_size(size), *(cells.get((size, count)) for count in counts))
            for size in sorted({size for size, _ in cells})
        ),
    )


def _cpu_line(case: Case, who: str, seconds: float, link_share: float) -> tuple[object, ...]:
    """link_share is what a link carries each way, in tensors."""
    cost = seconds / case.ours.bytes * 1e9
    rate = "" if case.ours.link else f"{8 * link_share / cost:,.1f} Gbit/s"
    return case, who, f"{cost:,.2f}", rate


def cpu_table(results: Results) -> str:
    """A slow link leaves a process waiting, which costs it time too, so those rows have no rate."""
    lines = []
    parts = "loopback", "jumbo", "collectives"
    for case in cases(results, *parts, collective="all_reduce", calls=1):
        ranks, gloo = case.ours.workers, case.peers.get(("gloo", "float32"))
        lines += [
            _cpu_line(case, who, seconds, link_share)
            for who, seconds, link_share in (
                ("A netsum rank", case.ours.cpu_seconds, 1),
                (f"The switch, for all {ranks} ports", case.ours.switch_cpu_seconds, 1),
                ("A Gloo rank", gloo and gloo.cpu_seconds, 2 * (ranks - 1) / ranks),
            )
            if seconds
        ]
    if not lines:
        return "This has not been measured."
    return markdown_table(("Work", "Process", "CPU s/GB", "Link rate that fills a core"), lines)


def _machines(results: Results) -> str:
    names: dict[str, list[str]] = {}
    for name, result in results.items():
        if result.measured:
            names.setdefault(result.machine, []).append(f"`{name}`")
    if not names:
        return "Nothing has been measured."
    if len(names) == 1:
        return f"Measured on {next(iter(names))}."
    return "\n".join(f"- {', '.join(made)}: {machine}." for machine, made in names.items())


def tables(results: Results) -> dict[str, str]:
    """By the name of their markers."""
    return {name: targets_table(targets, results) for name, targets in TARGETS.items()} | {
        "shared sizes": sizes_table(results, "shared"),
        "deepspeed sizes": sizes_table(results, "deepspeed"),
        "cpu": cpu_table(results),
        "machine": _machines(results),
    }


def fill(page: Path, parts: Mapping[str, str]) -> None:
    """Raises ValueError if a marker is missing."""
    text = page.read_text(encoding="utf-8")
    for name, part in parts.items():
        before, opening, rest = text.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition(f"<!-- /{name} -->")
        if not closing:
            raise ValueError(f"{page} lacks <!-- {name} --> or <!-- /{name} -->")
        text = f"{before}{opening}\n\n{part}\n\n{closing}{after}"
    page.write_text(text, encoding="utf-8")


def rewrite(page: Path, results: Results) -> None:
    """The plots go in images/ beside the page. Raises ValueError if a marker is missing."""
    fill(page, tables(results))
    if importlib.util.find_spec("matplotlib") is None:
        print("bench: the plots need matplotlib: pip install matplotlib", file=sys.stderr)
        return
    from benchmarks.performance import plots

    plots.draw(results, page.parent / "images")
