"""Addresses other than loopback, inside network namespaces that lead nowhere else."""

import json
from contextlib import ExitStack

import pytest
from controller.server.helpers import ready
from support.namespaces import star

SUM = """
    import numpy as np, netsum
    with netsum.join() as group:
        total = group.all_reduce(np.arange(50_000) + group.rank)
        assert (total == 2 * np.arange(50_000) + 1).all() and group.stats().switch_chunks
"""


@pytest.fixture
def machines():
    """A server at 10.0.0.254, and a client on a cable to it."""
    with ExitStack() as stack:
        server, hosts = stack.enter_context(star(1, addressed=False))
        server.ip("addr add 10.0.0.254/24 dev p1")
        hosts[1].ip("link set eth0 arp on", "link set lo up", "addr add 10.0.0.1/24 dev eth0")
        yield server, hosts[1]


def test_another_machine_runs_a_job_with_tls_and_its_token(cli, inline, machines):
    server, client = machines
    with server.entered():
        up = cli.start(
            "up", "--listen", "0.0.0.0:7000", "--advertise", "10.0.0.254", "--tls", "tls"
        )
    assert ready(up) == "10.0.0.254:7000"
    token = inline("token", "create", "--tls", "tls", "--job", "far").stdout
    env = {"NETSUM_CONTROLLER": "10.0.0.254:7000", "NETSUM_CA": "tls/ca.pem", "NETSUM_TOKEN": token}
    with client.entered():
        cli("run", "-n", 2, "--job", "far", "--", cli.script(SUM), **env)
        assert "may only" in cli("policy", "set", "static", status=2, **env).stderr


def test_other_addresses_need_tls_or_the_word_insecure(cli, inline, machines):
    server, client = machines
    with server.entered():
        for command in (
            ("up", "--listen", "10.0.0.254:7000"),
            ("up", "--web", "10.0.0.254:7001"),
            ("switch", "--write-fabric", "fabric.yaml", "--listen", "10.0.0.254:7002"),
        ):
            assert "--insecure" in inline(*command, status=2).stderr
        address = ready(cli.start("up", "--listen", "10.0.0.254:7000", "--insecure"))
    with client.entered():
        assert json.loads(cli("status", "--json", NETSUM_CONTROLLER=address).stdout)["jobs"] == []
        # Rather than send the token in clear, the client insists on TLS.
        refused = cli("status", status=2, NETSUM_CONTROLLER=address, NETSUM_TOKEN="secret")
    assert "unset NETSUM_CA and NETSUM_TOKEN" in refused.stderr
