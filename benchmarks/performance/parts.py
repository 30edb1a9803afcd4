"""The parts of `make bench`. Each fills in a Result; with quick, from runs too small to quote."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.performance import (
    codec,
    idle,
    packets,
    pauses,
    pool_targets,
    quarter,
    sharing,
    steps,
)
from benchmarks.performance.results import Result
from netsum_cli.bench.plan import Row
from netsum_cli.commands.bench import missing_for
from netsum_cli.errors import CommandError
from netsum_pipelines import DEFAULT_WORDS
from netsum_testbed import requirements
from netsum_testbed.plan import default_words

LIMIT_SECONDS = 300
"""For one command, so that a hang does not hold up the other parts."""
_LINK = "--link 200mbit"
_COLLECTIVES = "--collective all_reduce,all_reduce:64,max,reduce_scatter,all_gather"
_HOSTS = f"{_LINK} --switch hosts"
_TORCHRUN = f"{_HOSTS} --torchrun"
_QUARTER, _QUARTER_WORK = "--precision quarter", "-n 8 --size 16MB --warm-up 2 --runs 5"
_QUICK = "-n 2 --size 32kB --runs 1"

Part = Callable[[Result, bool], None]


class SkippedError(Exception):
    """This machine lacks something."""


def _require(*, testbed: bool = False, bmv2: bool = False, torch: bool = False) -> None:
    checks = requirements.needed() if testbed else []
    for check in [*checks, requirements.bmv2()] if bmv2 else checks:
        if not check.passed:
            raise SkippedError(str(check))
    if torch and missing_for("gloo"):
        raise SkippedError("PyTorch is not installed")


def _bench(flags: str) -> list[Row]:
    command = [sys.executable, "-m", "netsum_cli", "bench", *flags.split(), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = process.communicate(timeout=LIMIT_SECONDS)[0]
        finally:
            process.terminate()
    if process.returncode:
        raise CommandError(f"`netsum bench {flags}` exited with {process.returncode}")
    return [Row(**row) for row in json.loads(output)]


@dataclass(frozen=True)
class Bench:
    """A part that is one `netsum bench`. It runs without a peer that is missing."""

    work: str
    """The flags that quick replaces."""
    flags: str
    peers: str = ""

    def __str__(self) -> str:
        against = f"--against {self.peers}" if self.peers else ""
        return " ".join(f"netsum bench {self.work} {self.flags} {against}".split())

    def __call__(self, result: Result, quick: bool) -> None:
        flags = self.flags
        _require(testbed=_LINK in flags, bmv2="bmv2" in flags, torch="torch" in flags)
        for peer in filter(None, self.peers.split(",")):
            if not (missing := missing_for(peer)):
                flags += f" --against {peer}"
            elif peer == self.peers == "deepspeed":
                raise SkippedError("DeepSpeed is not installed")
            else:
                result.gaps.append(f"skipped: {missing}")
        result.rows = _bench(f"{_QUICK if quick else self.work} {flags}")


def _steps(spares: int | None) -> Part:
    def part(result: Result, quick: bool) -> None:
        _require(testbed=True, torch=True)
        shape = steps.QUICK if quick else steps.FULL
        if spares is None:
            result.samples = steps.on_a_switch(shape, LIMIT_SECONDS)
        else:
            result.samples = steps.on_hosts(shape, min(spares, shape.ranks), LIMIT_SECONDS)

    return part


def _idle(result: Result, quick: bool) -> None:
    result.samples = idle.measure(DEFAULT_WORDS, *((0.1, 1) if quick else (5.0, 3)))


def _on_links(measure: Callable[[bool], dict[str, list[float]]]) -> Part:
    def part(result: Result, quick: bool) -> None:
        _require(testbed=True)
        result.samples = dict(measure(quick))

    return part


def _codec(result: Result, quick: bool) -> None:
    result.samples = codec.measure(DEFAULT_WORDS, *((64_000, 1) if quick else (16_000_000, 31)))


def _quarter_codec(result: Result, quick: bool) -> None:
    result.samples = quarter.measure(*((64_000, 1) if quick else (quarter.SIZE, 31)))


def _packets(result: Result, quick: bool) -> None:
    _require(testbed=True, bmv2=True)
    size, runs = (32_000, 1) if quick else (512_000, 3)
    result.samples = packets.measure(default_words("bmv2"), size, runs)


PARTS: dict[str, Part] = {
    **{
        name: Bench(
            "-n 4 --size 16MB --runs 3", f"{_TORCHRUN} --collective {','.join(some)}", "gloo"
        )
        for name, some in pool_targets.ON_HOSTS.items()
    },
    "hosts-small": Bench(
        f"-n 4 --size {','.join(pool_targets.SMALL_SIZES).replace(' ', '')} --runs 7",
        f"{_TORCHRUN} --startup",
        "gloo",
    ),
    "two-hosts": Bench(
        "-n 8 --ranks-per-host 4 --size 16MB --runs 3",
        f"{_TORCHRUN} --collective all_reduce,reduce_scatter,all_gather,broadcast",
        "gloo",
    ),
    "host-steps": _steps(0),
    "pool": Bench("-n 8 --size 16MB --warm-up 2 --runs 3", f"{_HOSTS} --spares 0,4,8", "gloo,mpi"),
    "slow-spare": Bench(
        "-n 8 --size 16MB --warm-up 10 --runs 7",
        f"{_HOSTS} --spares 4 --slow-spare {pool_targets.SLOW_RATE / 1e6:g}mbit",
    ),
    "pool-steps": _steps(8),
    "pool-jobs": _on_links(sharing.jobs_on_a_pool),
    "pool-tcp": _on_links(sharing.tcp_beside_a_pool),
    "pauses": _on_links(pauses.measure),
    "quarter-pool": Bench(_QUARTER_WORK, f"{_HOSTS} --spares 0,8 {_QUARTER}", "gloo"),
    "quarter-links": Bench(_QUARTER_WORK, f"{_LINK} {_QUARTER}", "gloo"),
    "quarter-hosts": Bench(f"{_QUARTER_WORK} --ranks-per-host 4", f"{_HOSTS} {_QUARTER}", "gloo"),
    "quarter-codec": _quarter_codec,
    "torchrun": Bench(
        "-n 4 --size 16MB --runs 11",
        f"--path shared --torchrun --api torch --startup {_COLLECTIVES},broadcast",
        "gloo",
    ),
    "shared": Bench(
        "-n 2,4 --size 4,256,4kB,64kB,256kB,1MB,4MB,16MB,64MB --runs 11",
        "--path shared",
        "mpi,memory",
    ),
    "deepspeed": Bench(
        "-n 2,4 --size 4kB,1MB,16MB --runs 11", "--path shared --api torch", "deepspeed"
    ),
    "collectives": Bench("-n 8 --size 4MB --runs 5", f"{_LINK} --api torch {_COLLECTIVES}", "gloo"),
    "scaling": Bench("-n 2,16 --size 4MB,16MB --runs 5", _LINK),
    "steps": _steps(None),
    "slots-links": Bench("-n 8 --size 4MB --runs 5", f"{_LINK} --slots 32"),
    "loopback": Bench("-n 4 --size 16MB --runs 21", "--api torch", "gloo,mpi"),
    "small": Bench("-n 4 --size 4,4kB,64kB,1MB --runs 31", "", "mpi"),
    "slots": Bench("-n 4 --size 16MB --runs 5", "--slots 32"),
    "idle": _idle,
    "jumbo": Bench("-n 4 --size 16MB --runs 11", "--words 2048 --api torch", "gloo"),
    "latency": Bench("-n 2,4,8 --size 4,256 --runs 11", "", "gloo,mpi"),
    "codec": _codec,
    "links": Bench(
        "-n 8 --size 16MB --runs 3", f"{_LINK} --precision single,half --zeros 0,90%", "gloo,mpi"
    ),
    # links has 16 MB at eight ranks, so sizes and workers leave that out.
    "sizes": Bench("-n 8 --size 128kB,2MB --runs 5", _LINK, "gloo,mpi"),
    "workers": Bench("-n 2,16 --size 16MB --runs 3", _LINK, "gloo,mpi"),
    "loss": Bench("-n 8 --size 16MB --runs 3", f"{_LINK} --loss 1%", "gloo,mpi"),
    **{f"loss-{p}": Bench("-n 4 --size 1MB --runs 3", f"--loss {p}%") for p in (20, 30)},
    "host": Bench("-n 8 --size 2MB --runs 3", f"{_LINK} --switch host", "gloo,mpi"),
    "sharing": _on_links(sharing.on_a_switch),
    "bmv2": Bench("-n 4 --size 256kB --runs 3", f"{_LINK} --switch bmv2", "gloo,mpi"),
    "packets": _packets,
}
