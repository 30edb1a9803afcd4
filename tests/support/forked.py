"""Runs a script as ranks that are forked after its imports, which cost more than most tests.

netsum run -n 1 -- forked.py RANKS SCRIPT [ARGUMENT ...]
"""

import gc
import os
import runpy
import sys
from pathlib import Path

from netsum_protocol.launches import rank_variables

ranks, sys.argv = int(sys.argv[1]), sys.argv[2:]
sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")

gc.disable()
runpy.run_path(sys.argv[0])
__import__("torch._dynamo")  # DDP and optimizers would import it in every rank.
__import__("netsum.session.session")
__import__("netsum.torch.backend")
gc.freeze()
gc.enable()

job, launch, children = os.environ["NETSUM_JOB"], os.environ["NETSUM_LAUNCH"], []
for variables in rank_variables(job, launch, ["127.0.0.1"] * ranks):
    children.append(os.fork())
    if not children[-1]:
        os.environ.update(variables)
        runpy.run_path(sys.argv[0], run_name="__main__")
        sys.exit()  # Unlike multiprocessing's children, a rank exits as a script does.
for _ in children:
    if status := os.wait()[1]:
        sys.exit(f"a rank ended with {os.waitstatus_to_exitcode(status)}")
os._exit(0)
