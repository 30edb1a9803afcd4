"""How each figure follows from the saved results."""

from collections.abc import Callable

from benchmarks.performance import steps
from benchmarks.performance.cases import PLAIN, Case, cases, duration
from benchmarks.performance.results import Results
from benchmarks.performance.verdicts import Figure
from netsum_cli.bench.plan import STARTUP
from netsum_protocol.units import format_size

Pick = Callable[[Results], Case]


def pick(part: str, collective: str = "all_reduce", calls: int = 1, **wanted: object) -> Pick:
    wanted = {**PLAIN, **wanted}
    return lambda results: cases(results, part, collective=collective, calls=calls, **wanted)[0]


def of_case(case: Pick, value: Callable[[Case], float]) -> Figure:
    return lambda results: (value(case(results)), case(results).medians())


def speed(case: Pick, peer: str, dtype: str = "float32") -> Figure:
    return of_case(case, lambda found: found.speed(peer, dtype))


def goodput(case: Pick) -> Figure:
    """The tensor's bits over the call's time, as a share of the link's rate."""

    def figure(results: Results) -> tuple[float, str]:
        row = case(results).ours
        rate = 8 * row.bytes / row.seconds
        return rate / _counted(row.link), f"{rate / 1e6:,.0f} Mbit/s"

    return figure


def worst_speed(part: str, peer: str, workers: int, least_bytes: int = 0) -> Figure:
    """The size at which netsum does worst stands for all."""

    def figure(results: Results) -> tuple[float, str]:
        found = [c for c in cases(results, part, workers=workers) if c.ours.bytes >= least_bytes]
        worst = sorted(found, key=lambda case: case.speed(peer))[0]
        return worst.speed(peer), f"at {format_size(worst.ours.bytes)}: {worst.medians()}"

    return figure


def _of_pair(case: Pick, base: Pick, value: Callable[[float, float], float]) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        one, other = case(results).ours.seconds, base(results).ours.seconds
        return value(one, other), f"{duration(one)} against {duration(other)}"

    return figure


def extra_time(case: Pick, base: Pick) -> Figure:
    return _of_pair(case, base, lambda one, other: one / other - 1)


def own_speed(case: Pick, base: Pick) -> Figure:
    return _of_pair(case, base, lambda one, other: other / one)


def _counted(count: float | None) -> float:
    if count is None:
        raise LookupError
    return count


def bytes_back(results: Results) -> tuple[float, str]:
    """What a rank receives in a reduce-scatter, as a share of what it does in an all-reduce."""
    part, whole = (
        _counted(pick("collectives", name)(results).ours.received)
        for name in ("reduce_scatter", "all_reduce")
    )
    return part / whole, f"{part / 1e3:,.0f} kB against {whole / 1e3:,.0f} kB"


def sent_again(case: Pick) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        row = case(results).ours
        again, reduced, chunks = map(_counted, (row.retransmits, row.reducer_chunks, row.chunks))
        return again / chunks, f"{duration(row.seconds)}, {reduced / chunks:.0%} by reducers"

    return figure


def bandwidth_share(case: Pick) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        found = case(results)
        moved = 2 * found.ours.workers * found.ours.bytes / 1e9
        ours, most = (moved / found.row(name).seconds for name in ("netsum", "memory"))
        return ours / most, f"{ours:,.1f} of {most:,.1f} GB/s"

    return figure


def extra_startup(part: str) -> Figure:
    return of_case(pick(part, STARTUP), lambda case: case.ours.seconds - case.row("gloo").seconds)


def step_gain(kind: str) -> Figure:
    """The time that a step saves on Gloo's, over the link time of the bytes that it is spared."""

    def figure(results: Results) -> tuple[float, str]:
        median, names = results["steps"].median, (f"{kind} netsum", f"{kind} gloo")
        ours, theirs = map(median, names)
        our_link, their_link = (steps.link_seconds(median(f"{name} bytes")) for name in names)
        readings = (
            f"netsum {duration(ours)} with {duration(our_link)} of bytes, "
            f"Gloo {duration(theirs)} with {duration(their_link)}"
        )
        return (theirs - ours) / (their_link - our_link), readings

    return figure


def idle_share(process: str) -> Figure:
    return lambda results: (results["idle"].median(process), "")


def codec_time(step: str) -> Figure:
    """Over memcpy's, in the slower precision."""

    def figure(results: Results) -> tuple[float, str]:
        median = results["codec"].median
        times = {
            name: (median(f"{name} {step}"), median(f"{name} memcpy"))
            for name in ("single", "half")
        }
        readings = (f"{name} {duration(a)} against {duration(b)}" for name, (a, b) in times.items())
        return max(ours / copy for ours, copy in times.values()), ", ".join(readings)

    return figure


def packet_rate(name: str) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        ours, theirs = map(results["packets"].median, (name, "bmv2"))
        return ours / theirs, f"{ours:,.0f} against {theirs:,.0f} a second"

    return figure


def jobs_apart(results: Results) -> tuple[float, str]:
    """Each run is judged alone, since a different job may win in each."""
    samples = results["sharing"].samples
    runs = [sorted(pair) for pair in zip(samples["job ours"], samples["job rival"], strict=True)]
    slower, faster = sorted(runs, key=lambda pair: pair[0] / pair[1])[(len(runs) - 1) // 2]
    return 1 - slower / faster, f"{slower:.0f} and {faster:.0f} Mbit/s"


def least_tcp_share(part: str, link_mbit: float = 0) -> Figure:
    """Of that link, or else of what the job and the flow get together."""

    def figure(results: Results) -> tuple[float, str]:
        median = results[part].median
        shares = sorted(
            (rival / (link_mbit or median(f"{name} ours") + rival), name)
            for name in {key.split()[0] for key in results[part].samples} - {"job"}
            for rival in [median(f"{name} rival")]
        )
        return shares[0][0], ", ".join(f"{name} {share:.0%}" for share, name in shares)

    return figure
