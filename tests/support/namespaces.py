"""Network namespaces that have no name, and so end with the process that made them."""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from softswitch.running import TIMEOUT
from support.waiting import until

_LIBC = ctypes.CDLL(None, use_errno=True)
_NETWORK, _CURRENT = 0x40000000, "/proc/thread-self/ns/net"


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _returning():
    with open(_CURRENT) as home:
        # Where there is no way back, this fails before the thread has left.
        _check(_LIBC.setns(home.fileno(), _NETWORK))
        try:
            yield
        finally:
            _check(_LIBC.setns(home.fileno(), _NETWORK))


@contextmanager
def entered(descriptor):
    with _returning():
        _check(_LIBC.setns(descriptor, _NETWORK))
        yield


class Namespace:
    def __init__(self, stack):
        with _returning():
            _check(_LIBC.unshare(_NETWORK))
            self._fd = os.open(_CURRENT, os.O_RDONLY)
        stack.callback(os.close, self._fd)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self._stack = stack

    def entered(self):
        """Sockets, threads and processes that this thread makes meanwhile stay inside."""
        return entered(self._fd)

    def run(self, *command, text=None):
        with self.entered():
            subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.DEVNULL)

    def ip(self, *lines):
        self.run("ip", "-batch", "-", text="\n".join(lines))

    def is_up(self, interface):
        """The kernel notices a carrier a moment late, and until then drops what is sent."""
        with self.entered():
            return b"state UP" in subprocess.check_output(["ip", "link", "show", interface])

    def socket(self, *kind):
        with self.entered():
            opened = self._stack.enter_context(socket.socket(*kind))
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        opened.settimeout(TIMEOUT)
        return opened

    def tap(self, interface):
        """A socket for whole frames."""
        opened = self.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        opened.bind((interface, 3))
        return opened


def mac(number):
    return f"02:00:00:00:00:{number:02x}"


@contextmanager
def star(count=2, offloads=True, addressed=True):
    """The switch's namespace, with interfaces p1 to p<count>, and each host's, with eth0.

    Hosts know each other's MACs, and no interface sends a frame that a test did not ask for.
    """
    if not (shutil.which("ip") and shutil.which("ethtool")):
        pytest.skip("needs ip and ethtool")
    with ExitStack() as stack:
        try:
            centre = Namespace(stack)
        except PermissionError:
            pytest.skip("needs the right to make network namespaces")
        centre.ip("link set lo up")
        hosts = {number: Namespace(stack) for number in range(1, count + 1)}
        for n, host in hosts.items():
            centre.ip(
                f"link add p{n} type veth peer eth0 address {mac(n)} netns {host.path}",
                f"link set p{n} addrgenmode none",
                f"link set p{n} up",
            )
            lines = ["link set eth0 addrgenmode none", "link set eth0 arp off"]
            if addressed:
                lines += [f"addr add 10.0.0.{n}/24 dev eth0", f"addr add fd00::{n}/64 dev eth0"]
            lines += ["link set eth0 up"]
            for other in hosts.keys() - {n} if addressed else ():
                for address in (f"10.0.0.{other}", f"fd00::{other}"):
                    lines.append(f"neigh add {address} lladdr {mac(other)} dev eth0")
            host.ip(*lines)
            until(partial(centre.is_up, f"p{n}"))
            for side, interface in () if offloads else ((centre, f"p{n}"), (host, "eth0")):
                side.run("ethtool", "-K", interface, "tx", "off", "rx", "off", "gso", "off")
        yield centre, hosts
