"""The shell commands that make links and bridges, and a way to run them in a namespace."""

import os
import subprocess
from collections.abc import Sequence
from ipaddress import ip_interface

from netsum_testbed import requirements
from netsum_testbed.errors import TestbedError
from netsum_testbed.plan import Cable

# Without IPv6 a link carries only what users send. Some kernels have none to turn off.
NO_IPV6 = "echo 1 2>/dev/null >/proc/sys/net/ipv6/conf/default/disable_ipv6 || :"


def run(enter: Sequence[str], *commands: str) -> str:
    """The output of commands in a shell that enter starts. Raises TestbedError."""
    done = subprocess.run(
        [*enter, "sh", "-exc", "\n".join(commands)],
        env=os.environ | {"PATH": requirements.search_path()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        failure = " ".join(f"\n{done.stderr}".rpartition("\n+ ")[2].split())
        raise TestbedError(f"cannot build the network: {failure}. `netsum doctor` may say why")
    return done.stdout


def prepare(interface: str, mtu: int, *, offloads: bool) -> list[str]:
    """Brings an interface up."""
    plain = [] if offloads else [f"ethtool -K {interface} rx off tx off sg off gso off gro off"]
    return [*plain, f"ip link set dev {interface} mtu {mtu} up"]


def address(interface: str, with_prefix: str, *, cubic: bool) -> list[str]:
    """CUBIC fills a clean link, where BBR leaves 5 to 10% unused."""
    route = f"ip route replace {ip_interface(with_prefix).network} dev {interface} congctl cubic"
    return [f"ip address add {with_prefix} dev {interface}", *[route] * cubic]


def bridge(name: str, members: Sequence[str]) -> list[str]:
    """A Linux bridge that learns addresses, and sends nothing of its own."""
    return [
        f"ip link add name {name} type bridge mcast_snooping 0",
        *(f"ip link set dev {member} master {name}" for member in members),
        f"ip link set dev {name} up",
    ]


def shape(interface: str, cable: Cable) -> list[str]:
    """Holds what leaves an interface to a cable's rate."""
    if cable.link.rate is None:
        return []
    limits = f"rate {cable.link.rate:.0f}bit burst {cable.burst} limit {cable.queue}"
    return [f"tc qdisc replace dev {interface} root tbf {limits}"]
