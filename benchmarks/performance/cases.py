"""Groups the rows of `netsum bench` into cases: netsum beside its peers on the same work."""

from dataclasses import dataclass

from benchmarks.performance.results import Results
from netsum_cli.bench.plan import STARTUP, Row
from netsum_protocol.units import format_size

NAMES = {"netsum": "netsum", "gloo": "Gloo", "mpi": "Open MPI", "deepspeed": "DeepSpeed"}
PLAIN = {"precision": "single", "zeros": 0}
_CONDITIONS = {
    "loopback": "loopback",
    "small": "loopback",
    "latency": "loopback",
    "jumbo": "loopback, 9 kB packets",
    "slots": "loopback, 32 slots",
    "slots-links": "32 slots",
    "loss": "1% loss",
    "host": "switch behind one link",
    "bmv2": "BMv2",
    "torchrun": "torchrun",
    "shared": "shared memory",
    "deepspeed": "shared memory",
}


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{value:,.{(value < 10) + (value < 100)}f} {unit}"


def timed(row: Row) -> str:
    dtype = " in float16" if row.precision == "float16" else ""
    carrier = " through Gloo" if row.gloo_calls else ""
    return f"{NAMES[row.backend]}{dtype}{carrier} {duration(row.seconds)}"


@dataclass(frozen=True)
class Case:
    part: str
    ours: Row
    peers: dict[tuple[str, str], Row]
    """By backend and dtype."""

    def row(self, backend: str, dtype: str = "float32") -> Row:
        """Raises KeyError if that peer did not run."""
        return self.ours if backend == "netsum" else self.peers[backend, dtype]

    def speed(self, backend: str, dtype: str = "float32") -> float:
        """Ours, as a multiple of the peer's."""
        return self.row(backend, dtype).seconds / self.ours.seconds

    def __str__(self) -> str:
        row = self.ours
        parts = [
            f"`{row.collective}`" + (f" as {row.calls} calls" if row.calls > 1 else ""),
            f"{row.workers} ranks",
            row.collective != STARTUP and format_size(row.bytes),
            row.link and f"{row.link / 1e6:g} Mbit/s",
            row.hosts and self.part != "host" and f"{row.hosts} hosts",
            row.spares and f"{row.spares} spares",
            row.slow_spare and "a slow spare",
            _CONDITIONS.get(self.part),
            row.precision != "single" and f"{row.precision} precision",
            row.zeros and f"{row.zeros:.0%} zero blocks",
        ]
        return ", ".join(str(part) for part in parts if part)

    @property
    def rivals(self) -> list[Row]:
        """Memory alone sums nothing, and Gloo's float16 stands only beside fewer bits."""
        return [
            row
            for row in self.peers.values()
            if row.backend != "memory"
            and (row.precision != "float16" or self.ours.precision in ("half", "quarter"))
        ]

    def medians(self) -> str:
        return ", ".join(map(timed, (self.ours, *self.rivals)))


def cases(results: Results, *parts: str, **wanted: object) -> list[Case]:
    """Those of the named parts in which netsum's row has the wanted values, by ranks and size."""
    found = [
        Case(
            part,
            row,
            {
                (peer.backend, peer.precision): peer
                for peer in results[part].rows
                if peer.backend != "netsum" and peer.work == row.work
            },
        )
        for part in parts
        if part in results
        for row in results[part].rows
        if row.backend == "netsum" and all(getattr(row, k) == v for k, v in wanted.items())
    ]
    return sorted(found, key=lambda case: (case.ours.workers, case.ours.bytes))
