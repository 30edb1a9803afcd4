"""Runs p4runtime-shell as an onlooker. This file runs in .venv-shell, where netsum is absent.

The stock client opens a stream and bids for primary. Even the lowest bid wins on BMv2 while the
controller is away, so this client keeps no stream. P4Runtime needs none for reads.
"""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import grpc
from IPython import start_ipython
from p4.v1 import p4runtime_pb2
from p4runtime_sh import shell
from p4runtime_sh.p4runtime import P4RuntimeClient, P4RuntimeException, P4RuntimeWriteException
from p4runtime_sh.utils import UserError


def _fail(message: str, status: int) -> NoReturn:
    print(f"netsum: {message}", file=sys.stderr)
    sys.exit(status)


class Onlooker(P4RuntimeClient):  # type: ignore[misc]
    """Reads anything, and writes only entries of the tables whose aliases are writable."""

    def __init__(self, address: str, device_id: int, writable: Sequence[str] = ()) -> None:
        # gRPC would send even a loopback connection to the user's web proxy.
        for proxy in ("grpc_proxy", "https_proxy", "http_proxy"):
            os.environ.pop(proxy, None)
        super().__init__(device_id, address, (0, 0))
        try:
            tables = {t.preamble.alias: t.preamble.id for t in self.get_p4info().tables}
        except P4RuntimeException as error:
            _fail(f"cannot read the switch at {address}: {error}", 2)
        if unknown := [name for name in writable if name not in tables]:
            _fail(f"the switch has no table {unknown[0]}; it has {', '.join(sorted(tables))}", 2)
        self._writable = {tables[name] for name in writable}
        rights = " but for " + ", ".join(writable) if writable else ""
        self.summary = f"Attached to device {device_id} at {address}, read-only{rights}."

    def set_up_stream(self) -> None:
        pass

    def get_stream_packet(self, type_: str, timeout: float | None = None) -> None:
        """None tells the shell's listeners that the stream has ended."""

    def tear_down(self) -> None:
        self.channel.close()

    def set_fwd_pipe_config(self, p4info_path: str, bin_path: str) -> NoReturn:
        raise UserError("This shell is read-only: the controller loads the program")

    def write_update(self, update: Any) -> Any:
        return self.write(p4runtime_pb2.WriteRequest(updates=[update]))

    def write(self, req: Any) -> Any:
        if any(u.entity.table_entry.table_id not in self._writable for u in req.updates):
            raise UserError("This shell is read-only. --write TABLE opens a table of your own")
        self.election_id = self._primarys_id()
        return super().write(req)

    def _primarys_id(self) -> tuple[int, int]:
        """A switch takes writes under that id only. It tells it to a stream that bids none."""
        asking = p4runtime_pb2.StreamMessageRequest(arbitration={"device_id": self.device_id})
        try:
            answer, *_ = self.stub.StreamChannel(iter([asking]), timeout=10)
        except grpc.RpcError as error:
            raise UserError(f"The switch does not name its primary: {error.details()}") from None
        return answer.arbitration.election_id.high, answer.arbitration.election_id.low


def _session(client: Onlooker, user_ns: dict[str, Any], config: Any, argv: list[str]) -> None:
    if sys.stdin.isatty():
        config.TerminalInteractiveShell.banner2 = client.summary + "\n"
        # The pinned jedi cannot parse a current Python.
        config.Completer.use_jedi = False
        start_ipython(user_ns=user_ns, config=config, argv=argv)
        return
    user_ns["global_options"]["verbose"] = False
    try:
        exec(compile(sys.stdin.buffer.read(), "<stdin>", "exec"), user_ns)
    except (UserError, P4RuntimeException, P4RuntimeWriteException) as error:
        _fail(str(error).strip(), 1)


def main() -> None:
    client = Onlooker(**json.loads(sys.argv.pop()))
    # The shell has no hooks, and only its main() builds the names that its manual describes.
    shell.P4RuntimeClient = lambda *_: client
    shell.start_ipython = lambda **options: _session(client, **options)
    shell.main()


if __name__ == "__main__":
    main()
