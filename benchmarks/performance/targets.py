"""The speed targets, in the order of the page's tables."""

from typing import Any

from benchmarks.performance import figures, pool_targets, quarter, steps
from benchmarks.performance.cases import NAMES
from benchmarks.performance.figures import extra_time, own_speed, pick, speed
from benchmarks.performance.verdicts import Figure, Target
from netsum_protocol.units import parse_size

_MORE_TIME, _OF_A_CORE = "{}% more time", "{}% of a core"


def _speed_target(peer: str, part: str, work: str, least: float, figure: Figure) -> Target:
    """A least of 0 sets no limit."""
    return Target(part, work, figure, f"{{}} x {NAMES[peer]}", "≥" if least else "", least)


def _beside(peer: str, part: str, work: str, least: float, *call: Any, **wanted: Any) -> Target:
    return _speed_target(peer, part, work, least, speed(pick(part, *call, **wanted), peer))


def _at_worst(peer: str, part: str, work: str, least: float, ranks: int, size: int = 0) -> Target:
    return _speed_target(peer, part, work, least, figures.worst_speed(part, peer, ranks, size))


def _shared_memory() -> list[Target]:
    return [
        _beside("gloo", "torchrun", "4 ranks under torchrun, 16 MB: `all_reduce`", 2.5),
        _beside("gloo", "torchrun", "The same bytes as 64 calls", 2.5, "all_reduce", 64),
        *(
            _beside("gloo", "torchrun", f"`{name}`", least, name)
            for name, least in (
                ("max", 2.5),
                ("reduce_scatter", 2.5),
                ("all_gather", 2),
                ("broadcast", 1.5),
            )
        ),
        Target(
            "torchrun",
            "`init_process_group`",
            figures.extra_startup("torchrun"),
            "{} s over Gloo",
            "≤",
            0.2,
        ),
        *(
            _at_worst(
                "mpi",
                "shared",
                f"{ranks} ranks by `netsum.join()`, the worst size from {size} to 64 MB",
                least,
                ranks,
                parse_size(size),
            )
            for ranks in (2, 4)
            for size, least in (("4 B", 1), ("1 MB", 1.3))
        ),
        *(
            _beside("deepspeed", "deepspeed", f"{n} ranks, 16 MB", 1, workers=n, bytes=16_000_000)
            for n in (2, 4)
        ),
        *(
            Target(
                "shared",
                f"{ranks} ranks, {size}",
                figures.bandwidth_share(pick("shared", workers=ranks, bytes=parse_size(size))),
                "{}% of memory's bandwidth",
            )
            for ranks in (2, 4)
            for size in ("16 MB", "64 MB")
        ),
    ]


def _few_slots(part: str, work: str) -> Target:
    return Target(part, work, figures.sent_again(pick(part)), "{}% sent again", "<", 0.01)


def _collectives() -> list[Target]:
    part = "collectives"
    in_pieces = extra_time(pick(part, calls=64), pick(part))
    return [
        _beside("gloo", part, "8 ranks, 4 MB: `all_reduce`", 1.67),
        Target(part, "The same bytes as 64 calls", in_pieces, _MORE_TIME, "≤", 0.05),
        _beside("gloo", part, "`max`", 1.5, "max"),
        _beside("gloo", part, "`reduce_scatter`", 1.7, "reduce_scatter"),
        Target(part, "Its bytes that come back", figures.bytes_back, "{}% of a sum's", "≤", 1 / 8),
        _beside("gloo", part, "`all_gather`", 0.97, "all_gather"),
        *(
            Target(
                "scaling",
                f"16 ranks against 2, {size}",
                extra_time(*(pick("scaling", workers=n, bytes=parse_size(size)) for n in (16, 2))),
                _MORE_TIME,
                "<",
                0.15,
            )
            for size in ("4 MB", "16 MB")
        ),
        *(
            Target(
                "steps",
                f"A whole {name} step, 8 ranks",
                figures.step_gain(kind),
                "{}% of the gain that the bytes allow",
                "≥",
                0.9,
            )
            for kind, name in steps.KINDS.items()
        ),
        _few_slots("slots-links", "8 ranks, 4 MB, 32 slots"),
    ]


