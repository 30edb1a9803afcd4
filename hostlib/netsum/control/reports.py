"""What a rank tells the controller of its engine and its calls."""

from collections.abc import Iterable
from typing import Any

from netsum.engines.interface import Counters, Health
from netsum.engines.pools import SwitchCounters
from netsum.engines.readings import NANOSECONDS, nonzero
from netsum_protocol.units import ranks_of
from netsum_protocol.v1 import controller_pb2 as pb

_STALL_SECONDS = 1.0


def compose(
    counters: Counters,
    health: Health,
    switches: Iterable[SwitchCounters],
    queue: Any,
    busy: float,
    comm_ratio: float,
) -> pb.Report:
    """The report of a real or simulated rank. queue is its ns_queue_status, if it has a queue."""
    report = pb.Report(
        retransmits=counters.retransmits,
        busy_seconds=busy,
        comm_ratio=comm_ratio,
        evicted_by=counters.evicted_by,
        corrupt=health.bad_sums,
        corrupt_seqs=health.bad_seqs,
        path=health.path,
        switches=[pb.SwitchReport(**each._asdict()) for each in switches],
    )
    if health.stalled >= _STALL_SECONDS:
        report.stall.seconds, report.stall.switch_silence = health.stalled, health.switch_silence
        if health.behind:
            report.stall.awaited = ranks_of(health.behind)[0]
    if queue:
        waits, pace = nonzero(queue.waited_for), queue.pace
        report.waited_for.update({rank: time / NANOSECONDS for rank, time in waits.items()})
        report.pace.openings, report.pace.came_last = pace.openings, pace.came_last
        report.pace.seconds = pace.time / NANOSECONDS
        report.pace.busy_seconds = pace.busy_time / NANOSECONDS
        report.pace.opening_seconds = pace.opening_time / NANOSECONDS
    return report
