"""What a testbed needs of the machine, and how to get each thing."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import dataclass

from netsum_testbed import sandbox
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import BMV2, SwitchKind

_PACKAGES = {
    "mnexec": "mininet",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "ifconfig": "net-tools",
    "nsenter": "util-linux",
    "bash": "bash",
}
RIGHTS = (
    "the right to make network namespaces",
    "use sudo, or allow user namespaces: sysctl user.max_user_namespaces=1000, and on Ubuntu "
    "kernel.apparmor_restrict_unprivileged_userns=0. A container needs --privileged",
)


@dataclass(frozen=True)
class Check:
    """One thing that a testbed needs, and whether this machine has it."""

    name: str
    fix: str
    passed: bool

    def __str__(self) -> str:
        return f"{self.name} is missing: {self.fix}"


def search_path() -> str:
    """This environment's programs come first, even under sudo. Users' PATH often lacks sbin."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    ordered = [os.path.dirname(sys.executable), *folders, "/usr/sbin", "/sbin"]
    return os.pathsep.join(dict.fromkeys(ordered))


def program(name: str, package: str) -> Check:
    fix = f"install it (Debian and Ubuntu: sudo apt install {package})"
    return Check(name, fix, shutil.which(name, path=search_path()) is not None)


def programs() -> list[Check]:
    library = Check(
        "Mininet's Python package",
        f"{sys.executable} -m pip install 'netsum[testbed]'",
        all(map(importlib.util.find_spec, ("mininet", "distutils"))),
    )
    return [library, *(program(name, package) for name, package in _PACKAGES.items())]


def bmv2() -> Check:
    fix = (
        "install the P4 project's p4lang-bmv2 package "
        "(https://github.com/p4lang/behavioral-model#installing-bmv2), or use --switch embedded"
    )
    return Check(f"BMv2 ({BMV2})", fix, shutil.which(BMV2) is not None)


def optional() -> list[Check]:
    """The testbed runs without these."""
    p4c = Check(
        "p4c (p4c-bm2-ss)",
        "to change the P4, install the P4 project's p4lang-p4c package "
        "(https://github.com/p4lang/p4c#installation)",
        shutil.which("p4c-bm2-ss") is not None,
    )
    return [bmv2(), p4c, program("ping", "iputils-ping"), program("iperf3", "iperf3")]


def require(switch: SwitchKind) -> None:
    """Raises TestbedError, with a line for each program that is missing."""
    _require([*programs(), bmv2()] if switch == "bmv2" else programs())


def lan_programs() -> list[Check]:
    """What hosts on a plain bridge need."""
    return [program(name, _PACKAGES[name]) for name in ("ip", "tc", "nsenter")]


def require_lan() -> None:
    _require(lan_programs())


def _require(needs: list[Check]) -> None:
    if missing := [str(check) for check in needs if not check.passed]:
        raise TestbedError("\n".join(missing))


def _works_in_sandbox(script: str) -> bool:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = subprocess.run(
            sandbox.command_line(theirs.fileno(), "/bin/sh", "-c", script),
            pass_fds=[theirs.fileno()],
            env={"PATH": search_path()},
            capture_output=True,
        )
    return done.returncode == 0


def kernel() -> list[Check]:
    """Tries each feature for real, as far as the rights and the programs allow."""
    rights = Check(*RIGHTS, _works_in_sandbox(":"))
    if not (rights.passed and all(program(name, "").passed for name in ("ip", "tc"))):
        return [rights]
    veth = "ip link add name near type veth peer name far"
    tbf = "tc qdisc add dev lo root tbf rate 1mbit burst 10000 limit 10000"
    return [
        rights,
        Check("the kernel's veth driver", "sudo modprobe veth", _works_in_sandbox(veth)),
        Check("the kernel's rate limiter", "sudo modprobe sch_tbf", _works_in_sandbox(tbf)),
    ]


def needed() -> list[Check]:
    """A testbed on the embedded switch can run if all of these pass."""
    return [*programs(), *kernel()]
