"""The feedback, on links that are modelled as fluids. tests/sim runs it with real packets."""

import math
import random

import pytest

from netsum_controller.pool.balancer import Balancer, Hosts
from netsum_controller.pool.shares import WHOLE, Candidate, divide, link_loads
from netsum_protocol.v1 import controller_pb2 as pb

LINK = 17_000
"""Chunks a second."""
WORKERS = [f"w{n}" for n in range(8)]
SPARES = [f"s{n}" for n in range(4)]


class Job:
    """Each second its ranks report. The slowest links hold the queue, and shares come late."""

    def __init__(
        self,
        switches,
        ranks=WORKERS,
        hosts=None,
        duty=1.0,
        noise=0.03,
        cabled="",
        name="a",
        team="",
    ):
        self.ranks, self.duty, self.noise = ranks, duty, noise
        self.candidates = [Candidate(n + 1, h, cabled=h == cabled) for n, h in enumerate(switches)]
        self.balancer = Balancer(hosts or Hosts(), name, team)
        self.speeds, self.extra_waits, self.now = {}, {}, 0.0
        self.rng = random.Random(1)
        self.totals = [
            pb.Report(switches=[{"id": each.id} for each in self.candidates]) for _ in ranks
        ]
        self.in_force = self.division = self.decide()

    def decide(self):
        return self.balancer.divide(self.ranks, self.candidates, 1024, self.now)

    def share(self, host):
        return sum(self.division.shares[c.id] for c in self.candidates if c.host == host) / WHOLE

    def run(self, seconds):
        """The mean speed, as a multiple of a ring's on ordinary links."""
        return sum(self.step() for _ in range(seconds)) / seconds

    def step(self):
        loads = link_loads(self.ranks, self.candidates, self.in_force.shares)
        times = {host: load / self.speeds.get(host, 1) for host, load in loads.items()}
        time = max(times.values())
        full = [host for host in times if times[host] > 0.97 * time]
        queues = {
            host: self.rng.gammavariate(2, 0.01 / len(full)) for host in full
        } | self.extra_waits
        rate = LINK / time * self.rng.gauss(1, self.noise)
        self.now += 1
        for rank, (host, total) in enumerate(zip(self.ranks, self.totals, strict=True)):
            total.busy_seconds += self.duty
            for each, switch in zip(self.candidates, total.switches, strict=True):
                switch.chunks += round(rate * self.duty * self.in_force.shares[each.id] / WHOLE)
                switch.pings += 2
                if each.host != host:
                    switch.ping_seconds += 2 * (queues.get(host, 0) + queues.get(each.host, 0))
            self.balancer.record(rank, pb.Report.FromString(total.SerializeToString()), self.now)
        self.in_force, self.division = self.division, self.decide()
        return (2 - 2 / len(self.ranks)) / time


@pytest.mark.parametrize("spares", [0, 4])
def test_noise_leaves_equal_links_at_the_optimum(spares):
    job = Job(WORKERS + SPARES[:spares], noise=0.05)
    best = job.division
    for _ in range(120):
        job.step()
        assert job.division == best


def test_a_long_queue_on_an_ordinary_link_costs_ever_fewer_trials():
    job = Job(WORKERS + SPARES)
    best, job.extra_waits = job.division, {"s0": 0.1}
    moved = [job.step() and job.division != best for _ in range(200)]
    assert 0 < sum(moved[:100]) <= 5
    assert sum(moved[100:]) <= 2
    assert not job.balancer.slow


@pytest.mark.parametrize("duty", [1, 0.3])
def test_a_very_slow_spare_is_left_out(duty):
    job = Job([*WORKERS, "s0"], duty=duty)
    job.speeds["s0"] = 0.25
    job.run(round(7 / duty))
    assert job.balancer.slow == {"s0"}
    assert job.run(20) == pytest.approx(1, abs=1e-3)
    assert job.run(250) > 0.98


def test_slower_spares_keep_what_they_can_carry():
    job = Job(WORKERS + SPARES)
    job.speeds = {"s0": 0.5, "s1": 0.5}
    job.run(12)
    best = divide(WORKERS, job.candidates, 1024, job.speeds).shares[9] / WHOLE
    assert 0.8 * best < job.share("s0") <= best
    assert job.run(10) > 1.25


def test_a_spare_that_hides_behind_another_is_found():
    job = Job(WORKERS + SPARES)
    job.speeds = {"s0": 0.25, "s1": 0.27, "s2": 0.5}
    job.run(45)
    assert job.balancer.slow == set(job.speeds)


def test_a_slow_worker_sheds_its_switch_until_it_recovers():
    job = Job(WORKERS)
    job.run(5)
    job.speeds["w3"] = 0.25
    job.run(8)
    assert job.run(60) == pytest.approx(0.25 * 1.75, rel=0.02)
    job.speeds.clear()
    job.run(5)
    assert job.share("w3") == pytest.approx(1 / 8, abs=1e-4)


