"""Runs examples in one job, since importing PyTorch costs more than any of them.

Takes a file for the results, then MODULE:FUNCTION for each example.
"""

import json
import pkgutil
import sys
from pathlib import Path

import launch
import torch.distributed as dist
import transformer

dist.init_process_group("netsum")
runs = {name: vars(launch.measure(pkgutil.resolve_name(name))) for name in sys.argv[2:]}
if dist.get_rank() == 0:
    size = sum(parameter.nbytes for parameter in transformer.build().parameters())
    results = {"runs": runs, "alone": transformer.train(), "model_bytes": size}
    Path(sys.argv[1]).write_text(json.dumps(results))
dist.destroy_process_group()
