"""Measures what a loss bound gains and costs: `python -m benchmarks.bounded_loss [TABLE]`."""

import argparse
import os
import sys

from benchmarks.bounded_loss import accuracy, tail
from netsum_cli.arguments import whole_number
from netsum_testbed import TestbedError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bounded_loss")
    parser.add_argument("table", nargs="?", choices=["tail", "ablation", "accuracy"])
    parser.add_argument("--seconds", type=whole_number(1, 3600), default=60, help="at each loss")
    parser.add_argument("--loss", type=whole_number(0, 20), metavar="PERCENT", help="for timings")
    parser.add_argument("--seeds", type=whole_number(1, 32), default=4)
    parser.add_argument("--epochs", type=whole_number(1, 1000), default=8)
    args = parser.parse_args()

    losses = [0.01, 0.02, 0.03] if args.loss is None else [args.loss / 100]
    tables = {
        "tail": tail.by_loss(args.seconds, losses),
        "ablation": tail.ablation(args.seconds, losses[len(losses) // 2]),
        "accuracy": accuracy.by_bound(args.seeds, args.epochs),
    }
    try:
        for name in [args.table] if args.table else tables:
            for line in tables[name]:
                print(line, flush=True)
            cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
            print(f"\nMeasured on {cores} cores, with a load average of {load:.1f}.\n")
    except TestbedError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
