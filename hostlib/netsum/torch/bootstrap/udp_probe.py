"""Finds the largest packets that UDP carries between the job's hosts, if it carries any."""

import contextlib
import select
import socket
import struct
import threading
import time
from collections.abc import Sequence

from netsum_protocol import mtu, wire

Peer = tuple[str, int]

_SECONDS, _RETRY_SECONDS = 3.0, 0.05
_ECHO = struct.Struct("16sH")
"""How a packet begins: the job's token, and the place of its receiver in the sender's list."""


class UdpProbe:
    """Echoes other hosts' probes until it is closed, and sends this host's.

    They leave from a socket of their own, as a rank's packets to another host's switch do. A
    firewall that lets in only replies thus stops both alike.
    """

    def __init__(self, address: str, token: str) -> None:
        self._address, self._token = address, token.encode()
        self._socket = self._open()
        self.port: int = self._socket.getsockname()[1]
        self._closed = False
        self._thread = threading.Thread(target=self._echo, name="netsum-probe", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):  # It wakes the thread, though nothing is connected.
            self._socket.shutdown(socket.SHUT_RD)
        self._thread.join()
        self._socket.close()

    def largest(self, peers: Sequence[Peer], builds: Sequence[int]) -> list[int]:
        """For each peer, the words of the largest build whose packets came back, or 0."""
        sizes, top = {wire.packet_bytes(words): words for words in builds}, max(builds)
        best, trying, deadline = [0] * len(peers), [top], time.monotonic() + _SECONDS
        with self._open() as sock:
            poller = select.poll()
            poller.register(sock, select.POLLIN)
            while min(best, default=top) < top and time.monotonic() < deadline:
                for place, peer in enumerate(peers):
                    for words in (each for each in trying if each > best[place]):
                        packet = _ECHO.pack(self._token, place).ljust(wire.packet_bytes(words))
                        with contextlib.suppress(OSError):  # This host's firewall, or an MTU.
                            sock.sendto(packet, peer)
                trying, retry = list(builds), time.monotonic() + _RETRY_SECONDS
                while min(best) < top and (left := retry - time.monotonic()) > 0:
                    if poller.poll(1000 * left) and (echo := self._receive(sock)[0]):
                        place = _ECHO.unpack_from(echo)[1] % len(best)
                        best[place] = max(best[place], sizes.get(len(echo), 0))
        return best

    def _open(self) -> socket.socket:
        sock = socket.socket(type=socket.SOCK_DGRAM)
        mtu.allow_fragments(sock, False)
        sock.bind((self._address, 0))
        return sock

    def _receive(self, sock: socket.socket) -> tuple[bytes, Peer]:
        """The next packet and its sender. It is empty unless it is this job's."""
        packet, sender = sock.recvfrom(mtu.ETHERNET_MTU)
        ours = len(packet) >= _ECHO.size and packet.startswith(self._token)
        return packet if ours else b"", sender

    def _echo(self) -> None:
        while not self._closed:
            with contextlib.suppress(OSError):
                packet, sender = self._receive(self._socket)
                if packet:
                    self._socket.sendto(packet, sender)