def test_a_spare_that_recovers_gets_its_share_back():
    job = Job(WORKERS + SPARES)
    best, job.speeds["s0"] = job.division, 0.25
    job.run(10)
    job.speeds.clear()
    job.run(40)
    assert job.division == best


def test_a_slow_cabled_switch_gives_way():
    job = Job([*WORKERS, "home"], cabled="home")
    assert job.share("home") == 1
    job.speeds["home"] = 0.1
    job.run(8)
    assert job.run(10) > 1.05


def test_a_slow_spare_is_known_for_a_while_and_only_to_the_job_that_says_so():
    hosts = Hosts()
    first = Job([*WORKERS, "s0"], hosts=hosts)
    first.speeds["s0"] = 0.25
    first.run(10)
    hosts.forget(20)
    assert Job([*WORKERS, "s0"], hosts=hosts).share("s0") == 0
    assert Job([*WORKERS, "s0"], hosts=hosts, name="b").share("s0") == pytest.approx(0.2, abs=1e-4)
    hosts.forget(1000)
    assert Job([*WORKERS, "s0"], hosts=hosts).share("s0") == pytest.approx(0.2, abs=1e-4)


def test_jobs_divide_the_spares_while_both_are_busy():
    hosts, others = Hosts(), [f"x{n}" for n in range(8)]
    jobs = [Job(ranks + SPARES, ranks, hosts) for ranks in (WORKERS, others)]
    alone = jobs[0].division
    for _ in range(10):
        for job in jobs:
            job.speeds = dict.fromkeys(SPARES, 0.5)
            job.step()
    fair = divide(WORKERS, jobs[0].candidates, 1024, dict.fromkeys(SPARES, 0.5)).shares[9] / WHOLE
    assert [job.share("s0") for job in jobs] == pytest.approx([fair] * 2, rel=0.1)
    jobs[0].speeds = {}
    jobs[0].run(5)
    assert jobs[0].division == alone


@pytest.mark.parametrize("weight", [1, 3])
def test_teams_divide_the_spares_by_weight_however_many_jobs_they_run(weight):
    hosts = Hosts(weights={"blue": weight, "red": 1})
    places = [("blue", WORKERS), *(("red", [f"{n}{w}" for w in WORKERS]) for n in range(4))]
    jobs = [Job(ranks + SPARES, ranks, hosts, team=team) for team, ranks in places]
    parts = [weight / (weight + 1), *[1 / (weight + 1) / 4] * 4]
    for _ in range(6):
        for job, part in zip(jobs, parts, strict=True):
            job.speeds = dict.fromkeys(SPARES, part)
            job.step()
    for job, part in zip(jobs, parts, strict=True):
        fair = divide(job.ranks, job.candidates, 1024, dict.fromkeys(SPARES, part)).shares[9]
        assert job.share("s0") == pytest.approx(fair / WHOLE, rel=0.1)


def test_a_job_leaves_a_busy_workers_link_to_that_workers_job():
    hosts, others = Hosts(), [f"x{n}" for n in range(8)]
    resident, guest = Job(WORKERS, hosts=hosts), Job([*others, "w0"], others, hosts)
    assert guest.share("w0") == pytest.approx(0.2, abs=1e-4)
    for _ in range(3):
        resident.step(), guest.step()
    assert guest.share("w0") < 0.03


def test_rates_are_of_late():
    job = Job(WORKERS, duty=0.5, noise=0)
    job.run(3)
    assert job.balancer.rates(job.now)[1] == pytest.approx(LINK / 1.75 / 2, rel=0.01)
    assert job.balancer.rates(job.now + 5)[1] == 0


def test_an_idle_ranks_report_is_no_new_start():
    job = Job(WORKERS, noise=0)
    job.run(5)
    job.now += 1
    for rank, total in enumerate(job.totals):
        job.balancer.record(rank, pb.Report(busy_seconds=total.busy_seconds), job.now)
    job.run(1)
    assert job.balancer.rates(job.now)[1] == pytest.approx(LINK / 1.75 / 2, rel=0.01)


def test_any_reports_leave_valid_shares():
    job, rng = Job(WORKERS + SPARES), random.Random(0)
    seconds, counts = [0, -1, 1e-300, 0.01, 5, 1e308, math.inf, math.nan], [0, 1, 1000, 2**64 - 1]
    for now in range(100):
        for rank in range(8):
            report = pb.Report(busy_seconds=rng.choice([now, now, now, rng.choice(seconds)]))
            for key in rng.sample(range(15), 6):
                chunks, pings = rng.choices(counts, k=2)
                spent, least = rng.choices(seconds, k=2)
                report.switches.add(
                    id=key, chunks=chunks, pings=pings, ping_seconds=spent, least_ping_seconds=least
                )
            job.balancer.record(rank, report, now)
        job.now = now
        assert WHOLE - 12 <= sum(job.decide().shares.values()) <= WHOLE
