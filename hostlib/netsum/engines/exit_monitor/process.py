"""The exit monitor's program, which tells a rank's peers when the rank's process has ended.

It shares the rank's UDP sockets, since the switch admits packets from no other. Its standard input
is a Unix socket, which the kernel closes when the rank ends and not when it is paused. It runs as
a script, without the package.
"""

import contextlib
import os
import resource
import signal
import socket
import time

KEY_BYTES = 8
PACKET_BYTES = 32
_INTERVAL = 0.05


def main() -> None:
    """Collects registrations until the rank ends, and then sends their heartbeats.

    A message is a key, then heartbeats, and carries their socket. A key alone takes it back.
    """
    # A scheduler may signal every process of a job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    # The rank may raise its own limit later, to make more groups.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    rank = socket.socket(fileno=0)
    registered: dict[bytes, tuple[int, bytes]] = {}
    while True:
        message, descriptors, _, _ = socket.recv_fds(rank, 1 << 16, 1)
        if not message:
            break
        key = message[:KEY_BYTES]
        if descriptors:
            registered[key] = descriptors[0], message[KEY_BYTES:]
        elif key in registered:
            os.close(registered.pop(key)[0])
    longest = max((len(packets) for _, packets in registered.values()), default=0)
    for start in range(0, longest, PACKET_BYTES):
        for descriptor, packets in registered.values():
            with contextlib.suppress(OSError):
                os.write(descriptor, packets[start : start + PACKET_BYTES])
        time.sleep(_INTERVAL)


if __name__ == "__main__":
    main()
