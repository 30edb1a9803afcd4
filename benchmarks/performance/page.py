"""Tables of the results. A page gets each of its own between <!-- NAME --> and <!-- /NAME -->."""

import importlib.util
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchmarks.performance.cases import NAMES, Case, cases, largest
from benchmarks.performance.results import Results
from benchmarks.performance.targets import Line, duration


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


def _peer_cell(case: Case, peer: str) -> str:
    if (peer, "float32") not in case.peers:
        return "not run"
    cell = duration(case.seconds(peer))
    if case.ours.precision == "half" and (peer, "float16") in case.peers:
        cell += f" (float16: {duration(case.seconds(peer, 'float16'))})"
    return cell


def peers_table(results: Results) -> str:
    """The page's cases, each with the median of every backend. The plots have the other sizes."""
    on_links = [
        *(c for c in cases(results, "links") if c.ours.precision == "single" or not c.ours.zeros),
        *cases(results, "loss"),
        *cases(results, "sizes")[:1],
        *(case for case in cases(results, "workers") if case.ours.workers != 4),
        *cases(results, "host"),
        *cases(results, "bmv2"),
    ]
    on_loopback = [*largest(cases(results, "loopback"))[:1], *cases(results, "latency")[:1]]
    lines = [
        (
            case.describe(rate=False),
            duration(case.ours.seconds),
            _peer_cell(case, "gloo"),
            _peer_cell(case, "mpi"),
        )
        for case in [*on_links, *on_loopback]
    ]
    return markdown_table(("All-reduce", *NAMES.values()), lines)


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
    fill(page, {"peers": peers_table(results), "machine": _machines(results)})
    if importlib.util.find_spec("matplotlib") is None:
        print("bench: the plots need matplotlib: pip install matplotlib", file=sys.stderr)
        return
    from benchmarks.performance import plots

    plots.draw(results, page.parent / "images")
