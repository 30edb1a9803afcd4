"""A rank's way to the switch: an endpoint that has joined, and what its lease reports."""

from netsum.session.endpoint import Endpoint
from netsum.session.reports import Reporter
from netsum_protocol.v1 import controller_pb2 as pb


class Transport:
    """An endpoint with an engine, whose lease is renewed until it leaves."""

    def __init__(self, endpoint: Endpoint) -> None:
        assert endpoint.engine
        self.endpoint, self.engine = endpoint, endpoint.engine
        self.reporter = reporter = Reporter()
        self.failure: pb.Failure | None = None
        """If it is set, the controller hears of this, and not of the session's own failure."""
        endpoint.lease.keep(lambda: reporter.report(endpoint), self.engine)

    def leave(self, failure: pb.Failure | None) -> None:
        """Closes the endpoint, with a last report. The engine must be closed first."""
        self.endpoint.close(self.reporter.report(self.endpoint), self.failure or failure)
