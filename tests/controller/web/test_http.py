"""The metrics, and who may read them and the page."""

import asyncio
import base64
import re
import socket
import subprocess
import sys

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.paths import ROOT
from support.ranks import ThreadedJob

from netsum_controller import InvalidError
from netsum_controller.server import web
from netsum_protocol.v1 import controller_pb2 as pb


async def fetch(url, method="GET", **headers):
    async with aiohttp.request(method, url, headers=headers) as response:
        return response.status, response.headers, await response.text()


def ask(url, method="GET", **headers):
    return asyncio.run(fetch(url, method, **headers))


def scrape(url):
    families = text_string_to_metric_families(ask(f"{url}metrics")[2])
    samples = [sample for family in families for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert len(values) == len(samples)
    return values


def test_metrics_agree_with_the_status_and_are_documented(scene):
    scene.straggle()
    metrics = scrape(scene.url)
    assert metrics["netsum_policy_info", "preempt"] == 1
    assert (metrics["netsum_slots",], metrics["netsum_jobs",]) == (64, 2)
    assert metrics["netsum_job_slots", "urgent"] == 32
    assert metrics["netsum_job_straggler_rank", scene.odd_name] == 1
    for job in scene.client.status().jobs:
        assert metrics["netsum_job_switch_chunks_total", job.name] == job.switch_chunks > 0
        assert metrics["netsum_job_priority", job.name] == job.priority

    manual = (ROOT / "docs/cluster.md").read_text().split("### Metrics")[1].split("\n## ")[0]
    # Those of trunks and teams have no samples here.
    names = set(re.findall(r"^# TYPE (\w+)", ask(f"{scene.url}metrics")[2], re.M))
    assert set(re.findall(r"netsum_\w+", manual)) == names


def test_a_name_used_twice_is_one_series_that_outlives_its_job(scene):
    for _ in range(2):
        with ThreadedJob(scene.address, 2, "again") as job:
            scene.sum(job)
            assert scrape(scene.url)["netsum_job_running", "again"] == 1
    metrics = scrape(scene.url)
    assert metrics["netsum_job_running", "again"] == 0
    assert metrics["netsum_job_switch_chunks_total", "again"] > 0
    assert ("netsum_job_slots", "again") not in metrics


@pytest.mark.parametrize(
    ("method", "path", "host", "status"),
    [
        ("GET", "", "localhost:9000", 200),
        ("GET", "", "[::1]:9000", 200),
        ("GET", "", "rebound.example", 421),
        ("GET", "metrics", "localhost.rebound.example:80", 421),
        ("GET", "update", "127.0.0.1.rebound.example", 421),
        ("POST", "update", "localhost", 405),
        ("GET", "update?after=-1", "localhost", 400),
        ("GET", f"update?after={2**64}", "localhost", 400),
        ("GET", "static/..%2Fsite.py", "localhost", 404),
    ],
)
def test_each_request_gets_its_status_and_the_content_policy(scene, method, path, host, status):
    answer, headers, _ = ask(scene.url + path, method, Host=host)
    assert answer == status
    assert "default-src 'none'" in headers["Content-Security-Policy"]


class Idle:
    async def status_update(self, after_event):
        return pb.Update()


def basic(text):
    return f"Basic {base64.b64encode(text).decode()}"


def test_a_token_is_a_bearer_token_or_a_password():
    good = ["Bearer se:cret", "bearer se:cret", basic(b":se:cret"), basic(b"anyone:se:cret")]
    bad = ["", "Bearer", "Bearer other", "Digest se:cret", "Basic é", basic(b":\xff"), "se:cret"]

    async def statuses():
        server = await web.serve(Idle(), "127.0.0.1:0", authorize=lambda token: token == "se:cret")
        try:
            for path in ("", "static/page.js", "update", "metrics"):
                for header in good + bad:
                    status, headers, _ = await fetch(server.url + path, Authorization=header)
                    assert status == (200 if header in good else 401), (path, header)
                assert headers["WWW-Authenticate"].startswith("Basic ")
        finally:
            await server.close()

    asyncio.run(statuses())


def test_an_address_that_cannot_be_served_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        for listen in (f"127.0.0.1:{holder.getsockname()[1]}", "8080", "127.0.0.1:70000"):
            with pytest.raises(InvalidError, match=listen):
                asyncio.run(web.serve(Idle(), listen))


def test_a_private_fabric_loads_no_web_library(cli):
    argv = [sys.executable, "-X", "importtime", "-m", "netsum_cli", "run", "-n", "1", "--", "true"]
    done = subprocess.run(argv, env=cli.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "netsum_controller" in loaded
    assert not loaded & {"aiohttp", "prometheus_client"}
