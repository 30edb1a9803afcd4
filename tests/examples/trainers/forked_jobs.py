"""Runs jobs one after another, in forks of a process that has loaded every trainer.

Loading takes most of a job's time. Takes a file of jobs by name, each with Python's arguments, its
variables and its number of ranks. With no ranks it is one process that no launcher has started.
Replaces the file with each job's statuses and output. Python's teardown takes most of what is left,
so a job that is not there to check it skips it.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import sys
from pathlib import Path

from netsum_protocol.launches import rank_variables

JOB_SECONDS = 100


def load():
    gc.disable()
    from deepspeed.accelerator import set_accelerator
    from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

    class Uncompiled(CPU_Accelerator):
        """Spares a minute of compiling an all-reduce that DeepSpeed uses only for inference."""

        def create_op_builder(self, name):
            return None if name == "ShareMemCommBuilder" else super().create_op_builder(name)

    set_accelerator(Uncompiled())
    import deepspeed.runtime.zero.muon.muon_optimizer  # noqa: F401 (It loads torch's compiler.)
    import lightning  # noqa: F401
    from transformers import Trainer  # noqa: F401

    import netsum.session.session
    import netsum.torch.backend  # noqa: F401

    gc.freeze()
    gc.enable()


def become(arguments, variables, output, teardown):
    os.environ.update(variables)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(output.fileno(), stream.fileno())
    signal.alarm(JOB_SECONDS)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = arguments, os.path.dirname(arguments[0])
        runpy.run_path(sys.argv[0], run_name="__main__")
    if teardown:
        sys.exit()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(0)


def run(number, arguments, variables, ranks, teardown):
    name, children = f"job-{number}", []
    places = rank_variables(name, name, ["127.0.0.1"] * ranks) if ranks else [{}]
    with open(f"{name}.txt", "a") as output:
        for place in places:
            children.append(os.fork())
            if not children[-1]:
                become(arguments, place | variables, output, teardown)
    statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    return {"statuses": statuses, "output": Path(f"{name}.txt").read_text()}


file = Path(sys.argv[1])
load()
jobs = enumerate(json.loads(file.read_text()).items())
file.write_text(json.dumps({name: run(number, **job) for number, (name, job) in jobs}))
os._exit(0)
