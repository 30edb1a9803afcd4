"""Runs `netsum` commands in forks of a process that has loaded their libraries.

Loading takes most of a short command's time. Each still has a process, a session, a folder and an
environment of its own, and goes through the command's real entry point.
"""

import atexit
import functools
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_READ_AT_START = ("PYTHON", "LANG", "LC_")
_TURN = threading.Lock()


def _start_of(env):
    """What a fork cannot change."""
    variables = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    return variables, os.readlink("/proc/thread-self/ns/net")


_START, _ENV = _start_of(os.environ), dict(os.environ)


def can_run(env):
    return _start_of(env) == _START


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, __file__],
        # The command silences gRPC's log before it loads gRPC.
        env={"GRPC_VERBOSITY": "NONE", "OPENBLAS_NUM_THREADS": "1"} | _ENV,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    atexit.register(server.communicate)
    return server


def run(args, cwd, env, typed=""):
    """As subprocess.run, with text and with the output captured."""
    with _TURN, tempfile.TemporaryDirectory() as streams:
        Path(streams, "0").write_text(typed)
        server, pid = _server(), None
        request = {"args": list(map(str, args)), "cwd": str(cwd), "env": env, "streams": streams}
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            pid = int(server.stdout.readline())
            status = int(server.stdout.readline())
        except BaseException:  # Such as the test's timeout.
            if pid:
                os.killpg(pid, signal.SIGKILL)
            server.kill()
            _server.cache_clear()
            raise
        stdout, stderr = (Path(streams, name).read_text() for name in "12")
    return subprocess.CompletedProcess(args, status, stdout, stderr)


def _become(args, cwd, env, streams):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, flags in enumerate((os.O_RDONLY, *[os.O_WRONLY | os.O_CREAT | os.O_APPEND] * 2)):
        os.dup2(opened := os.open(f"{streams}/{number}", flags), number)
        os.close(opened)
    sys.argv[1:], sys.path[0] = args, cwd
    runpy.run_module("netsum_cli", run_name="__main__", alter_sys=True)


def _serve():
    import netsum.control.client  # noqa: F401
    import netsum_cli.fabric.embedded
    import netsum_cli.launch.tensor_files  # noqa: F401
    from netsum_pipelines import PROGRAM, shipped
    from netsum_softswitch.prebuild import translated

    translated((shipped() / PROGRAM).read_bytes())
    gc.freeze()
    for line in sys.stdin:
        if not (pid := os.fork()):
            return _become(**json.loads(line))
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
