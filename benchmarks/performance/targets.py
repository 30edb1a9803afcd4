"""The targets, and how the saved results stand against each."""

import operator
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.performance.cases import NAMES, Case, cases, largest, scaling
from benchmarks.performance.results import Result, Results
from netsum_protocol.units import format_size

_BOUNDS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Line:
    work: str
    words: int | None
    target: str
    measured: str
    verdict: str
    """met, missed, why there is no figure, or nothing where there is no target."""
    medians: str = ""


@dataclass(frozen=True)
class Target:
    what: str
    """With {} where the figure goes."""
    bound: str = ""
    limit: float = 0.0

    def show(self, value: float, digits: int) -> str:
        if "{}%" in self.what:
            return self.what.format(f"{value * 100:,.{digits}f}")
        return self.what.format(f"{value:,.{digits}f}")

    def line(
        self, work: str, words: int | None, value: Callable[[], float], result: Result, medians: str
    ) -> Line:
        limit = self.limit * (100 if "{}%" in self.what else 1)
        target = f"{self.bound} {self.what.format(f'{limit:.3g}')}" if self.bound else "none"
        try:
            figure = value()
        except LookupError:  # a peer, or another measurement that this one is compared with
            return Line(work, words, target, "", _why(result), medians)
        verdict = ""
        if self.bound:
            verdict = "met" if _BOUNDS[self.bound](figure, self.limit) else "missed"
        digits = 1 if "{}%" in self.what and abs(figure) >= 0.02 else 2
        return Line(work, words, target, self.show(figure, digits), verdict, medians)


def _why(result: Result | None) -> str:
    return "; ".join(result.gaps if result else []) or "not measured"


def duration(seconds: float) -> str:
    return (
        f"{seconds * 1e6:.0f} µs"
        if seconds < 1e-3
        else f"{seconds * 1e3:,.{int(seconds < 0.1)}f} ms"
    )


def medians(case: Case) -> str:
    peers = [peer for peer in ("gloo", "mpi") if (peer, "float32") in case.peers]
    return ", ".join(f"{NAMES[name]} {duration(case.seconds(name))}" for name in ["netsum", *peers])


def _on(results: Results, case: Case, *pairs: tuple[Target, Callable[[], float]]) -> Iterator[Line]:
    """The work and the medians stand on the first line only."""
    result = results[case.measurement]
    for index, (target, value) in enumerate(pairs):
        work, words, shown = ("", None, "") if index else (str(case), case.words, medians(case))
        yield target.line(work, words, value, result, shown)


def _beside_gloo(results: Results, case: Case, least: float = 0.0) -> Iterator[Line]:
    target = Target("{} x Gloo's speed", "≥" if least else "", least)
    return _on(results, case, (target, lambda: case.speed("gloo")))


def _dense(results: Results) -> Case:
    """Raises IndexError if it was not measured."""
    return [case for case in cases(results, "links") if case.plain][-1]


def _link_case(results: Results, case: Case) -> Iterator[Line]:
    row = case.ours
    if case.plain:
        goodput = row.bytes * 8 / row.seconds / (row.link or 1)
        yield from _on(
            results,
            case,
            (Target("{} x Gloo's speed", "≥", 1.65), lambda: case.speed("gloo")),
            (Target("{}% of the link as goodput", "≥", 0.9), lambda: goodput),
        )
    elif not row.zeros:
        yield from _on(
            results,
            case,
            (Target("{} x Gloo's float32", "≥", 3), lambda: case.speed("gloo")),
            (Target("{} x Gloo's float16"), lambda: case.speed("gloo", "float16")),
        )
    elif row.precision == "single":
        target = Target("{} x our dense speed", "≥", 5)
        yield from _on(results, case, (target, lambda: _dense(results).ours.seconds / row.seconds))


def _links(results: Results) -> Iterator[Line]:
    for case in largest(cases(results, "links")):
        yield from _link_case(results, case)


def _loss(results: Results) -> Iterator[Line]:
    case, target = cases(results, "loss")[-1], Target("{}% of our lossless speed", "≥", 0.85)
    return _on(results, case, (target, lambda: _dense(results).ours.seconds / case.ours.seconds))


def _workers(results: Results) -> Iterator[Line]:
    found = scaling(results)
    first, last = found[0], found[-1]
    growth = max(case.ours.seconds for case in found) / first.ours.seconds - 1
    work = f"{first.ours.workers} to {last}"
    shown = f"at {first.ours.workers}: {medians(first)}; at {last.ours.workers}: {medians(last)}"
    target = Target("{}% more time", "<", 0.1)
    yield target.line(work, first.words, lambda: growth, results["workers"], shown)


