"""Rewrites the parts of a page that stand between <!-- NAME --> and <!-- /NAME -->."""

import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.performance.cases import NAMES, cases
from benchmarks.performance.results import Results
from benchmarks.performance.targets import Line, duration, judge


def markdown_table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return " ".join(str(value or "").split()).replace("|", "\\|").replace("<", "&lt;")

    text = [f"| {' | '.join(map(cell, line))} |" for line in (header, *lines)]
    return "\n".join([text[0], "|---" * len(header) + "|", *text[1:]])


def targets_table(lines: Sequence[Line]) -> str:
    return markdown_table(
        ("Work", "Words", "Target", "Measured", "Result", "Medians"),
        (
            (each.work, each.words, each.target, each.measured, verdict, each.medians)
            for each in lines
            for verdict in ["**missed**" if each.verdict == "missed" else each.verdict]
        ),
    )


def losses_table(results: Results) -> str:
    """Every case in which a peer is faster. float16 only counts against half precision."""
    lines = []
    for case in (case for name in sorted(results) for case in cases(results, name)):
        rivals = [
            peer
            for (_, dtype), peer in case.peers.items()
            if dtype == "float32" or case.ours.precision == "half"
        ]
        if faster := [
            f"{NAMES[peer.backend]} {duration(peer.seconds)} ({peer.setting})"
            for peer in sorted(rivals, key=lambda peer: peer.seconds)
            if peer.seconds < case.ours.seconds
        ]:
            lines.append((case, case.words, duration(case.ours.seconds), ", ".join(faster)))
    if not lines:
        return "No peer was faster in any case that was measured."
    return markdown_table(("Work", "Words", "netsum", "Faster"), lines)


def _machines(results: Results) -> str:
    names: dict[str, list[str]] = {}
    for name, result in results.items():
        names.setdefault(result.machine, []).append(f"`{name}`")
    if len(names) == 1:
        return f"Measured on {next(iter(names))}."
    return "\n".join(f"- {', '.join(made)}: {machine}." for machine, made in names.items())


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
    parts = {
        "targets": targets_table(judge(results)),
        "losses": losses_table(results),
        "machine": _machines(results),
    }
    fill(page, parts)
    if importlib.util.find_spec("matplotlib") is None:
        print("bench: the plots need matplotlib: pip install matplotlib", file=sys.stderr)
        return
    from benchmarks.performance import plots

    plots.draw(results, page.parent / "images")
