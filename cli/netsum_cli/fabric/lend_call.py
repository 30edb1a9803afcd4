"""The lender's end of one Lend call."""

import queue
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress

from netsum_cli.fabric.lent_switch import LentSwitch
from netsum_protocol import lending
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub


class LendCall:
    """Offers a switch at once. One thread serves the call, and any other may leave or cancel."""

    def __init__(self, api: ControllerStub, switch: LentSwitch, offer: pb.Offer) -> None:
        self._switch = switch
        self._pause = lending.HEARTBEAT_SECONDS * (lending.SPINE_FACTOR if offer.spine else 1)
        self._proofs = socket.socket(type=socket.SOCK_DGRAM)
        self._proofs.bind((switch.host, 0))
        self._proofs.settimeout(lending.SILENCE_SECONDS)
        first = pb.LendRequest(offer=offer)
        first.offer.proof_port = self._proofs.getsockname()[1]
        self._outgoing: queue.SimpleQueue[pb.LendRequest | None] = queue.SimpleQueue()
        self._outgoing.put(first)
        self._stream = api.Lend(self._requests())

    def serve(self, on_accepted: Callable[[], None]) -> None:
        """Obeys the controller until it lets the switch go. Raises grpc.RpcError otherwise."""
        try:
            for response in self._stream:
                if response.prove:
                    self._outgoing.put(pb.LendRequest(proof=self._proof()))
                elif response.accepted:
                    self._proofs.close()
                    on_accepted()
                elif response.HasField("order"):
                    answer = self._switch.carry_out(response.order)
                    self._outgoing.put(pb.LendRequest(answer=answer))
        finally:
            self._proofs.close()
            self.cancel()

    def leave(self) -> None:
        self._outgoing.put(pb.LendRequest(leave=True))

    def cancel(self) -> None:
        self._stream.cancel()
        self._outgoing.put(None)

    def _proof(self) -> bytes:
        with suppress(TimeoutError):
            return self._proofs.recv(lending.PROOF_BYTES)
        return b""

    def _requests(self) -> Iterator[pb.LendRequest]:
        while True:
            try:
                request = self._outgoing.get(timeout=self._pause)
            except queue.Empty:
                request = pb.LendRequest()
            if request is None:
                return
            yield request
