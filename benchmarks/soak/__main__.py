"""python -m benchmarks.soak [--seconds N] [--seed N] [--corrupt P]"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.soak import verdicts
from benchmarks.soak.run import Soak
from benchmarks.soak.stage import Stage
from netsum_cli.errors import CommandError
from netsum_cli.main import exit_status

_LEAST_SECONDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="make soak", description="Fails on a wrong sum, a hang, a leak or growing memory."
    )
    parser.add_argument("--seconds", type=int, default=600, help="default: 600")
    parser.add_argument("--seed", type=int, default=0, help="of the jobs, events and link faults")
    parser.add_argument(
        "--corrupt",
        default="0.01%",
        metavar="P",
        help="packets with a flipped bit (default: 0.01%%). With many, two meet and may cancel",
    )
    args = parser.parse_args()
    if args.seconds < _LEAST_SECONDS:
        parser.error(f"--seconds must be at least {_LEAST_SECONDS}")

    faults = ["--loss=1%", "--duplicate=1%", "--reorder=2%", f"--corrupt={args.corrupt}"]
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="netsum-soak-") as folder:
        stage = Stage(Path(folder), [*faults, f"--seed={args.seed}"])
        soak = Soak(stage, args.seconds, args.seed)
        with stage.running():
            soak.run()
    elapsed = time.monotonic() - began

    print(f"| {args.seconds} s, seed {args.seed} | |\n|---|--:|")
    for name, count in sorted(soak.tally.items()):
        print(f"| {name} | {count:,} |")
    for name, samples in soak.memory().items():
        sizes = " to ".join(f"{level / 1e6:.1f} MB" for level in verdicts.levels(samples) or ())
        print(f"| Memory of the {name} | {sizes or 'too short a run to judge'} |")
    longest = max((end - start for start, end in soak.outages), default=0)
    print(f"| Longest restart | {longest:.1f} s |")
    print(f"| Cores in use | {sum(os.times()[:4]) / elapsed:.2f} |")
    print(f"| Failures | {len(soak.failures)} |")
    if soak.failures:
        raise CommandError(f"the soak failed, first with {soak.failures[0]}")
    return 0


sys.exit(exit_status(main))
