"""The reports that a rank sends the controller with each renewal of a lease, and as it leaves."""

import time
from collections.abc import Sequence

from netsum.control.comm_ratio import IDLE_RATIO
from netsum.control.reports import compose
from netsum.session.endpoint import Endpoint
from netsum.session.runner import Runner
from netsum_protocol.v1 import controller_pb2 as pb

_NOTHING = pb.Report()


class Reporter:
    """The source of a rank's reports. Renewals begin during the join, before there is a runner."""

    def __init__(self) -> None:
        self.runner: Runner | None = None
        self.job_ranks: Sequence[int] = ()
        """In a group of hosts, the ranks of the job that this host has."""
        self.slowest_rank: int | None = None
        """In a group of hosts, the rank of the job that holds this host up, if one does."""

    def report(self, endpoint: Endpoint) -> pb.Report:
        """Returns the endpoint's counters and the runner's times. Any thread may call it."""
        if not ((runner := self.runner) and endpoint.engine and (busy := runner.busy_seconds)):
            return _NOTHING
        # An idle group's report stands, and so costs nothing however many there are.
        last = endpoint.last_report
        if last and last.busy_seconds == busy and last.comm_ratio == IDLE_RATIO:
            return last
        elapsed = time.monotonic() - runner.first_call if runner.first_call else 0
        switches = () if last and last.busy_seconds == busy else endpoint.engine.switches()
        ratio = endpoint.comm_ratio.ratio(busy, elapsed)
        report = compose(*endpoint.engine.inspect(), switches, runner.queue_status, busy, ratio)
        who = endpoint.who
        report.job_ranks.extend(self.job_ranks or who.global_ranks[who.rank : who.rank + 1])
        if self.slowest_rank is not None:
            report.slowest_rank = self.slowest_rank
        endpoint.last_report = report
        return report
