"""TLS and tokens, on loopback. test_network.py has other addresses."""

import os
import queue
import socket
import ssl
import stat
import urllib.error
import urllib.request
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from controller.server.helpers import checked_sum, code, codes, ready
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.ranks import ThreadedJob

import netsum
from netsum_cli.fabric.embedded import served_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions
from netsum_controller import InvalidError
from netsum_controller.server.access.tls import identity
from netsum_controller.server.access.tokens import Tokens
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

Code = grpc.StatusCode


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A controller with TLS, and one rank each of the jobs 'mine' and 'theirs'."""
    tls = tmp_path_factory.mktemp("access") / "tls"
    with ExitStack() as stack:
        serving = ServingOptions(tls=tls, lease=600)
        controller = stack.enter_context(served_fabric(FabricOptions(slots=64), serving, None))
        tokens, authority = Tokens(tls), (tls / "ca.pem").read_bytes()

        def channel(token):
            return stack.enter_context(connect(controller.address, Credentials(token, authority)))

        def api(*grant):
            return ControllerStub(channel(tokens.create(*grant)[0]))

        leases = {}
        for job in ("mine", "theirs"):
            own = api("job", job)
            rank = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            rank.bind(("127.0.0.1", 0))
            host, port = rank.getsockname()
            path = own.GetPath(pb.GetPathRequest())
            request = pb.JoinRequest(job=job, world_size=1, host=host, udp_port=port, path=path)
            leases[job] = own.Join(request).lease
        yield SimpleNamespace(
            tls=tls, controller=controller, tokens=tokens, channel=channel, api=api, leases=leases
        )


@pytest.mark.parametrize("token", ["", "netsum_unknown", "../tokens"])
def test_without_a_valid_token_only_health_answers(site, token):
    channel = site.channel(token)
    assert set(codes(ControllerStub(channel)).values()) == {Code.UNAUTHENTICATED}
    health = health_pb2_grpc.HealthStub(channel)
    assert code(health.Check, health_pb2.HealthCheckRequest()) == Code.OK


def test_an_operator_may_call_everything_and_a_viewer_only_looks(site):
    assert not {Code.PERMISSION_DENIED, Code.UNAUTHENTICATED} & {*codes(site.api()).values()}
    allowed = {n for n, c in codes(site.api("viewer")).items() if c != Code.PERMISSION_DENIED}
    assert allowed == {"GetStatus", "GetJob", "Watch", "ListPolicies", "GetPolicy"}


def test_a_lenders_token_only_lends(site):
    allowed = {n for n, c in codes(site.api("lender")).items() if c != Code.PERMISSION_DENIED}
    assert allowed == {"GetPath", "Lend"}


def test_a_jobs_token_changes_no_policy_and_touches_no_other_job(site):
    mine, operator, theirs = site.api("job", "mine"), site.api(), site.leases["theirs"]
    for call, request in [
        (mine.SetPolicy, pb.SetPolicyRequest(name="static")),
        (mine.UpdateJob, pb.UpdateJobRequest(name="mine", settings={"weight": "9"})),
        (mine.UpdateJob, pb.UpdateJobRequest(name="theirs", settings={"weight": "9"})),
        (mine.EvictJob, pb.EvictJobRequest(name="theirs")),
        (mine.GetJob, pb.GetJobRequest(name="theirs")),
        (mine.Join, pb.JoinRequest(job="theirs", group="more", world_size=1)),
        (mine.Renew, pb.RenewRequest(lease=theirs)),
        (mine.Keep, pb.KeepRequest(renewals=[{"lease": site.leases["mine"]}, {"lease": theirs}])),
        (mine.Leave, pb.LeaveRequest(lease=theirs)),
    ]:
        assert code(call, request) == Code.PERMISSION_DENIED, request
    status = operator.GetStatus(pb.GetStatusRequest())
    assert status.policy == "preempt"
    jobs = [(job.name, job.settings.weight, job.evicted) for job in status.jobs]
    assert jobs == [("mine", 1, False), ("theirs", 1, False)]

    assert code(mine.Renew, pb.RenewRequest(lease=site.leases["mine"])) == Code.OK
    assert code(mine.Renew, pb.RenewRequest(lease="ended")) == Code.NOT_FOUND
    own, whole = (api.GetJob(pb.GetJobRequest(name="mine")) for api in (mine, operator))
    assert own.ranks and whole.switches and not own.switches
    assert [job.name for job in mine.GetStatus(pb.GetStatusRequest()).jobs] == ["mine"]
    updates = mine.Watch(pb.WatchRequest())
    seen = next(updates)
    updates.cancel()
    assert [job.name for job in seen.status.jobs] == ["mine"] and not seen.status.switches
    assert {(event.team, event.job) for event in seen.events} == {("mine", "mine"), ("mine", "")}


def test_revoking_a_token_ends_its_watch(site):
    token, grant = site.tokens.create("viewer")
    updates = ControllerStub(site.channel(token)).Watch(pb.WatchRequest(interval_seconds=0.05))
    next(updates)
    site.tokens.revoke(grant.id)
    with pytest.raises(grpc.RpcError) as ended:
        list(updates)
    assert ended.value.code() == Code.UNAUTHENTICATED


def test_revoking_a_token_ends_its_renewals(site):
    token, grant = site.tokens.create("job", "mine")
    requests = queue.SimpleQueue()
    replies = ControllerStub(site.channel(token)).Keep(iter(requests.get, None), timeout=20)
    requests.put(pb.KeepRequest(renewals=[{"lease": site.leases["mine"]}]))
    assert next(replies).renewed
    site.tokens.revoke(grant.id)
    requests.put(pb.KeepRequest())
    requests.put(None)
    with pytest.raises(grpc.RpcError) as ended:
        next(replies)
    assert ended.value.code() == Code.UNAUTHENTICATED


def test_the_page_needs_a_token_that_sees_every_job(site):
    trusting = ssl.create_default_context(cafile=site.tls / "ca.pem")
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trusting)
    )

    def fetch(token):
        headers = {"Authorization": f"Bearer {token}"}
        request = urllib.request.Request(site.controller.web_url + "metrics", headers=headers)
        with opener.open(request) as reply:
            return reply.read()

    assert b"theirs" in fetch(site.tokens.create("viewer")[0])
    for token in ("", site.tokens.create("job", "mine")[0], site.tokens.create("lender")[0]):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            fetch(token)


def test_no_secret_is_kept_in_clear_or_open_to_others(site):
    token, _ = site.tokens.create()
    for path in (site.tls, *site.tls.rglob("*")):
        if path.name not in ("ca.pem", "cert.pem"):
            assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        assert token[-40:] not in path.name + (path.read_text() if path.is_file() else "")


def test_a_token_is_never_sent_in_clear():
    assert Credentials("token").use_tls("controller.example:5000")
    assert Credentials("token").use_tls("10.0.0.1:5000")
    assert not Credentials("token").use_tls("127.0.0.1:5000")


def test_each_mistake_of_a_client_is_named(site, tmp_path, monkeypatch):
    identity(tmp_path / "other", ["localhost"])
    (tmp_path / "notes.txt").write_text("no certificate")
    authority = site.tls / "ca.pem"
    for given, cause in [
        ({}, "set NETSUM_CA"),
        ({"NETSUM_CA": authority}, "needs a token"),
        ({"NETSUM_CA": authority, "NETSUM_TOKEN": "old"}, "does not know this token"),
        ({"NETSUM_CA": authority, "NETSUM_TOKEN": "two\nlines"}, "NETSUM_TOKEN must be"),
        ({"NETSUM_CA": tmp_path / "other/ca.pem"}, "set NETSUM_CA to its ca.pem"),
        ({"NETSUM_CA": tmp_path / "absent.pem"}, "cannot read .*absent.pem"),
        ({"NETSUM_CA": tmp_path / "notes.txt"}, "notes.txt is not a certificate"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(netsum.ControllerError, match=cause):
            for name, value in given.items():
                patch.setenv(name, os.fspath(value))
            with netsum.Client(site.controller.address) as client:
                client.status()


def test_an_operators_own_certificate_is_used_as_it_is(tmp_path):
    identity(tmp_path, ["localhost"])
    (tmp_path / "ca-key.pem").unlink()
    certificate = (tmp_path / "cert.pem").read_bytes()
    identity(tmp_path, ["elsewhere"])
    assert (tmp_path / "cert.pem").read_bytes() == certificate
    (tmp_path / "key.pem").chmod(0o644)
    with pytest.raises(InvalidError, match=r"other users can read key\.pem"):
        identity(tmp_path, ["localhost"])
    (tmp_path / "key.pem").chmod(0o600)
    (tmp_path / "key.pem").write_text("cut short")
    with pytest.raises(InvalidError, match="not a PEM certificate and its unencrypted key"):
        identity(tmp_path, ["localhost"])


def test_an_operators_own_key_is_never_overwritten(tmp_path):
    used, own = tmp_path / "used", tmp_path / "own"
    for folder in (used, used, own):
        identity(folder, ["localhost"])
    (own / "ca.pem").replace(used / "cert.pem")
    (own / "ca-key.pem").replace(used / "key.pem")
    key = (used / "key.pem").read_bytes()
    with pytest.raises(InvalidError, match=r"did not issue cert\.pem"):
        identity(used, ["localhost"])
    assert (used / "key.pem").read_bytes() == key


def test_the_commands_make_list_and_revoke_a_token(cli, inline, monkeypatch):
    fabric = cli.start("up", "--tls", "--web", "off")
    address = ready(fabric)
    monkeypatch.setenv(*fabric.stdout.readline().strip().split("=", 1))
    monkeypatch.setenv("NETSUM_TOKEN", inline("token", "create", "--job", "équipe 1").stdout)
    with ThreadedJob(address, 2, "équipe 1") as job:
        job(checked_sum)
    with pytest.raises(netsum.AdmissionError, match="may only run and see the job 'équipe 1'"):
        netsum.join("another", 0, 1, address)

    _, printed, row = inline("token", "list").stdout.splitlines()
    assert "lender" in printed
    assert "équipe 1" in row
    inline("token", "revoke", row.split()[0])
    with pytest.raises(netsum.ControllerError, match="its token was revoked"):
        netsum.join("équipe 1", 0, 1, address)

    script = cli.script("import netsum; netsum.join().close()")
    cli("run", "-n", 1, "--", script, NETSUM_CA=os.environ["NETSUM_CA"], NETSUM_TOKEN="unused")
