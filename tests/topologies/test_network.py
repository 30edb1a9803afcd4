"""The Testbed class: its links, and commands on its hosts."""

import contextlib
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.waiting import until

import netsum
from netsum_pipelines import P4INFO, PROGRAM, shipped
from netsum_testbed import Link, Plan, Testbed, TestbedError, Topology, star

SUM_UNTIL_STOPPED = """
import os, sys
import numpy as np
import netsum

with netsum.join() as group:
    data, stop = np.arange(20_000, dtype=np.int32), 0
    while not stop:
        assert (group.all_reduce(data * (group.rank + 1)) == data * 3).all()
        stop = group.all_reduce(np.array([os.path.exists(sys.argv[1])], np.int32))[0]
"""


@pytest.fixture(scope="module")
def testbed(switch):
    topology = Topology(
        hosts=4,
        link={"rate": "20mbit"},
        bridges=["b1"],
        links=(
            Link(between=("b1", "s1")),
            Link(between=("h3", "b1"), delay="30ms"),
            Link(between=("h4", "s1"), loss=1),
        ),
    )
    with Testbed(Plan(topology=topology, switch=switch, bypass=switch == "embedded")) as testbed:
        yield testbed


def ping(testbed, source, target, seconds=30):
    return testbed.hosts[source].run("ping", "-c1", f"-w{seconds}", testbed.hosts[target].ip)


def test_a_delay_applies_in_both_directions(testbed):
    assert float(re.search(r"time=([\d.]+) ms", ping(testbed, "h1", "h3").stdout)[1]) >= 60


def test_a_hosts_link_changes_its_loss_and_its_rate_while_it_runs(testbed, switch):
    if switch != "embedded":
        with pytest.raises(TestbedError, match="only the embedded switch's links"):
            testbed.set_loss("h1", 0, 0)
        return
    testbed.set_loss("h4", up=0, down=0)
    assert ping(testbed, "h4", "h1").returncode == 0
    testbed.set_loss("h4", up=1, down=1)
    for rate, shown in (("5mbit", "5Mbit"), ("20mbit", "20Mbit")):
        testbed.set_rate("h2", rate)
        assert f"rate {shown}" in testbed.hosts["h2"].run("tc", "qdisc", "show").stdout
    with pytest.raises(TestbedError, match="no host is named 's1'"):
        testbed.set_rate("s1", "5mbit")


def test_a_link_is_cut_and_mended_and_counts_its_bytes(testbed):
    testbed.fail_link("s1", "b1")
    assert ping(testbed, "h1", "h3", seconds=1).returncode == 1
    testbed.restore_link("b1", "s1")
    before = testbed.traffic()
    assert testbed.hosts["h1"].run("ping", "-c1", "-w30", "-s1000", "10.0.0.3").returncode == 0
    carrying = {
        way for way, now in testbed.traffic().items() if now.bytes > before[way].bytes + 999
    }
    path = [("h1", "s1"), ("s1", "b1"), ("b1", "h3")]
    assert carrying == {*path, *(way[::-1] for way in path)}
    with pytest.raises(TestbedError, match="no link joins h1 and h2"):
        testbed.fail_link("h1", "h2")


@pytest.mark.parametrize("switch", ["embedded"], indirect=True)
def test_the_bypass_has_the_links_limits_and_avoids_the_switch(testbed):
    h1, h2, h3, _ = testbed.bypass.values()
    before = testbed.traffic()["h1", "s1"].bytes
    answer = h1.run("ping", "-c1", "-w30", "-s50000", h3.ip).stdout
    assert float(re.search(r"time=([\d.]+) ms", answer)[1]) >= 60
    assert testbed.traffic()["h1", "s1"].bytes - before < 50_000
    first, second = (
        json.loads(h2.run("tc", "-j", "qdisc", "show", "dev", host.interface).stdout)[0]["options"]
        for host in (testbed.hosts["h2"], h2)
    )
    assert first == second and second["rate"] == 20e6 / 8
    assert b"netsum_testbed.inside" in Path(f"/proc/{testbed.pid}/cmdline").read_bytes()


def test_a_register_that_cannot_be_damaged_is_refused(testbed, switch):
    cause = "cells 0 to" if switch == "embedded" else "only the embedded"
    with pytest.raises(TestbedError, match=cause):
        testbed.flip("s1", "slot_check", 1 << 30, 0)