def _all_reduce() -> list[Target]:
    dense, half = pick("links"), pick("links", precision="half")
    sparse, lossy = own_speed(pick("links", zeros=0.9), dense), own_speed(pick("loss"), dense)
    cliff = own_speed(pick("loss-30"), pick("loss-20"))
    return [
        _beside("gloo", "links", "8 ranks, 16 MB", 1.65),
        Target("links", "Its goodput", figures.goodput(dense), "{}% of the link", "≥", 0.9),
        _beside("gloo", "links", "In half precision", 3, precision="half"),
        Target("links", "The same", speed(half, "gloo", "float16"), "{} x Gloo in float16"),
        Target("links", "With 90% zero blocks", sparse, "{} x our dense speed", "≥", 5),
        Target("loss", "With 1% loss", lossy, "{}% of our lossless speed", "≥", 0.85),
        _beside("gloo", "loss", "The same", 0),
        Target("loss-30", "4 ranks, 1 MB, 30% loss", cliff, "{}% of our speed at 20%", "≥", 0.2),
        *(_beside("gloo", "workers", f"{n} ranks, 16 MB", 0, workers=n) for n in (2, 16)),
        _beside("mpi", "sizes", "8 ranks, 128 kB", 0, bytes=128_000),
        _beside("gloo", "host", "8 ranks, 2 MB, a lone switch behind one link", 0),
        _beside("gloo", "bmv2", "4 ranks, 256 kB, BMv2", 0),
        Target("sharing", "Two jobs on one link", figures.jobs_apart, "{}% apart", "≤", 0.2),
        Target(
            "sharing",
            "A TCP flow beside a job",
            figures.least_tcp_share("sharing"),
            "{}% for TCP",
            "≥",
            0.2,
        ),
    ]


def _quarter() -> list[Target]:
    def beside_gloo(
        part: str, work: str, least: float = 0, over_half: float = 0, **wanted: Any
    ) -> list[Target]:
        case = pick(part, precision="quarter", **wanted)
        half, bound = speed(case, "gloo", "float16"), "≥" if over_half else ""
        return [
            _speed_target("gloo", part, work, least, speed(case, "gloo")),
            Target(part, "The same", half, "{} x Gloo in float16", bound, over_half),
        ]

    part, rate = "quarter-codec", "{} GB/s of float32"
    return [
        *beside_gloo("quarter-pool", "8 workers on ordinary hosts, no spare", 3.5, 1.8, spares=0),
        *beside_gloo("quarter-pool", "With 8 spares", spares=8),
        *beside_gloo("quarter-hosts", "2 hosts of 4 ranks"),
        *beside_gloo("quarter-links", "A port for each of 8 workers", 6),
        Target(part, "Encoding and then decoding, with feedback", quarter.rate, rate, "≥", 1),
        Target(part, "The same", quarter.beside_memcpy, "{} x memcpy's time"),
    ]


def _on_loopback() -> list[Target]:
    return [
        _beside("gloo", "loopback", "4 ranks, 16 MB", 0.7, bytes=16_000_000),
        _beside("gloo", "jumbo", "The same in 9 kB packets", 0, bytes=16_000_000),
        *(
            _beside("mpi", "small", f"4 ranks, {size}", least, bytes=parse_size(size))
            for size, least in (("4 B", 1), ("4 kB", 1), ("64 kB", 0.7), ("1 MB", 0.7))
        ),
        *(
            _at_worst(peer, "latency", f"{ranks} ranks, the worse of 4 B and 256 B", least, ranks)
            for ranks in (2, 4, 8)
            for peer, least in (("gloo", 3), ("mpi", 1 if ranks > 2 else 0))
        ),
        _few_slots("slots", "4 ranks, 16 MB, 32 slots"),
    ]


def _components() -> list[Target]:
    return [
        *(
            Target("idle", f"An idle {name}", figures.idle_share(name), _OF_A_CORE, "<", most)
            for name, most in (("switch", 0.005), ("controller", 0.005), ("worker", 0.01))
        ),
        *(
            Target("codec", work, figures.codec_time(step), "{} x memcpy's time", "≤", 2)
            for step, work in (("encode", "Encoding 16 MB"), ("decode", "Decoding 16 MB"))
        ),
        *(
            Target("packets", work, figures.packet_rate(name), "{} x BMv2's packets", "≥", 20)
            for name, work in (
                ("embedded", "The embedded switch, at 32 words a packet"),
                ("unbatched", "The same, from hosts that send frame by frame"),
            )
        ),
    ]


TARGETS = {
    "nothing set": pool_targets.with_nothing_set(),
    "spares": pool_targets.with_spares(),
    "others": pool_targets.with_others(),
    "shared": _shared_memory(),
    "collectives": _collectives(),
    "links": _all_reduce(),
    "quarter": _quarter(),
    "loopback": _on_loopback(),
    "components": _components(),
}
"""By the name of their table."""
