"""Groups the rows of `netsum bench` into cases: netsum beside its peers on the same work."""

from dataclasses import dataclass

from benchmarks.performance.results import Results
from netsum_cli.bench.plan import Row
from netsum_protocol.units import format_size

NAMES = {"netsum": "netsum", "gloo": "Gloo", "mpi": "Open MPI"}
_CONDITIONS = {"loss": "1% loss", "host": "switch behind one link", "bmv2": "BMv2"}


@dataclass(frozen=True)
class Case:
    measurement: str
    words: int
    ours: Row
    peers: dict[tuple[str, str], Row]
    """By backend and dtype."""

    def seconds(self, backend: str, dtype: str = "float32") -> float:
        """Raises KeyError if that peer did not run."""
        return (self.ours if backend == "netsum" else self.peers[backend, dtype]).seconds

    def speed(self, backend: str, dtype: str = "float32") -> float:
        """Ours, as a multiple of the peer's."""
        return self.seconds(backend, dtype) / self.ours.seconds

    @property
    def plain(self) -> bool:
        return self.ours.precision == "single" and not self.ours.zeros

    def __str__(self) -> str:
        return self.describe(rate=True)

    def describe(self, *, rate: bool) -> str:
        """The work in a few words, with or without the links' rate."""
        row = self.ours
        parts = [
            f"{row.workers} workers",
            format_size(row.bytes),
            (rate and f"{row.link / 1e6:g} Mbit/s") if row.link else "loopback",
            _CONDITIONS.get(self.measurement),
            row.precision != "single" and f"{row.precision} precision",
            row.zeros and f"{row.zeros:.0%} zero blocks",
        ]
        return ", ".join(str(part) for part in parts if part)


def cases(results: Results, *measurements: str) -> list[Case]:
    """Those of the named measurements, by build, world size and size."""
    found = [
        Case(
            name,
            words,
            row,
            {
                (peer.backend, peer.precision): peer
                for peer in rows
                if peer.backend != "netsum"
                and (peer.workers, peer.bytes, peer.zeros) == (row.workers, row.bytes, row.zeros)
            },
        )
        for name in measurements
        if name in results
        for words, rows in results[name].rows.items()
        for row in rows
        if row.backend == "netsum"
    ]
    return sorted(found, key=lambda case: (case.words, case.ours.workers, case.ours.bytes))


def largest(found: list[Case]) -> list[Case]:
    most = max((case.ours.bytes for case in found), default=0)
    return [case for case in found if case.ours.bytes == most]


def scaling(results: Results) -> list[Case]:
    """The same work on links, at each world size."""
    return [case for case in largest(cases(results, "links", "workers")) if case.plain]