def test_hosts_reach_the_controller_despite_faults_and_anothers_credentials(testbed, monkeypatch):
    monkeypatch.setenv("NETSUM_CA", "elsewhere.pem")
    monkeypatch.setenv("NETSUM_TOKEN", "elsewhere")
    assert ping(testbed, "h1", "h2").returncode == 0
    assert ping(testbed, "h4", "h2", seconds=1).returncode == 1
    assert testbed.hosts["h4"].run("netsum", "policy", "get").stdout.startswith("preempt")


def test_the_live_page_is_served_outside(testbed):
    with contextlib.closing(HTTPConnection(urlsplit(testbed.web_url).netloc)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        assert response.status == 200
        assert b"netsum" in response.read()


def test_each_launch_has_its_own_id_and_torchruns_variables(testbed):
    names = "NETSUM_LAUNCH RANK LOCAL_RANK GROUP_RANK WORLD_SIZE MASTER_ADDR GLOO_SOCKET_IFNAME"
    first, second = (
        [each.split() for each in testbed.run(["printenv", *names.split()], hosts=hosts)]
        for hosts in (["h2", "h1", "h1"], ["h1"])
    )
    assert [rank[1:] for rank in first] == [
        ["0", "0", "0", "3", "10.0.0.2", "h2-eth0"],
        ["1", "0", "1", "3", "10.0.0.2", "h1-eth0"],
        ["2", "1", "1", "3", "10.0.0.2", "h1-eth0"],
    ]
    assert first[0][0] == first[1][0] == first[2][0] != second[0][0]


def test_a_failed_or_late_rank_is_named(testbed):
    script = '[ "$RANK" = 1 ] || exec sleep 600; echo broken >&2; exit 3'
    with pytest.raises(TestbedError, match="rank 1 on h2 exited with status 3\nbroken"):
        testbed.run(["sh", "-c", script])
    with pytest.raises(TestbedError, match="rank 0 on h1 ran over"):
        testbed.run(["sleep", "600"], timeout=0.1)


def test_gloo_runs_over_the_data_links(testbed):
    pytest.importorskip("torch")
    script = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
tensor = torch.full((50_000,), dist.get_rank() + 1.0)
dist.all_reduce(tensor)
print(tensor.unique().item())
dist.destroy_process_group()
"""

    def sent():
        (link,) = json.loads(testbed.hosts["h1"].run("ip", "-s", "-j", "l", "sh", "h1-eth0").stdout)
        return link["stats64"]["tx"]["bytes"]

    before = sent()
    assert testbed.run([sys.executable, "-c", script], hosts=["h1", "h2"]) == ["3.0\n"] * 2
    assert sent() - before >= 200_000


def test_iperf3_runs_beside_a_job_and_within_the_rate(testbed, tmp_path):
    def summed():
        with netsum.Client(testbed.controller) as client:
            return sum(job.switch_chunks for job in client.status().jobs)

    h1, h2, stop = testbed.hosts["h1"], testbed.hosts["h2"], tmp_path / "stop"
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", SUM_UNTIL_STOPPED, str(stop)]
        job = pool.submit(testbed.run, command, hosts=["h1", "h2"], timeout=150)
        stack.callback(stop.touch)
        server = h1.popen(["iperf3", "-s", "--forceflush"], stdout=subprocess.PIPE, text=True)
        stack.enter_context(server)
        stack.callback(server.kill)
        assert any("listening" in line for line in server.stdout)
        until(summed)
        before = summed()
        report = json.loads(h2.run("iperf3", "-c", h1.ip, "-t", "2", "--json").stdout)
        until(lambda: summed() > before)
    job.result()
    assert 0 < report["end"]["sum_received"]["bits_per_second"] < 21e6


def test_a_small_mtu_is_refused_with_its_link(mininet):
    topology = Topology(hosts=2, links=(Link(between=("h2", "s1"), mtu=1000),))
    assert Plan(topology=topology).files[0].parent == shipped(64)
    plan = Plan(topology=topology, program=shipped(360) / PROGRAM, p4info=shipped(360) / P4INFO)
    refusal = pytest.raises(TestbedError, match=r"link h2-s1 has an MTU of 1000.*--words 64$")
    with refusal, Testbed(plan):
        pass


def test_a_build_that_would_abort_bmv2_is_refused(bmv2):
    files = {"program": shipped(360) / PROGRAM, "p4info": shipped(360) / P4INFO}
    refusal = pytest.raises(TestbedError, match="at most 128 words")
    with refusal, Testbed(Plan(topology=star(1), switch="bmv2", **files)):
        pass


def test_an_unknown_policy_is_refused(mininet):
    refusal = pytest.raises(TestbedError, match="nonesuch")
    with refusal, Testbed(Plan(topology=star(1), policy="nonesuch")):
        pass