def _loopback(results: Results) -> Iterator[Line]:
    for case in largest(cases(results, "loopback")):
        yield from _beside_gloo(results, case, 1.25)


def _worst_latency(results: Results, found: list[Case], peer: str, target: Target) -> Line:
    """The size at which netsum does worst stands for all."""
    ran = [case for case in found if (peer, "float32") in case.peers]
    worst = min(ran, key=lambda case: case.speed(peer), default=found[0])
    least, most = (format_size(found[index].ours.bytes) for index in (0, -1))
    work = f"{worst.ours.workers} workers, {least} to {most}, loopback"
    shown = f"at {format_size(worst.ours.bytes)}: {medians(worst)}"
    return target.line(work, worst.words, lambda: 1 / worst.speed(peer), results["latency"], shown)


def _latency(results: Results) -> Iterator[Line]:
    every = cases(results, "latency")
    for workers in sorted({case.ours.workers for case in every}):
        found = [case for case in every if case.ours.workers == workers]
        yield _worst_latency(results, found, "gloo", Target("{} x Gloo's time", "≤", 1 / 3))
        target = Target("{} x Open MPI's time", "≤" if workers > 2 else "", 1)
        yield _worst_latency(results, found, "mpi", target)


def _sampled(result: Result, work: str, target: Target, value: float, shown: str = "") -> Line:
    return target.line(work, result.words, lambda: value, result, shown)


def _packets(results: Results) -> Iterator[Line]:
    result = results["packets"]
    for name, work in (
        ("embedded", "The embedded switch beside BMv2"),
        ("unbatched", "The same, with hosts that send frame by frame"),
    ):
        ours, theirs = result.median(name), result.median("bmv2")
        shown = f"embedded {ours:,.0f}, BMv2 {theirs:,.0f}"
        target = Target("{} x the packets a second", "≥", 20)
        yield _sampled(result, work, target, ours / theirs, shown)


def _codec(results: Results) -> Iterator[Line]:
    result, target = results["codec"], Target("{} x memcpy's time", "≤", 2)
    for precision in dict.fromkeys(key.split()[0] for key in result.samples):
        for work, total, parts in (
            ("Encoding", "encode", ("scan", "convert", "memcpy")),
            ("Decoding", "decode", ("decode", "memcpy")),
        ):
            seconds = {step: result.median(f"{precision} {step}") for step in (total, *parts)}
            shown = ", ".join(f"{part} {duration(seconds[part])}" for part in parts)
            ratio = seconds[total] / seconds["memcpy"]
            yield _sampled(result, f"{work}, {precision} precision", target, ratio, shown)


def _idle(results: Results) -> Iterator[Line]:
    result = results["idle"]
    for name, work, bound in (
        ("worker", "An idle worker", "<"),
        ("switch", "An idle switch", "<"),
        ("thread", "The switch's packet thread alone", ""),
        ("controller", "An idle controller, with eight workers", ""),
    ):
        yield _sampled(result, work, Target("{}% of a core", bound, 0.01), result.median(name))


def _sharing(results: Results) -> Iterator[Line]:
    result = results["sharing"]
    for name in dict.fromkeys(key.split()[0] for key in result.samples):
        ours, rival = result.median(f"{name} ours"), result.median(f"{name} rival")
        shown = f"job {ours:.0f} Mbit/s, rival {rival:.0f} Mbit/s"
        if name == "job":
            pairs = zip(result.samples["job ours"], result.samples["job rival"], strict=True)
            gap = statistics.median(1 - min(pair) / max(pair) for pair in pairs)
            yield _sampled(
                result, "Two jobs on one link", Target("{}% apart", "≤", 0.2), gap, shown
            )
        else:
            work = "A TCP flow ({}) on a job's {}".format(*name.split("-", 1))
            target = Target("{}% of the goodput for TCP", "≥", 0.2)
            yield _sampled(result, work, target, rival / (ours + rival), shown)


_JUDGES: dict[str, Callable[[Results], Iterator[Line]]] = {
    "links": _links,
    "loss": _loss,
    "workers": _workers,
    "host": lambda results: _beside_gloo(results, cases(results, "host")[-1]),
    "bmv2": lambda results: _beside_gloo(results, cases(results, "bmv2")[-1]),
    "loopback": _loopback,
    "latency": _latency,
    "packets": _packets,
    "codec": _codec,
    "idle": _idle,
    "sharing": _sharing,
}


def judge(results: Results) -> list[Line]:
    lines: list[Line] = []
    for name, lines_of in _JUDGES.items():
        result = results.get(name)
        if result and (result.rows or result.samples):
            lines += lines_of(results)
        else:
            lines.append(Line(f"`{name}`", None, "", "", _why(result)))
    return lines
