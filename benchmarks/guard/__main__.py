"""python -m benchmarks.guard campaign | clean | cost. Exits with 1 if the target is missed."""

import argparse
import logging
import sys

import torch

from benchmarks.guard.campaign import campaign, clean


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    faults = commands.add_parser("campaign", help="inject faults, with the guard and without")
    faults.add_argument("--injections", type=positive, default=504)
    faults.add_argument("--seed", type=int, default=1)
    alarms = commands.add_parser("clean", help="count false alarms")
    alarms.add_argument("--steps", type=positive, default=10_000)
    alarms.add_argument("--seed", type=int, default=1)
    costs = commands.add_parser("cost", help="time the guard beside a ResNet-18 step")
    costs.add_argument("--batch", type=positive, default=32)
    costs.add_argument("--pixels", type=positive, default=224)
    costs.add_argument("--steps", type=positive, default=1)
    args = parser.parse_args()

    torch.set_num_threads(1)
    # oneDNN's set-up outweighs the tiny network's convolutions.
    torch.backends.mkldnn.enabled = args.command == "cost"
    logging.getLogger("netsum.guard").setLevel(logging.ERROR)
    if args.command == "cost":
        # It imports transformers, which takes seconds.
        from benchmarks.guard.cost import cost

        return int(not cost(args.batch, args.pixels, args.steps))
    if args.command == "clean":
        return int(not clean(args.steps, args.seed))
    return int(not campaign(args.injections, args.seed))


if __name__ == "__main__":
    sys.exit(main())
