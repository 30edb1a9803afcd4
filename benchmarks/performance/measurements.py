"""Each measurement by its name. It fills in a Result; with quick, from runs too small to quote."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable

from benchmarks import sharing
from benchmarks.performance import codec, idle, packets
from benchmarks.performance.results import Result
from netsum_cli.bench.plan import Row
from netsum_cli.commands.bench import PEERS, missing_for
from netsum_cli.errors import CommandError
from netsum_pipelines import SHIPPED_WORDS
from netsum_testbed import requirements
from netsum_testbed.plan import default_words

Measurement = Callable[[Result, bool], None]

MTU_WORDS = 360
LINK = "--link 200mbit"
_ALWAYS = "--engine native --precision single --json"


class SkippedError(Exception):
    """This machine lacks something."""


def _require(mininet: bool, bmv2: bool) -> None:
    checks = requirements.needed() if mininet else []
    for check in [*checks, requirements.bmv2()] if bmv2 else checks:
        if not check.passed:
            raise SkippedError(str(check))


def _output(*arguments: str) -> str:
    done = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise CommandError(f"`python {shlex.join(arguments)}` exited with {done.returncode}")
    return done.stdout


def _bench(flags: str, workers: str, sizes: str, runs: int, *builds: int) -> Measurement:
    def measure(result: Result, quick: bool) -> None:
        _require(LINK in flags, "bmv2" in flags)
        missing = {peer: missing_for(peer) for peer in PEERS}
        result.gaps += [f"skipped: {reason}" for reason in missing.values() if reason]
        line = (
            "-n 2 --size 4,32kB --runs 1" if quick else f"-n {workers} --size {sizes} --runs {runs}"
        )
        line += "".join(f" --against {peer}" for peer in PEERS if not missing[peer])
        for words in builds or [MTU_WORDS]:
            arguments = f"bench {flags} {line} --words {words} {_ALWAYS}".split()
            rows = json.loads(_output("-m", "netsum_cli", *arguments))
            result.rows[words] = [Row(**row) for row in rows]

    return measure


def _packets(result: Result, quick: bool) -> None:
    _require(mininet=True, bmv2=True)
    result.words = default_words("bmv2")
    result.samples = packets.measure(result.words, *((32_000, 1) if quick else (512_000, 3)))


def _codec(result: Result, quick: bool) -> None:
    result.words = MTU_WORDS
    result.samples = codec.measure(MTU_WORDS, *((64_000, 1) if quick else (16_000_000, 31)))


def _idle(result: Result, quick: bool) -> None:
    result.words = MTU_WORDS
    result.samples = idle.measure(MTU_WORDS, *((0.1, 1) if quick else (1.0, 5)))


def _sharing(result: Result, quick: bool) -> None:
    _require(mininet=True, bmv2=False)
    result.words = default_words("embedded")
    for names in [["job"]] if quick else [sharing.available(), ["job"], ["job"]]:
        for name, shares in sharing.measure(names).items():
            result.samples.setdefault(f"{name} ours", []).append(shares.job)
            result.samples.setdefault(f"{name} rival", []).append(shares.rival)


MEASUREMENTS: dict[str, Measurement] = {
    "links": _bench(f"{LINK} --precision single,half --zeros 0,90%", "8", "16MB", 3),
    "loss": _bench(f"{LINK} --loss 1%", "8", "16MB", 3),
    "loopback": _bench(
        "", "4", "4kB,64kB,1MB,16MB", 9, *(words for words in SHIPPED_WORDS if words >= MTU_WORDS)
    ),
    "latency": _bench("", "2,4,8", "4,256", 15),
    "packets": _packets,
    "codec": _codec,
    "idle": _idle,
    # links has 16 MB at eight workers, so workers and sizes leave that out.
    "workers": _bench(LINK, "2,4,16", "16MB", 3),
    "sharing": _sharing,
    "host": _bench(f"{LINK} --switch host", "8", "2MB", 3),
    "bmv2": _bench(f"{LINK} --switch bmv2", "4", "256kB", 3, default_words("bmv2")),
    "sizes": _bench(LINK, "8", "128kB,2MB", 3),
}
