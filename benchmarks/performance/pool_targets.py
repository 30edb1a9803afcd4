"""The targets on ordinary hosts, and how their figures follow from the saved results."""

from benchmarks.performance import figures, pauses, sharing
from benchmarks.performance.cases import duration
from benchmarks.performance.figures import pick
from benchmarks.performance.results import Results
from benchmarks.performance.verdicts import Figure, Target
from netsum_cli.bench.plan import COLLECTIVES, STARTUP, TORCH_COLLECTIVES
from netsum_protocol.units import parse_size

SLOW_RATE = 50e6
SMALL_SIZES = ("16 B", "4 kB", "64 kB", "1 MB")
ON_HOSTS = {
    "hosts": COLLECTIVES[:3],
    "hosts-shards": COLLECTIVES[3:],
    "hosts-gloo": TORCH_COLLECTIVES,
}
"""Every collective, in parts that each take under a minute."""
_GLOO, _PAR = "{} x Gloo", 0.97


def _beside_the_limit(spares: int) -> Figure:
    """The limit is BytePS's, for no more spares than workers."""

    def figure(results: Results) -> tuple[float, str]:
        case = pick("pool", spares=spares)(results)
        n = case.ours.workers
        limit = (n * n + spares * n - 2 * spares) / (n * n)
        return case.speed("gloo"), f"{case.medians()}; the formula gives {limit:.2f} x a ring"

    return figure


def _off_fair(case: str) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        median = results["pool-jobs"].median
        one, other, fair = (median(f"{case} {who}") for who in ("ours", "rival", "fair"))
        worst = max(abs(rate / fair - 1) for rate in (one, other))
        return worst, f"{one:.0f} and {other:.0f} Mbit/s, where {fair:.0f} is fair"

    return figure


def _pause(fate: str) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        longest, usual = map(results["pauses"].median, (fate, f"{fate} usual"))
        return longest - usual, f"a call of {duration(longest)} among calls of {duration(usual)}"

    return figure


def _step_speed(part: str) -> Figure:
    def figure(results: Results) -> tuple[float, str]:
        ours, theirs = map(results[part].median, ("ddp netsum", "ddp gloo"))
        return theirs / ours, f"netsum {duration(ours)}, Gloo {duration(theirs)}"

    return figure


def _beside_gloo(part: str, work: str, least: float, name: str, **wanted: object) -> Target:
    figure = figures.speed(pick(part, name, 1, **wanted), "gloo")
    return Target(part, work, figure, _GLOO, "≥" if least else "", least)


def with_spares() -> list[Target]:
    slow, without = (pick("slow-spare", slow_spare=rate) for rate in (SLOW_RATE, None))
    return [
        *(
            Target("pool", work, _beside_the_limit(spares), _GLOO, "≥", least)
            for work, spares, least in (
                ("8 workers, 16 MB, no spare", 0, _PAR),
                ("With 4 spares", 4, 1.3),
                ("With 8 spares", 8, 1.65),
            )
        ),
        Target(
            "slow-spare",
            "A fifth spare on a link a quarter as fast, after 10 calls",
            figures.own_speed(slow, without),
            "{} x the speed without it",
            "≥",
            1,
        ),
        Target("pool-steps", "A whole DDP step, 8 spares", _step_speed("pool-steps"), _GLOO),
    ]


def with_nothing_set() -> list[Target]:
    startup = figures.extra_startup("hosts-small")
    return [
        *(
            _beside_gloo(part, f"4 hosts, 16 MB: `{name}`", _PAR, name)
            for part, names in ON_HOSTS.items()
            for name in names
        ),
        *(
            _beside_gloo(
                "hosts-small",
                f"4 hosts, {size}: `all_reduce`",
                0,
                "all_reduce",
                bytes=parse_size(size),
            )
            for size in SMALL_SIZES
        ),
        Target("hosts-small", f"4 hosts: `{STARTUP}`", startup, "{} s over Gloo"),
        *(
            _beside_gloo("two-hosts", f"2 hosts of 4 ranks, 16 MB: `{name}`", least, name)
            for name, least in {"all_reduce": 1.5, **dict.fromkeys(COLLECTIVES[3:], 0)}.items()
        ),
        Target("host-steps", "A whole DDP step on 8 hosts", _step_speed("host-steps"), _GLOO),
    ]


def with_others() -> list[Target]:
    tcp = figures.least_tcp_share("pool-tcp", sharing.RATE / 1e6)
    return [
        *(
            Target("pool-jobs", work, _off_fair(case), "{}% off a fair share", "≤", 0.2)
            for case, work in (
                ("apart", "Two jobs that share 4 spares"),
                ("together", "Two jobs that also share their hosts"),
            )
        ),
        Target("pool-tcp", "A TCP flow beside a job", tcp, "{}% of the link for TCP", "≥", 0.2),
        *(
            Target("pauses", f"A spare {fate}", _pause(fate), "{} s of pause", "<", 5)
            for fate in pauses.FATES
        ),
    ]
