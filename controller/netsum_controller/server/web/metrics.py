"""A status as Prometheus metrics."""

from collections.abc import Callable, Iterable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.wire import WORD_BYTES

_LABEL = "job_name"
"""Prometheus keeps the label `job` for the target that it scrapes."""

_Table = dict[str, tuple[str, Callable[[pb.Job], float]]]
_JOB_GAUGES: _Table = {
    "ranks": ("Ranks in the job's largest group.", lambda job: job.world_size),
    "slots": ("Slots that the job is given, shared or not.", lambda job: job.slots),
    "borrowed_slots": ("Other jobs' slots that it may borrow.", lambda job: job.borrowed),
    "priority": ("The job's priority in the data plane.", lambda job: job.priority),
    "window": ("Chunks that a rank may have in flight.", lambda job: job.window),
    "weight": ("The weight that the operator gave the job.", lambda job: job.settings.weight),
    "evicted": ("1 while the job is evicted from the switch.", lambda job: job.evicted),
}
_JOB_COUNTERS: _Table = {
    "switch_chunks": ("Chunks summed in the switch.", lambda job: job.switch_chunks),
    "reducer_chunks": ("Chunks finished by reducers.", lambda job: job.reducer_chunks),
    "preempted": ("Partial sums that lost their slot.", lambda job: job.preempted),
    "retransmits": ("Contributions sent again.", lambda job: job.retransmits),
}
_TEAM_GAUGES = {
    "jobs": "The team's running jobs.",
    "groups": "Their groups.",
    "slots": "Slots that at least one of its jobs is given.",
}
_TEAM_SETTINGS = ("weight", "max_slots", "max_groups", "max_priority")
_MAX_VALUE = 100


class Metrics(Collector):
    """A Prometheus collector over one status."""

    def __init__(self, status: pb.Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        yield from self._fabric()
        yield from self._switches()
        yield from self._teams()
        yield from self._jobs()

    def _fabric(self) -> Iterator[Metric]:
        status = self._status
        policy = GaugeMetricFamily("netsum_policy_info", "The policy in force.", labels=["policy"])
        policy.add_metric([status.policy], 1)
        yield policy
        text, labels = "A parameter of the policy in force.", ["parameter", "value"]
        parameters = GaugeMetricFamily("netsum_policy_parameter_info", text, labels=labels)
        for name, given in sorted(status.parameters.items()):
            parameters.add_metric([name, given[:_MAX_VALUE]], 1)
        yield parameters
        for name, text, value in (
            ("slots", "Slots that the controller shares.", status.slots.total),
            ("slots_allocated", "Slots that at least one job may use.", status.slots.allocated),
            ("slots_in_use", "Slots that hold a partial sum.", status.slots.in_use),
            ("slots_retired", "Slots that kept spoiling sums.", len(status.retired_slots)),
            ("chunk_bytes", "The payload of a full chunk.", status.words * WORD_BYTES),
            ("jobs", "Running jobs.", len(status.jobs)),
            ("waiting_groups", "Groups that wait for ranks or for room.", len(status.waiting)),
            ("warnings", "What is wrong with the switch or the policy.", len(status.warnings)),
        ):
            yield GaugeMetricFamily(f"netsum_{name}", text, value)

    def _switches(self) -> Iterator[Metric]:
        text = "Where the switch runs, and the job that it is lent to, if any."
        labels = ["switch", "role", "host", _LABEL]
        metric = GaugeMetricFamily("netsum_switch_info", text, labels=labels)
        for switch in self._status.switches:
            metric.add_metric([switch.name, switch.role, switch.host, switch.job], 1)
        yield metric
        for name, text in (
            ("up", "1 while the controller can program the switch."),
            ("slots_in_use", "The switch's slots that hold a partial sum."),
            ("lanes", "Lanes that meet at the spine."),
            ("groups", "Groups whose pools list the switch."),
            ("share", "The switch's part of those groups' chunks, on average, from 0 to 1."),
            ("bytes_per_second", "The payload that ranks have sent to the switch of late."),
            ("slow", "1 while a group finds the switch's host slower than the others."),
        ):
            metric = GaugeMetricFamily(f"netsum_switch_{name}", text, labels=["switch"])
            for switch in self._status.switches:
                metric.add_metric([switch.name], float(getattr(switch, name)))
            yield metric
        text = "1 while lanes may use the trunk."
        metric = GaugeMetricFamily("netsum_trunk_up", text, labels=["leaf", "spine"])
        for trunk in self._status.trunks:
            metric.add_metric([trunk.leaf, trunk.spine], float(trunk.up))
        yield metric

    def _teams(self) -> Iterator[Metric]:
        for name, text in _TEAM_GAUGES.items():
            metric = GaugeMetricFamily(f"netsum_team_{name}", text, labels=["team"])
            for team in self._status.teams:
                metric.add_metric([team.name], getattr(team, name))
            yield metric
        for name in _TEAM_SETTINGS:
            text = f"The team's {name}, if the operator has set it."
            metric = GaugeMetricFamily(f"netsum_team_{name}", text, labels=["team"])
            for team in self._status.teams:
                if team.settings.HasField(name):  # type: ignore[arg-type]
                    metric.add_metric([team.name], getattr(team.settings, name))
            yield metric

    def _jobs(self) -> Iterator[Metric]:
        running = {job.name: job for job in self._status.jobs}
        # A finished job stays for a while, so that a scrape sees its last counts and its failure.
        known = {job.name: job for job in self._status.recent} | running
        yield from _descriptions(known.values())
        straggling = {name: job for name, job in running.items() if job.HasField("straggler")}
        outcome: _Table = {
            "running": ("1 until the job finishes.", lambda job: job.name in running),
            "failed": ("1 if the job has failed.", lambda job: bool(job.failure)),
        }
        straggler: _Table = {
            "straggler_rank": ("The rank that the others wait for.", lambda job: job.straggler)
        }
        for family, table, jobs in (
            (GaugeMetricFamily, outcome, known),
            (GaugeMetricFamily, _JOB_GAUGES, running),
            (GaugeMetricFamily, straggler, straggling),
            (CounterMetricFamily, _JOB_COUNTERS, known),
        ):
            for name, (text, read) in table.items():
                metric = family(f"netsum_job_{name}", text, labels=[_LABEL])
                for job in jobs.values():
                    metric.add_metric([job.name], float(read(job)))
                yield metric


def _descriptions(jobs: Iterable[pb.Job]) -> Iterator[Metric]:
    """A verdict's text is no label, since its figures would make new series without end."""
    teams = GaugeMetricFamily("netsum_job_info", "The job's team.", labels=[_LABEL, "team"])
    text = "Why the job is slow or has failed, with the culprit as far as there is one."
    labels = [_LABEL, "cause", "rank", "host", "switch", "rival"]
    verdicts = GaugeMetricFamily("netsum_job_verdict_info", text, labels=labels)
    for job in jobs:
        verdict = job.verdict
        rank = str(verdict.rank) if verdict.HasField("rank") else ""
        culprit = rank, verdict.host, verdict.switch, verdict.rival
        teams.add_metric([job.name, job.team], 1)
        verdicts.add_metric([job.name, verdict.cause, *culprit], 1)
    yield from (teams, verdicts)
