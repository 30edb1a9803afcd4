"""The lender's program. It runs the entry point `lender` of the group `netsum.fabrics`.

Each process that needs the switch holds a Unix socket to this one, which the kernel closes however
that process ends. The first is the standard input, which also brings the order and the listening
socket for the others. Each is sent the switch's ticket, or why there is no switch, and the program
ends with the last of them. It runs as a script, without the package.
"""

import contextlib
import gc
import marshal
import os
import selectors
import signal
import socket
import struct
import sys
from importlib.metadata import entry_points

from netsum_protocol.channel import Credentials
from netsum_protocol.v1 import controller_pb2 as pb

_LEAVE_SECONDS = 5
_PEER = struct.Struct("iII")


def _serve(first: socket.socket, listener: socket.socket, answer: bytes) -> None:
    with listener, selectors.DefaultSelector() as selector:

        def admit(holder: socket.socket) -> None:
            selector.register(holder, selectors.EVENT_READ, holder)
            with contextlib.suppress(OSError):
                holder.send(answer)

        selector.register(listener, selectors.EVENT_READ)
        admit(first)
        while len(selector.get_map()) > 1:
            for key, _ in selector.select():
                if key.data:
                    selector.unregister(key.data)
                    key.data.close()
                    continue
                holder = listener.accept()[0]
                peer = holder.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
                if _PEER.unpack(peer)[1] == os.geteuid():
                    admit(holder)
                else:
                    holder.close()


def main() -> None:
    # A scheduler may signal every process of a job.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    lend, cause = None, ""
    gc.disable()  # The ranks are waiting, and imports leave nothing to collect.
    try:
        lend = entry_points(group="netsum.fabrics")["lender"].load()
    except Exception as error:
        cause = f"its program cannot be loaded ({error!r}). Install netsum again"
    gc.freeze()
    gc.enable()
    first = socket.socket(fileno=0)
    if not (descriptors := socket.recv_fds(first, 1, 1)[1]):
        return
    with first.makefile("rb") as order:
        controller, token, authority, host, request = marshal.load(order)
    launch = pb.JoinRequest.FromString(request)
    with contextlib.ExitStack() as lent:
        try:
            if lend:
                lent.enter_context(lend(controller, Credentials(token, authority), host, launch))
        except Exception as error:
            cause = str(error) or type(error).__name__
        lent.callback(signal.alarm, _LEAVE_SECONDS)
        # After a failure it stays too, so that the host's other ranks do not each try again.
        answer = marshal.dumps(("" if cause else launch.ticket, cause[:1000]))
        _serve(first, socket.socket(fileno=descriptors[0]), answer)


if __name__ == "__main__":
    main()
