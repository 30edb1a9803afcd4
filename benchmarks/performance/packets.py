"""Contributions summed in a second, by the embedded switch and by BMv2.

Each has a testbed with veth ports and no rate limit, and they take turns at one checked all-reduce.
"""

import contextlib

from netsum_cli.bench.fabrics import bench_job
from netsum_cli.bench.plan import ELEMENT_BYTES, Plan, Row
from netsum_cli.errors import CommandError
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch.job import run_job
from netsum_cli.launch.testbeds import running_testbed
from netsum_testbed import SwitchKind, star

WORKERS = 2
SWITCHES: dict[str, SwitchKind] = {"embedded": "embedded", "unbatched": "embedded", "bmv2": "bmv2"}
"""BMv2 cannot take segmented batches. With unbatched, the embedded switch gets none either."""


def measure(words: int, size: int, runs: int) -> dict[str, list[float]]:
    plan = Plan([size], ["native"], ["single"], zeros=[0.0], against=[], runs=1, link=None)
    rows: dict[str, list[Row]] = {name: [] for name in SWITCHES}
    with contextlib.ExitStack() as stack:
        options = FabricOptions(words=words)
        testbeds = {
            name: stack.enter_context(running_testbed(star(WORKERS), switch, options))
            for name, switch in SWITCHES.items()
        }
        for host in testbeds["unbatched"].hosts.values():
            done = host.run("ethtool", "-K", host.interface, "tx-udp-segmentation", "off")
            if done.returncode:
                raise CommandError(f"cannot turn segmentation off: {done.stderr.strip()}")
        for _ in range(runs):
            for name, testbed in testbeds.items():
                hosts = list(testbed.hosts.values())
                with bench_job(plan, WORKERS, testbed.controller, rows[name], hosts) as workers:
                    run_job(workers)
    packets = WORKERS * size / ELEMENT_BYTES / words
    return {name: [packets / row.seconds for row in rows[name]] for name in rows}
