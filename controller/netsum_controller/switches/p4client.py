"""A switch behind P4Runtime."""

import hashlib
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from itertools import cycle
from typing import Any, TypeVar

import grpc
from google.protobuf import text_format
from google.rpc import code_pb2, status_pb2  # type: ignore[import-untyped,unused-ignore]

from netsum_controller.errors import InvalidError, SwitchError
from netsum_controller.switches.election import DEFENCE_SECONDS, Candidate, Election, words
from netsum_controller.switches.fabric import SwitchConfig
from netsum_controller.switches.pipeline import Pipeline
from netsum_controller.threads import detached
from netsum_p4runtime import p4runtime, stub
from netsum_protocol.channel import connect_to_switch

_CALL_SECONDS = 10.0
_RPC_SECONDS = _CALL_SECONDS + 1
"""gRPC's own deadline, which only ends a call that was given up on."""
_POLL_SECONDS = 0.05
_CLOSE_SECONDS = 1.0
_THREAD = "netsum-p4runtime-call"
_PIPELINE_SECONDS = 300.0
"""The embedded switch compiles a program that it has not seen before."""

_T = TypeVar("_T")


class _Session:
    """One stream to the switch. The controller is primary for as long as it lasts."""

    def __init__(
        self, service: Any, device_id: int, candidate: Candidate, on_packet: Callable[[bytes], None]
    ) -> None:
        self._on_packet = on_packet
        self.election = Election(
            candidate,
            lambda bid: self.send(arbitration={"device_id": device_id, "election_id": words(bid)}),
        )
        self._outgoing: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._stream = service.StreamChannel(iter(self._outgoing.get, None))
        self._reader = threading.Thread(target=self._listen, name="netsum-p4runtime", daemon=True)
        self._reader.start()

    @property
    def primary(self) -> bool:
        return self.election.primary

    @property
    def problem(self) -> str:
        return self.election.problem

    def send(self, **message: Any) -> None:
        self._outgoing.put(p4runtime.StreamMessageRequest(**message))

    def close(self) -> None:
        self._outgoing.put(None)
        self._stream.cancel()
        self._reader.join(_CLOSE_SECONDS)

    def _listen(self) -> None:
        problem = "it closed the connection"
        try:
            for message in self._stream:
                if message.HasField("arbitration"):
                    highest, code = message.arbitration.election_id, message.arbitration.status.code
                    self.election.hear(highest.high << 64 | highest.low, code != code_pb2.NOT_FOUND)
                elif message.HasField("packet"):
                    self._on_packet(message.packet.payload)
        except grpc.RpcError as error:
            problem = _reason(error)
        finally:
            self.election.end(problem)


