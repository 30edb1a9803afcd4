"""Writes the excerpt of the Philly trace: python -m benchmarks.simulator.excerpt WHOLE.csv"""

import sys
from pathlib import Path

from netsum_sim.trace import philly, records, spec

_HEAD = """\
# An excerpt of Microsoft's Philly trace, https://github.com/msr-fiddle/philly-traces
# Jeon, Venkataraman, Phanishayee, Qian, Xiao and Yang, "Analysis of Large-Scale Multi-Tenant GPU
# Clusters for DNN Training Workloads", USENIX ATC 2019.
# Licensed under CC BY 4.0, https://creativecommons.org/licenses/by/4.0/
# From the table in https://github.com/petuum/adaptdl, osdi21-artifact, simulator/traces/philly.csv.
# Changed: only the jobs of the windows in philly.py are kept, in order and without gpu_time.
timestamp,duration,num_gpus,cluster
"""


def main(whole: Path) -> None:
    found = records.read(whole)
    kept = {job for window in philly.WINDOWS for job, *_ in spec.within(found, window)}
    rows = (f"{j.submitted},{j.seconds:.0f},{j.gpus},{j.cluster}\n" for j in found if j in kept)
    philly.FILE.write_text(_HEAD + "".join(rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
