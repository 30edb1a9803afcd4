"""The stages of one call: up to the host's leader, across the network, and down again.

Ranks must find that their calls differ before anything is changed. A host's ranks compare their
descriptors first. The leader then gives its first call on the network the whole call's descriptor,
so the hosts compare theirs at no cost. If either finds a difference, the leader vetoes the host's
next step, by taking one that no call has. Every rank then raises MismatchError.
"""

import contextlib
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from netsum.codec.dtypes import Array
from netsum.collectives.calls import Call, Checker
from netsum.collectives.descriptors import Collective, descriptor
from netsum.errors import Error, MismatchError
from netsum.hierarchy.hosts import Hosts
from netsum.hierarchy.uplink import Uplink
from netsum.local import Communicator
from netsum.session.work import Work

Piece = Iterator[None]
"""Part of a call. It yields once, when its host has handed it to the network."""

PIECES_IN_FLIGHT = 4
GRACE_SECONDS = 0.25
"""How much longer than their leader the other ranks wait, since it knows better whom to blame."""
_LEAST_SECONDS = 1e-3
_ARRIVAL = struct.Struct("16sdd")
"""What a rank tells its host as a call opens: the descriptor, its deadline, and the time."""
_CONFLICT = descriptor(Collective.BARRIER, length=1)
"""The descriptor of a host whose own ranks differ. No call has it."""


class Stages:
    """One rank's means of making one call. Only a leader has an uplink."""

    def __init__(
        self, hosts: Hosts, local: Communicator, uplink: Uplink | None, deadline: float
    ) -> None:
        self.hosts = hosts
        self._local, self._uplink, self._deadline = local, uplink, deadline
        self._latest: Work[None] | None = None
        self._descriptor: bytes | None = None
        """The call's, until the hosts have compared it."""
        self._comparison: Work[None] | None = None
        self._confirmed = True
        """Whether the host has taken a step since then, so that all its ranks know the outcome."""
        self._layer = 0

    def open(self, call: Call) -> None:
        """Waits for the host's ranks. Raises MismatchError if their calls differ."""
        mine = _ARRIVAL.pack(call.descriptor, self._deadline, time.monotonic())
        rows = np.empty((len(self.hosts.local), _ARRIVAL.size), np.uint8)
        self.on_host("all_gather", [np.frombuffer(mine, np.uint8)], [rows])
        descriptors, deadlines, times = zip(*_ARRIVAL.iter_unpack(rows.tobytes()), strict=True)
        self._layer = call.layer
        self._deadline = min(deadlines) + (0.0 if self._uplink else GRACE_SECONDS)
        if self._uplink:
            self._uplink.record_arrivals(times)
        if len(set(descriptors)) == 1:
            self._descriptor, self._confirmed = call.descriptor, False
            return
        if self._uplink:
            with contextlib.suppress(MismatchError):
                self.wait(self._start(Call(Collective.BARRIER, _CONFLICT)))
        raise MismatchError

    def pipeline(self, pieces: Iterable[Piece], several: bool) -> None:
        """Takes pieces through their stages, a few at a time, so that the network is never idle.

        several says that there may be more than one. The hosts then compare their calls meanwhile.
        """
        if several and self._uplink and self._descriptor and not self._comparison:
            self._comparison = self._start(Call(Collective.BARRIER, self._descriptor))
        in_flight: deque[Piece] = deque()
        for piece in pieces:
            next(piece)
            in_flight.append(piece)
            if len(in_flight) == PIECES_IN_FLIGHT:
                next(in_flight.popleft(), None)
        for piece in in_flight:
            next(piece, None)

    def close(self) -> None:
        """Ends the call. One that moved nothing is a barrier."""
        if self._descriptor:
            self.across(Checker.barrier)
        self.confirm()

    def drain(self) -> None:
        """Returns once the network has let go of the call's tensors, even after a failure."""
        if self._latest:
            self._latest.join()

    def confirm(self) -> None:
        """Returns once every rank here knows that the hosts' calls agree. It follows across."""
        if not self._confirmed:
            self.on_host("barrier", [], [])

    def on_host(
        self,
        kind: str,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        op: str = "",
        root: int = 0,
    ) -> None:
        """A collective of this host's ranks. root is a place among them, and 0 is the leader."""
        self._local.run(kind, inputs, outputs, op, root, self._deadline)
        self._confirmed |= not self._descriptor

    def down(self, values: Array) -> None:
        """Gives the host's other ranks the leader's values."""
        self.on_host("broadcast", [values], [] if self._uplink else [values])

    def across(self, make: Callable[[Checker], Call]) -> Work[None] | None:
        """Every rank calls it where the leader is to start a collective of the hosts.

        Only the leader calls make. It returns what to pass to wait.
        """
        whole, self._descriptor = self._descriptor, None
        if not self._uplink:
            return None
        call = make(self._uplink.checker)
        if whole:
            try:
                if not self._comparison:
                    call.descriptor = whole
                    self._run(call)
                    return None
                self.wait(self._comparison)
            except MismatchError:
                self.on_host("all_gather", [np.empty(0)], [np.empty(0)])
                raise
        return self._start(call)

    def wait(self, work: Work[None] | None) -> None:
        if work:
            try:
                work.wait()
            except Error as error:
                raise self._explain(error) from None

    def _run(self, call: Call) -> None:
        try:
            self._ready(call).session.call(call)
        except Error as error:
            raise self._explain(error) from None

    def _start(self, call: Call) -> Work[None]:
        self._latest = self._ready(call).session.start(call, lambda: None)
        return self._latest

    def _ready(self, call: Call) -> Uplink:
        assert self._uplink
        call.layer = self._layer
        self._uplink.session.timeout = max(self._deadline - time.monotonic(), _LEAST_SECONDS)
        return self._uplink

    def _explain(self, error: Error) -> Error:
        assert self._uplink
        if isinstance(error, MismatchError):
            # Its work keeps it, and its frames would keep the work and the call's tensors.
            return MismatchError(str(error.with_traceback(None)))
        return self._uplink.explain(error, self._local.timeout)