class P4RuntimeSwitch:
    """A P4Runtime client for one switch.

    Every call has a deadline, and fails at once while the switch is not connected.

    With silence_seconds, a call also fails once the switch has answered nothing for that long,
    while its peers did answer. On a busy machine all are slow, and none is given up on.
    """

    def __init__(
        self, config: SwitchConfig, pipeline: Pipeline, silence_seconds: float | None = None
    ) -> None:
        self.on_packet: Callable[[bytes], None] = lambda _: None
        """Called on another thread with each packet-in. Set it before connecting."""
        self.peers: Sequence[P4RuntimeSwitch] = ()
        self._silence = silence_seconds
        try:
            program = config.program.read_bytes()
        except OSError as error:
            raise InvalidError(f"cannot read the P4 program: {error}") from error
        digest = hashlib.sha256(program + pipeline.info.SerializeToString(deterministic=True))
        self._pipeline = p4runtime.ForwardingPipelineConfig(
            p4info=pipeline.info,
            p4_device_config=program,
            cookie={"cookie": int.from_bytes(digest.digest()[:8], "big")},
        )
        self._address = config.address
        self._device = config.device_id
        self._channel = connect_to_switch(config.address)
        self._service = stub(self._channel)
        self._candidate = Candidate()
        self._session: _Session | None = None
        self._closed = False
        self._problem = "it is not connected"

    @property
    def connected(self) -> bool:
        session = self._session
        return session is not None and session.primary

    def wait_until_lost(self) -> None:
        """Returns once it is not connected."""
        if session := self._session:
            session.election.wait_until_deposed()

    def connect(self) -> None:
        """Becomes the primary controller, and loads the program unless the switch runs it.

        It may run beside the other calls, which fail until it is done. Closing cuts it short.
        """
        self._disconnect()
        try:
            self._session = self._open_session()
        except ValueError:
            # gRPC's answer to a call on a closed channel.
            if not self._closed:
                raise
        self._primary()

    def close(self) -> None:
        self._closed = True
        self._disconnect()
        wait([detached(self._channel.close, _THREAD)], _CLOSE_SECONDS)

    def write(self, updates: Sequence[Any]) -> None:
        request = p4runtime.WriteRequest(device_id=self._device, updates=updates)
        work = partial(self._change, self._primary(), self._service.Write, request, _RPC_SECONDS)
        self._call("write its tables", work, updates)

    def read(self, entities: Sequence[Any]) -> list[Any]:
        request = p4runtime.ReadRequest(device_id=self._device, entities=entities)
        replies = self._call(
            "be read", lambda: list(self._service.Read(request, timeout=_RPC_SECONDS))
        )
        return [entity for reply in replies for entity in reply.entities]

    def packet_out(self, frame: bytes) -> None:
        self._primary().send(packet={"payload": frame})

    def _open_session(self) -> _Session | None:
        if self._candidate.beaten:
            self._problem = self._candidate.beaten
            return None
        session = _Session(self._service, self._device, self._candidate, self.on_packet)
        session.election.run(_CALL_SECONDS)
        try:
            if session.primary:
                # Loading it again would empty the switch under its running jobs.
                if self._cookie() != self._pipeline.cookie.cookie:
                    self._load(session)
                return session
            self._problem = session.problem
        except grpc.RpcError as error:
            self._problem = f"it would not load the program: {_reason(error)}"
        session.close()
        return None

    def _cookie(self) -> int | None:
        kind = p4runtime.GetForwardingPipelineConfigRequest
        request = kind(device_id=self._device, response_type=kind.COOKIE_ONLY)
        try:
            reply = self._service.GetForwardingPipelineConfig(request, timeout=_CALL_SECONDS)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                return None
            raise
        return int(reply.config.cookie.cookie)

    def _load(self, session: _Session) -> None:
        kind = p4runtime.SetForwardingPipelineConfigRequest
        request = kind(device_id=self._device, action=kind.VERIFY_AND_COMMIT, config=self._pipeline)
        self._change(session, self._service.SetForwardingPipelineConfig, request, _PIPELINE_SECONDS)

    def _change(self, session: _Session, method: Any, request: Any, seconds: float) -> None:
        """Between a challenge and its defence the switch refuses a request whole."""
        while True:
            held = self._candidate.held
            request.election_id.CopyFrom(p4runtime.Uint128(**words(held)))
            try:
                method(request, timeout=seconds)
                return
            except grpc.RpcError as error:
                denied = error.code() == grpc.StatusCode.PERMISSION_DENIED
                if not (denied and session.election.regained(held, DEFENCE_SECONDS)):
                    raise

    def _disconnect(self) -> None:
        session, self._session = self._session, None
        if session:
            self._problem = self._problem if session.primary else session.problem
            session.close()

    def _primary(self) -> _Session:
        session = self._session
        if session is None or not session.primary:
            problem = session.problem if session else self._problem
            raise SwitchError(f"cannot control the switch at {self._address}: {problem}")
        return session

    def _await(self, call: Future[_T], session: _Session) -> str:
        """Why the call is given up, if it is. A switch that is only slow still answers a ping."""
        deadline = time.monotonic() + _CALL_SECONDS
        ping, witness, polls = None, None, 0
        peers = cycle([peer for peer in self.peers if peer.connected] or [None])
        while not wait([call], _POLL_SECONDS).done:
            if not session.primary:
                return session.problem
            if time.monotonic() > deadline:
                return f"it did not answer in {_CALL_SECONDS:g} s"
            if not self._silence:
                continue
            if ping is None or ping.done():
                ping, polls = detached(self._ping, _THREAD), 0
            if witness is None or witness.done():
                # Counting answers leaves out the time for which the machine was too busy for any.
                polls += not (witness and witness.exception())
                peer = next(peers)
                witness = detached(partial(peer._ping, self._silence), _THREAD) if peer else None
            if polls * _POLL_SECONDS > self._silence:
                return f"it was silent for {self._silence:g} s"
        return ""

    def _ping(self, seconds: float = _CALL_SECONDS) -> None:
        try:
            self._service.Capabilities(p4runtime.CapabilitiesRequest(), timeout=seconds)
        except grpc.RpcError as error:
            # Intel's server lacks the call, and saying so is an answer too.
            if error.code() != grpc.StatusCode.UNIMPLEMENTED:
                raise

    def _call(self, purpose: str, work: Callable[[], _T], updates: Sequence[Any] = ()) -> _T:
        session = self._primary()
        # A gRPC call that starts as its server stops can block for ever, whatever its deadline.
        call = detached(work, _THREAD)
        if problem := self._await(call, session):
            # Later calls fail at once, instead of each waiting out its own deadline.
            self._problem = problem
            self._disconnect()
            raise SwitchError(f"cannot control the switch at {self._address}: {self._problem}")
        try:
            return call.result()
        except grpc.RpcError as error:
            reason = _refused_updates(error, updates) or _reason(error)
            message = f"the switch at {self._address} would not {purpose}: {reason}"
            raise SwitchError(message) from error


def _reason(error: grpc.RpcError) -> str:
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return "it is not running, or out of reach"
    return error.details() or error.code().name


def _refused_updates(error: grpc.RpcError, updates: Sequence[Any]) -> str:
    """A failed batch has one status for each update. Names the first that failed."""
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    details = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
    outcomes = [p4runtime.Error.FromString(detail.value) for detail in details]
    failed = [pair for pair in zip(updates, outcomes, strict=False) if pair[1].canonical_code]
    if not failed:
        return ""
    update, outcome = failed[0]
    return (
        f"{len(failed)} of {len(updates)} updates failed, the first with "
        f"{code_pb2.Code.Name(outcome.canonical_code)} ({outcome.message}): "
        f"{text_format.MessageToString(update, as_one_line=True)}"
    )
