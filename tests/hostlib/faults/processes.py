"""A rank in a process of its own, which a test can signal."""

import contextlib
import subprocess
import sys
import textwrap

PREAMBLE = """
import functools, signal, sys, time
import numpy as np, netsum
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job ignores it
print = functools.partial(print, flush=True)
join = functools.partial(netsum.join, sys.argv[1], 1, 2, sys.argv[2])
"""


@contextlib.contextmanager
def rank_one(job, controller, *parts):
    """Runs the parts of a program in which join() makes it rank 1 of 2."""
    program = "\n".join(map(textwrap.dedent, (PREAMBLE, *parts)))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", program, job, controller]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    line = process.stdout.readline().strip()
    assert line, process.stderr.read()
    return line


def tell(process):
    print(file=process.stdin, flush=True)
