"""Jobs over two racks, with bridges below and above the leaves and one spine further away."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.paths import ROOT
from support.ranks import ThreadedJob, fabric
from support.waiting import until

from netsum_protocol import wire
from netsum_testbed import Plan, Testbed, load_topology
from netsum_testbed.plan import default_words
from topologies import racks_worker

TOPOLOGY = load_topology(str(ROOT / "topologies/leaf-spine.yaml"))
HOSTS = ["h1", "h3", "h2", "h4"]
"""Ranks alternate between the racks, so a rank's number in its rack is not its own."""
UPLINKS = {"l1": ("s1", "s2"), "l2": ("s1", "b2")}
CHUNKS = 2000


@pytest.fixture(scope="module")
def testbed(switch):
    with Testbed(Plan(topology=TOPOLOGY, switch=switch)) as testbed:
        yield testbed


def run(testbed, *arguments, hosts=HOSTS, job=None, **options):
    command = [sys.executable, racks_worker.__file__, *map(str, arguments)]
    outputs = testbed.run(command, hosts=hosts, job=job or arguments[0], timeout=150, **options)
    return [json.loads(output) for output in outputs if output]


@pytest.fixture(scope="module")
def summed(testbed, switch):
    """The tensor's length, each rank's report, and the bytes that each link carried."""
    elements, before = CHUNKS * default_words(switch), testbed.traffic()
    reports = run(testbed, "average", elements)
    carried = {way: now.bytes - before[way].bytes for way, now in testbed.traffic().items()}
    return elements, reports, carried


def test_the_bytes_are_those_of_a_star(summed, testbed):
    elements, reports, _ = summed
    with fabric() as controller, ThreadedJob(controller, 4) as job:
        on_star = job(lambda group: racks_worker.average(group, elements))
        others_on_star = job(racks_worker.others)
    assert len({*run(testbed, "others"), *others_on_star}) == 1
    assert len({report["digest"] for report in (*reports, *on_star)}) == 1
    assert all(report["in_switch"] > 0.9 for report in reports)


def test_a_rack_sends_one_tensor_spread_over_the_spines(summed, switch):
    _, _, carried = summed
    tensor = CHUNKS * (14 + wire.IP_UDP_BYTES + wire.packet_bytes(default_words(switch)))
    for leaf, parents in UPLINKS.items():
        for ways in ([(leaf, p) for p in parents], [(p, leaf) for p in parents]):
            loads = [carried[way] for way in ways]
            assert tensor <= sum(loads) < 1.1 * tensor
            assert max(loads) < 1.1 * min(loads)


def test_unequal_delays_cause_no_retransmission(summed):
    assert [report["retransmits"] for report in summed[1]] == [0] * 4


def test_ordinary_traffic_crosses_the_fabric_once(testbed):
    for target in ("h2", "h4"):
        answers = testbed.hosts["h1"].run("ping", "-c3", "-i0.05", "-w30", testbed.hosts[target].ip)
        assert answers.returncode == 0
        assert "DUP" not in answers.stdout


def test_a_job_outlives_a_link_a_spine_and_a_restart(testbed, tmp_path):
    rounds, words = tmp_path / "rounds", default_words(testbed.plan.switch)
    rounds.touch()

    def goes_on():
        enough = rounds.stat().st_size + 3
        until(lambda: job.done() or rounds.stat().st_size >= enough)
        assert not job.done(), job.result()

    def uses(spine):
        enough = testbed.traffic()["l1", spine].bytes + 500 * words
        until(lambda: job.done() or testbed.traffic()["l1", spine].bytes > enough)

    with ThreadPoolExecutor() as pool:
        job = pool.submit(run, testbed, "repeat", tmp_path, 80 * words)
        try:
            goes_on()
            # No switch's own port goes down: only probes can tell.
            testbed.fail_link("l2", "b2")
            goes_on()
            testbed.restore_link("l2", "b2")
            uses("s2")
            testbed.fail_switch("s1")
            goes_on()
            testbed.restore_switch("s1")
            uses("s1")
            # BMv2 may take longer to load a program than other racks wait for a silent one.
            if testbed.plan.switch == "embedded":
                testbed.restart_switch("l1")
                goes_on()
        finally:
            (tmp_path / "stop").touch()
            testbed.restore_link("l2", "b2")
            testbed.restore_switch("s1")
    assert job.result() == [None] * 4


def test_a_dead_rank_is_named_in_every_rack(testbed):
    assert run(testbed, "lose", 2, hosts=HOSTS[:3]) == [[2]] * 2


def test_scapy_ranks_name_a_dead_rank_in_every_rack(testbed, switch):
    if switch != "embedded":
        pytest.skip("the blame does not depend on the switch")
    # The last test's dead rank holds that job's name until its lease runs out.
    options = {"job": "lose-scapy", "env": {"NETSUM_ENGINE": "scapy"}}
    assert run(testbed, "lose", 2, hosts=HOSTS[:3], **options) == [[2]] * 2


def test_the_command_without_spraying_uses_one_spine(user, mininet):
    typed = "job a h1,h2 sum.py\nwait\ntraffic\n"
    done = user("testbed", "leaf-spine:2x2x1", "--switch=embedded", "--no-spraying", typed=typed)
    assert done.stdout.count("summed") == 2
    rows = [line.split()[-5:] for line in done.stdout.splitlines()]
    idle, busy = sorted(int(row[2]) for row in rows if row[:2] in (["l1", "s1"], ["l1", "s2"]))
    assert idle < 20_000 < busy - idle
