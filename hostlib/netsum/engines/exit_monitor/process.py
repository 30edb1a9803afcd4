"""The exit monitor's program, which tells a rank's peers when the rank's process has ended.

It shares the rank's UDP sockets, since a switch admits packets from no other. Its standard input
is a Unix socket, which the kernel closes when the rank ends and not when it is paused. It runs as
a script, without the package.
"""

import contextlib
import marshal
import resource
import signal
import socket
import time

_INTERVAL = 0.05


def main() -> None:
    """Collects registrations until the rank ends, and then sends their heartbeats.

    A message is a group's key, switches and heartbeats, and the first carries its socket. A later
    one replaces the switches, or takes the group back if it has none.
    """
    # A scheduler may signal every process of a job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    # The rank may raise its own limit later, to make more groups.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rank = socket.socket(fileno=0)
    sockets: dict[bytes, socket.socket] = {}
    switches: dict[bytes, list[tuple[str, int]]] = {}
    heartbeats: dict[bytes, list[bytes]] = {}
    while True:
        message, descriptors, _, _ = socket.recv_fds(rank, 1 << 16, 1)
        if not message:
            break
        key, addresses, packets = marshal.loads(message)
        if descriptors:
            sockets[key], heartbeats[key] = socket.socket(fileno=descriptors[0]), packets
        if key in sockets:
            switches[key] = addresses
            if not addresses:
                sockets.pop(key).close()
                del switches[key], heartbeats[key]
    for turn in zip(*heartbeats.values(), strict=True):
        for key, packet in zip(heartbeats, turn, strict=True):
            # Any switch may be dead, and this host's own may have ended with the rank.
            for address in switches[key]:
                with contextlib.suppress(OSError):
                    sockets[key].sendto(packet, socket.MSG_DONTWAIT, address)
        time.sleep(_INTERVAL)


if __name__ == "__main__":
    main()
