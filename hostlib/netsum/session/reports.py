"""The reports that a rank sends the controller with each renewal of a lease, and as it leaves."""

import time

from netsum.control.comm_ratio import IDLE_RATIO
from netsum.session.endpoint import Endpoint
from netsum.session.runner import Runner
from netsum_protocol.v1 import controller_pb2 as pb

_NOTHING = pb.Report()


class Reporter:
    """The source of a rank's reports. Renewals begin during the join, before there is a runner."""

    def __init__(self) -> None:
        self.runner: Runner | None = None
        self.slowest_rank: int | None = None
        """In a group of hosts, the rank of the job that holds this host up the most."""

    def report(self, endpoint: Endpoint) -> pb.Report:
        """Returns the endpoint's counters and the runner's times. Any thread may call it."""
        if not ((runner := self.runner) and endpoint.engine and (busy := runner.busy_seconds)):
            return _NOTHING
        # An idle group's report stands, and so costs nothing however many there are.
        last = endpoint.last_report
        if last and last.busy_seconds == busy and last.comm_ratio == IDLE_RATIO:
            return last
        counters, health = endpoint.engine.inspect()
        elapsed = time.monotonic() - runner.first_call if runner.first_call else 0
        switches = () if last and last.busy_seconds == busy else endpoint.engine.switches()
        endpoint.last_report = report = pb.Report(
            retransmits=counters.retransmits,
            busy_seconds=busy,
            comm_ratio=endpoint.comm_ratio.ratio(busy, elapsed),
            waited_for=runner.waited_for,
            slowest_rank=self.slowest_rank,
            evicted_by=counters.evicted_by,
            corrupt=health.bad_sums,
            corrupt_seqs=health.bad_seqs,
            path=health.path,
            switches=[pb.SwitchReport(**each._asdict()) for each in switches],
        )
        return report
