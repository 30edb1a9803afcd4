"""Runs a command in fresh network, mount and PID namespaces: `sandbox.py LIFELINE COMMAND...`.

Nothing made in there touches the machine, and the kernel removes all of it, processes included,
when the namespace's first process ends. That happens when the command ends, or soon after the
other end of the socket LIFELINE closes, as it does even when its owner gets SIGKILL.

The command starts with SIGINT, SIGTERM and SIGHUP blocked. This file runs as a script with only
the standard library, because a process that has threads cannot enter a user namespace.
"""

import ctypes
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

REFUSED = 125
"""The exit status when the system does not allow the namespaces."""
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STOP_SECONDS = 5.0

# From Linux's headers. Python's os module lacks them before 3.12.
_NEW_MOUNTS, _NEW_USER, _NEW_PIDS, _NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_NOSUID_NODEV_NOEXEC, _RECURSIVE, _PRIVATE = 0xE, 0x4000, 0x40000


def command_line(lifeline: int, *command: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(lifeline), *command]


def _libc(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


def _unshare() -> None:
    fresh = _NEW_MOUNTS | _NEW_PIDS | _NEW_NETWORK
    user, group = os.geteuid(), os.getegid()
    try:
        _libc("unshare", fresh)
    except PermissionError:
        _libc("unshare", fresh | _NEW_USER)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    _libc("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _PRIVATE), None)


def _wait_for(child: int) -> int:
    """The child's exit status. Orphans are reaped meanwhile."""
    while (ended := os.wait())[0] != child:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _follow(lifeline: int, child: int) -> None:
    poller = select.poll()
    poller.register(lifeline, select.POLLRDHUP)
    poller.poll()
    try:
        os.kill(child, signal.SIGTERM)
        time.sleep(_STOP_SECONDS)
    finally:
        os._exit(1)


def main(lifeline: int, command: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        _unshare()
        if first := os.fork():
            os.close(lifeline)
            return _wait_for(first)
        for kind, place in ((b"proc", b"/proc"), (b"sysfs", b"/sys")):
            _libc("mount", kind, place, kind, ctypes.c_ulong(_NOSUID_NODEV_NOEXEC), None)
    except OSError:
        return REFUSED
    if not (child := os.fork()):
        os.execvp(command[0], command)
    threading.Thread(target=_follow, args=(lifeline, child), daemon=True).start()
    return _wait_for(child)


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), sys.argv[2:]))
