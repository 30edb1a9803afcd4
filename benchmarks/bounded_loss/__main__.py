"""Measures what a loss bound gains and costs: `python -m benchmarks.bounded_loss [PART...]`."""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.bounded_loss import accuracy, layers, tail
from netsum_cli.arguments import whole_number
from netsum_testbed import TestbedError

PARTS = (*tail.CASES, "layers", "accuracy")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bounded_loss")
    add, debian = parser.add_argument, Path("/usr/share/datasets/fashion-mnist")
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    add("--seconds", type=whole_number(1, 3600), default=30, help="for each timing")
    add("--seeds", type=whole_number(0, 1 << 31), nargs="+", default=[0, 1, 2], metavar="SEED")
    add("--fashion-mnist", type=Path, default=debian, metavar="FOLDER", help=f"default: {debian}")
    args = parser.parse_args()
    parts = args.parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)!r}")
    if "accuracy" in parts and not args.fashion_mnist.is_dir():
        parser.error(f"{args.fashion_mnist} is missing: apt install dataset-fashion-mnist")

    tables = []
    if cases := [part for part in parts if part in tail.CASES]:
        tables.append(tail.table(cases, args.seconds))
    if "layers" in parts:
        tables.append(layers.table(args.seconds))
    if "accuracy" in parts:
        tables.append(accuracy.table(args.seeds, args.fashion_mnist))
    try:
        for table in tables:
            for line in table:
                print(line, flush=True)
            cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
            print(f"\nMeasured on {cores} cores, with a load average of {load:.1f}.\n")
    except TestbedError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
