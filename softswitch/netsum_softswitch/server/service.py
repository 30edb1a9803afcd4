"""P4Runtime's methods."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import grpc
from google.rpc import status_pb2  # type: ignore[import-untyped,unused-ignore]

from netsum_cc import BuildError
from netsum_p4runtime import p4runtime
from netsum_softswitch.device import Device
from netsum_softswitch.entities.values import Message, invalid
from netsum_softswitch.errors import ProgramError, RequestError, UnsupportedError, WriteError
from netsum_softswitch.loop import Loop
from netsum_softswitch.server.arbitration import MAX_CLIENTS, Arbiter, Client, status_number
from netsum_softswitch.server.packets import ControllerHeader, CpuPort

API_VERSION = "1.4.1"
_ENTITIES_PER_RESPONSE = 2048
_MAX_DETAILS = 2000
"""Characters. A client drops a status that passes its limit on metadata, 8 KB by default."""

Context = grpc.ServicerContext
_Set = p4runtime.SetForwardingPipelineConfigRequest
_Get = p4runtime.GetForwardingPipelineConfigRequest


class _Pipeline:
    def __init__(self, config: Message) -> None:
        self.config = config
        try:
            self.device = Device(config.p4info, config.p4_device_config)
            self.packet_out = ControllerHeader(config.p4info, "packet_out")
            self.packet_in = ControllerHeader(config.p4info, "packet_in")
        except UnsupportedError as error:
            raise RequestError("UNIMPLEMENTED", str(error)) from None
        except ProgramError as error:
            raise invalid(str(error)) from None
        except (BuildError, OSError) as error:
            raise RequestError(
                "FAILED_PRECONDITION", f"cannot compile the program: {error}"
            ) from None
        except MemoryError:
            raise RequestError("RESOURCE_EXHAUSTED", "the program does not fit in memory") from None


@contextmanager
def _answering(context: Context) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        context.abort(grpc.StatusCode[error.code], error.reason[:_MAX_DETAILS])
    except WriteError as error:
        summary = str(error)[:_MAX_DETAILS]
        status = status_pb2.Status(code=status_number("UNKNOWN"), message=summary)
        for at in range(error.updates):
            outcome = p4runtime.Error()
            if failure := error.failures.get(at):
                outcome.canonical_code, outcome.message = (
                    status_number(failure.code),
                    failure.reason,
                )
            status.details.add().Pack(outcome)
        context.set_trailing_metadata((("grpc-status-details-bin", status.SerializeToString()),))
        context.abort(grpc.StatusCode.UNKNOWN, summary)


class Service:
    """The P4Runtime service of one device."""

    def __init__(self, device_id: int, loop: Loop, cpu: CpuPort) -> None:
        self._arbiter = Arbiter(device_id)
        self._loop = loop
        self._cpu = cpu
        self._streams = threading.Semaphore(MAX_CLIENTS)
        self._changing = threading.Lock()
        # They differ between VERIFY_AND_SAVE and COMMIT: requests go to the saved one, and packets
        # through the running one.
        self._saved: _Pipeline | None = None
        self._running: _Pipeline | None = None

    @property
    def device(self) -> Device | None:
        """The one that frames go through."""
        return self._running.device if self._running else None

    def Capabilities(self, request: Message, context: Context) -> Message:
        return p4runtime.CapabilitiesResponse(p4runtime_api_version=API_VERSION)

    def SetForwardingPipelineConfig(self, request: Message, context: Context) -> Message:
        with _answering(context), self._changing:
            self._arbiter.check_primary(request)
            action = request.action
            if action == _Set.RECONCILE_AND_COMMIT:
                raise RequestError(
                    "UNIMPLEMENTED", "the embedded switch has no RECONCILE_AND_COMMIT"
                )
            if action == _Set.COMMIT:
                if request.HasField("config") or self._saved is self._running:
                    raise invalid("COMMIT takes no config, and follows VERIFY_AND_SAVE")
                pipeline = _present(self._saved)
            elif action in (_Set.VERIFY, _Set.VERIFY_AND_SAVE, _Set.VERIFY_AND_COMMIT):
                pipeline = _Pipeline(request.config)
            else:
                raise invalid("the request has no action")
            if action in (_Set.COMMIT, _Set.VERIFY_AND_COMMIT):
                self._running = pipeline
                self._loop.run(pipeline.device.core)
            if action != _Set.VERIFY:
                self._saved = pipeline
        return p4runtime.SetForwardingPipelineConfigResponse()

    def GetForwardingPipelineConfig(self, request: Message, context: Context) -> Message:
        response = p4runtime.GetForwardingPipelineConfigResponse()
        with _answering(context):
            self._arbiter.check_device(request)
            config = _present(self._saved).config
            if config.HasField("cookie"):
                response.config.cookie.CopyFrom(config.cookie)
            if request.response_type in (_Get.ALL, _Get.P4INFO_AND_COOKIE):
                response.config.p4info.CopyFrom(config.p4info)
            if request.response_type in (_Get.ALL, _Get.DEVICE_CONFIG_AND_COOKIE):
                response.config.p4_device_config = config.p4_device_config
        return response

    def Write(self, request: Message, context: Context) -> Message:
        with _answering(context):
            self._arbiter.check_primary(request)
            if request.atomicity != p4runtime.WriteRequest.CONTINUE_ON_ERROR:
                raise RequestError("UNIMPLEMENTED", "the only atomicity is CONTINUE_ON_ERROR")
            _present(self._saved).device.write(request.updates)
        return p4runtime.WriteResponse()

    def Read(self, request: Message, context: Context) -> Iterator[Message]:
        with _answering(context):
            self._arbiter.check_device(request)
            found = _present(self._saved).device.read(request.entities)
        for at in range(0, len(found) or 1, _ENTITIES_PER_RESPONSE):
            yield p4runtime.ReadResponse(entities=found[at : at + _ENTITIES_PER_RESPONSE])

    def StreamChannel(self, requests: Iterator[Message], context: Context) -> Iterator[Message]:
        if not self._streams.acquire(blocking=False):
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {MAX_CLIENTS} clients")
        client = Client()
        threading.Thread(
            target=self._listen, args=(client, requests), name="softswitch-stream", daemon=True
        ).start()
        with _answering(context):
            while (message := client.outbox.get()) is not None:
                if isinstance(message, RequestError):
                    raise message
                yield message

    def packet_in(self, frame: bytes) -> None:
        """Gives the primary a frame that left by the CPU port."""
        primary, pipeline = self._arbiter.primary, self._running
        if primary and pipeline and (packet := pipeline.packet_in.packet(frame)) is not None:
            primary.offer(packet=packet)

    def _listen(self, client: Client, requests: Iterator[Message]) -> None:
        ending = None
        try:
            # The client has gone, or the switch is closing.
            with suppress(grpc.RpcError, OSError):
                for request in requests:
                    if request.HasField("arbitration"):
                        self._arbiter.update(client, request.arbitration)
                    else:
                        self._packet_out(client, request)
        except RequestError as error:
            ending = error
        finally:
            self._arbiter.leave(client)
            self._streams.release()
            client.outbox.put(ending)

    def _packet_out(self, client: Client, request: Message) -> None:
        """A refusal is reported on the stream, which stays open."""
        try:
            if not request.HasField("packet"):
                raise RequestError("UNIMPLEMENTED", "the stream takes arbitration and packets only")
            if client is not self._arbiter.primary:
                raise RequestError("PERMISSION_DENIED", "only the primary client sends packets")
            self._cpu.send(_present(self._running).packet_out.frame(request.packet))
        except RequestError as error:
            about = "packet_out" if request.HasField("packet") else "other"
            report = {"canonical_code": status_number(error.code), "message": error.reason}
            client.offer(error={**report, about: {}})


def _present(pipeline: _Pipeline | None) -> _Pipeline:
    if pipeline is None:
        raise RequestError("FAILED_PRECONDITION", "the switch has no pipeline yet")
    return pipeline
