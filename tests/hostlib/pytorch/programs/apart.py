"""Starts jobs on hosts of their own: apart.py PLAN, where PLAN lists each host's part as JSON.

A host has a network namespace, a name and an /etc/hosts. It runs torchrun, or else one rank. All
are forked, so that torch is imported once, and the ranks run unset.py.
"""

import ctypes
import gc
import json
import multiprocessing
import os
import runpy
import socket
import sys
from pathlib import Path

os.environ["GRPC_VERBOSITY"] = "ERROR"
gc.disable()

import torch._dynamo  # noqa: E402  # DDP would import it in every rank.
import torch.distributed.run  # noqa: E402

import netsum.torch.backend  # noqa: E402
import netsum.torch.bootstrap.provisioning  # noqa: E402, F401

LIBC = ctypes.CDLL(None, use_errno=True)
NEW_MOUNTS, NEW_NAME, BIND, ALL_PRIVATE = 0x20000, 0x4000000, 0x1000, 0x44000
PROGRAM = str(Path(__file__).with_name("unset.py"))


def call(function, *arguments):
    if function(*arguments):
        raise OSError(ctypes.get_errno(), function.__name__)


def be_host(scene, name, namespace, hosts_file, env, torchrun, log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    for space in (Path(namespace).with_name(kind) for kind in ("user", "net")):
        if not space.samefile(f"/proc/self/ns/{space.name}"):
            call(LIBC.setns, os.open(space, os.O_RDONLY), 0)
    call(LIBC.unshare, NEW_MOUNTS | NEW_NAME)
    # Or the machine itself might see the next mount.
    call(LIBC.mount, None, b"/", None, ALL_PRIVATE, None)
    call(LIBC.mount, hosts_file.encode(), b"/etc/hosts", None, BIND, None)
    socket.sethostname(name)
    os.environ.update(env)
    if torchrun:
        torch.distributed.run.main([*torchrun, "--start-method=fork", "--run-path", PROGRAM, scene])
    else:
        sys.argv = [PROGRAM, scene]
        runpy.run_path(PROGRAM, run_name="__main__")


runpy.run_path(PROGRAM)
gc.freeze()
gc.enable()
fork = multiprocessing.get_context("fork")
for batch in json.loads(sys.argv[1]):
    hosts = [fork.Process(target=be_host, kwargs=part) for part in batch]
    for host in hosts:
        host.start()
    for host in hosts:
        host.join()
