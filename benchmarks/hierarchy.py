"""Collectives on hosts of several ranks, each host behind one limited link, against Gloo.

`python -m benchmarks.hierarchy`. It fails unless all_reduce is at least 1.5 times as fast as Gloo
in its best setting. A host's ranks are consecutive, which is the best order for Gloo's ring.
"""

import argparse
import sys

from netsum_cli.bench.fabrics import bench_job
from netsum_cli.bench.plan import COLLECTIVES, Plan, Row
from netsum_cli.bench.table import rows_table
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import run_job
from netsum_cli.launch.testbeds import running_testbed
from netsum_protocol.units import parse_rate, parse_size
from netsum_testbed import star

TARGET = 1.5


def measure(args: argparse.Namespace) -> list[Row]:
    rows: list[Row] = []
    topology = star(args.hosts, rate=args.link)
    with running_testbed(topology, "embedded", FabricOptions(), bypass=True) as testbed:
        plan = Plan(
            sizes=[args.size],
            engines=["native"],
            precisions=["single"],
            zeros=[0.0],
            against=["gloo"],
            runs=args.runs,
            link=args.link,
            collectives=[(name, args.calls) for name in args.collectives],
            apis=[args.api],
            shared_memory=True,
            interfaces=[h.interface for h in testbed.bypass.values() for _ in range(args.ranks)],
        )
        hosts = [host for host in testbed.hosts.values() for _ in range(args.ranks)]
        with bench_job(plan, len(hosts), testbed.controller, rows, hosts) as workers:
            run_job(workers)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=2)
    parser.add_argument("--ranks", type=int, default=4, help="on each host")
    parser.add_argument("--link", type=parse_rate, default="200mbit")
    parser.add_argument("--size", type=parse_size, default="16MB")
    parser.add_argument("--collectives", nargs="+", choices=COLLECTIVES, default=["all_reduce"])
    parser.add_argument("--calls", type=int, default=1, help="that share the tensor's bytes")
    parser.add_argument("--api", choices=["join", "torch"], default="torch")
    parser.add_argument("--runs", type=int, default=5)
    rows = measure(parser.parse_args())
    print(rows_table(rows))
    seconds = {row.backend: row.seconds for row in rows if row.collective == "all_reduce"}
    if seconds and seconds["gloo"] < TARGET * seconds["netsum"]:
        sys.exit(f"all_reduce is less than {TARGET} times as fast as Gloo")


if __name__ == "__main__":
    main()
