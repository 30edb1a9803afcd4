"""The Lend call on loopback: who may lend what, and what becomes of a lender that misbehaves."""

import itertools
import queue
import secrets
import socket
import stat
import sys
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import grpc
import pytest
from controller.server.helpers import ready
from support.waiting import until

from netsum_cli.errors import UsageError
from netsum_cli.fabric import serving
from netsum_cli.fabric.embedded import served_fabric
from netsum_cli.fabric.lend_call import LendCall
from netsum_cli.fabric.lender import Lender, Loan, lend_to_job
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions
from netsum_controller import Core
from netsum_controller.server import lenders
from netsum_controller.server.access.tls import identity
from netsum_controller.server.access.tokens import Tokens
from netsum_p4runtime import p4runtime
from netsum_pipelines import PROGRAM, shipped
from netsum_protocol import lending, pins, wire
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

Code = grpc.StatusCode
SMALL = FabricOptions(words=32, slots=64)
_FIRST_PORTS = itertools.count(2000, wire.MAX_RANKS + 1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    tls = tmp_path_factory.mktemp("lending") / "tls"
    with ExitStack() as stack:
        options = ServingOptions(tls=tls, web="off", lease=600)
        controller = stack.enter_context(served_fabric(SMALL, options, None))
        tokens = Tokens(tls)

        def credentials(*grant):
            token, _ = tokens.create(*grant)
            return Credentials(token, pins.authority_in(token))

        def api(*grant):
            channel = stack.enter_context(connect(controller.address, credentials(*grant)))
            return ControllerStub(channel)

        operator = api()

        def lent():
            return operator.GetStatus(pb.GetStatusRequest()).switches[1:]

        yield SimpleNamespace(
            address=controller.address,
            tokens=tokens,
            credentials=credentials,
            api=api,
            operator=operator,
            lent=lent,
        )


@pytest.fixture(autouse=True)
def _nothing_is_left(request):
    yield
    if "site" in request.fixturenames:
        until(lambda: not request.getfixturevalue("site").lent())


def offer(**changes):
    first = next(_FIRST_PORTS)
    usual = {
        "version": lending.VERSION,
        "digest": lending.digest((shipped(32) / PROGRAM).read_bytes()),
        "instance": secrets.token_bytes(lending.INSTANCE_BYTES),
        "name": "bare",
        "host": "127.0.0.1",
        "udp_ports": range(first, first + wire.MAX_RANKS),
        "proof_port": first + wire.MAX_RANKS,
        "window": 64,
    }
    return pb.Offer(**usual | changes)


class Bare(ExitStack):
    """A Lend call with no switch behind it. No job runs meanwhile, so nothing is sent to it."""

    def __init__(self, api, offered):
        super().__init__()
        self._requests = queue.SimpleQueue()
        self.send(offer=offered)
        self._stream = api.Lend(iter(self._requests.get, None), timeout=30)
        self.callback(self._requests.put, None)
        self.callback(self._stream.cancel)

    def send(self, **content):
        self._requests.put(pb.LendRequest(**content))

    def until(self, *kinds):
        """The first such response, or the error that ends the call."""
        try:
            return next(each for each in self._stream if each.WhichOneof("content") in kinds)
        except grpc.RpcError as error:
            return error


def verdict(api, offered):
    with Bare(api, offered) as call:
        outcome = call.until("accepted")
    return outcome.code() if isinstance(outcome, grpc.RpcError) else Code.OK


def test_each_token_lends_only_what_it_should(site):
    loans = {"spare": {}, "mine": {"job": "mine"}, "theirs": {"job": "theirs"}}

    def allowed(*grant):
        api = site.api(*grant)
        verdicts = {
            name: verdict(api, offer(**loan, ticket="t" * bool(loan)))
            for name, loan in loans.items()
        }
        assert set(verdicts.values()) <= {Code.OK, Code.PERMISSION_DENIED}
        return {name for name, code in verdicts.items() if code == Code.OK}

    assert allowed() == {"spare", "mine", "theirs"}
    assert allowed("lender") == {"spare"}
    assert allowed("job", "mine") == {"mine"}
    assert allowed("viewer") == set()
    # With no ticket, the core would take it for a spare.
    assert verdict(site.api("job", "mine"), offer(job="mine")) == Code.PERMISSION_DENIED


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"version": 9}, "version 9"),
        ({"digest": b"other"}, "P4 program is not the controller's"),
        ({"host": "0.0.0.0"}, "not the address of one host"),
        ({"host": "localhost"}, "an IPv4 address"),
        ({"udp_ports": [5000] * wire.MAX_RANKS}, "distinct UDP ports"),
        ({"udp_ports": []}, "distinct UDP ports"),
        ({"proof_port": 70000}, "1024 to 65535"),
        ({"window": 0}, "a window"),
    ],
)
def test_a_bad_offer_is_refused_with_its_cause(site, changes, cause):
    with Bare(site.operator, offer(**changes)) as call:
        refusal = call.until("accepted")
    assert refusal.code() == Code.INVALID_ARGUMENT and cause in refusal.details()


@pytest.mark.parametrize("honest", [True, False])
def test_an_address_other_than_the_callers_must_be_proved(site, honest):
    with socket.socket(type=socket.SOCK_DGRAM) as there:
        there.bind(("127.0.0.9", 0))
        there.settimeout(20)
        offered = offer(host="127.0.0.9", proof_port=there.getsockname()[1])
        with Bare(site.operator, offered) as call:
            assert call.until("prove", "accepted").prove and not site.lent()
            secret = there.recv(100)
            call.send(proof=secret if honest else bytes(len(secret)))
            outcome = call.until("accepted")
    assert outcome.accepted if honest else "do not reach it at 127.0.0.9" in outcome.details()


def test_only_its_own_lender_takes_over_a_switchs_ports(site):
    first = offer()
    with Bare(site.operator, first) as call:
        assert call.until("accepted").accepted
        assert verdict(site.operator, offer(udp_ports=first.udp_ports)) == Code.ALREADY_EXISTS
        with Bare(site.operator, first) as again:
            assert again.until("accepted").accepted
            assert "called again" in call.until().details()
            assert len(site.lent()) == 1


def test_one_job_cannot_fill_the_pool_from_one_host(site, monkeypatch):
    monkeypatch.setattr(lenders, "MAX_LOANS", 1)
    api = site.api("job", "mine")
    with Bare(api, offer(job="mine", ticket="a")) as call:
        assert call.until("accepted").accepted
        assert verdict(api, offer(job="mine", ticket="b")) == Code.RESOURCE_EXHAUSTED
        assert verdict(site.operator, offer()) == Code.OK


def _found(entities):
    return {"answer": {"found": p4runtime.ReadResponse(entities=entities).SerializeToString()}}


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (lambda: [{"answer": {"found": b"\xff"}}], "not P4Runtime's"),
        (lambda: [_found([{"table_entry": {"table_id": 5}}])], ""),
        (lambda: [_found([{}] * 200_000)], "longer than the switch's tables"),
        (lambda: [{"offer": offer()}], "offer came out of turn"),
        (lambda: [{}] * 5000, "flood"),
    ],
)
def test_a_lender_that_talks_nonsense_is_put_out(site, messages, cause):
    with Bare(site.operator, offer()) as call:
        assert call.until("order").order.reads
        for message in messages():
            call.send(**message)
        ended = call.until()
        assert ended.code() in (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION)
        assert cause in ended.details()
        until(lambda: not site.lent())


def test_a_silent_lender_is_put_out_and_one_with_heartbeats_stays(site, monkeypatch):
    monkeypatch.setattr(lending, "HEARTBEAT_SECONDS", 0.05)
    with Lender(Loan(site.address, site.credentials("lender")), (news := []).append):
        monkeypatch.setattr(lending, "SILENCE_SECONDS", 1)
        first = offer()
        spine = offer(instance=first.instance, spine=True, udp_ports=[1999])
        with Bare(site.operator, first) as call, Bare(site.operator, spine) as twin:
            assert twin.until("accepted").accepted
            assert all("silent for 1 s" in each.until().details() for each in (call, twin))
        until(lambda: [each.name for each in site.lent()] == [socket.gethostname()])
        assert not news


def test_revoking_a_token_takes_its_switches_out(site, monkeypatch):
    monkeypatch.setattr(lending, "HEARTBEAT_SECONDS", 0.05)
    credentials = site.credentials("lender")
    with Lender(Loan(site.address, credentials)) as lender:
        assert [(each.role, each.host) for each in site.lent()] == [("spare", "127.0.0.1")]
        site.tokens.revoke(site.tokens.grant(credentials.token).id)
        assert "this token was revoked" in lender.wait_for_refusal()
        until(lambda: not site.lent())


def test_a_jobs_switch_is_listed_for_that_job_alone_and_its_group_has_a_key(site):
    def join(job, ticket):
        path, calls = site.operator.GetPath(pb.GetPathRequest()), []
        with ExitStack() as stack:
            for rank in range(2):
                opened = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                opened.bind((f"127.0.0.{1 + rank}", 0))
                host, port = opened.getsockname()
                own = {"rank": rank, "host": host, "udp_port": port, "ticket": ticket}
                request = pb.JoinRequest(job=job, world_size=2, path=path, **own)
                calls.append(site.operator.Join.future(request))
            for joined in [call.result() for call in calls]:
                site.operator.Leave(pb.LeaveRequest(lease=joined.lease))
        return joined.key, {each.host for each in joined.pool.switches}

    launch = pb.JoinRequest(job="mine", ticket="secret")
    with lend_to_job(site.address, site.credentials("job", "mine"), "127.0.0.2", launch):
        (my_key, mine), (their_key, theirs) = join("mine", "secret"), join("theirs", "")
    assert "127.0.0.2" in mine - theirs
    assert my_key and their_key and my_key != their_key


@pytest.mark.parametrize("slow", ["get_path", "add_switch"])
def test_a_jobs_lender_outlasts_a_controller_that_is_busy(site, monkeypatch, slow):
    free, work = threading.Event(), getattr(Core, slow)
    monkeypatch.setattr(Core, slow, lambda *given: free.wait(10) and work(*given))
    monkeypatch.setattr("netsum_cli.fabric.lender._CALL_SECONDS", 0.3)
    launch = pb.JoinRequest(job="mine", ticket="secret")
    with lend_to_job(site.address, site.credentials("job", "mine"), "127.0.0.2", launch):
        free.set()
        until(lambda: [each.host for each in site.lent()] == ["127.0.0.2"])


def test_a_token_trusts_only_the_authority_that_it_pins(site, tmp_path):
    identity(tmp_path / "other", ["127.0.0.1"])
    other, _ = Tokens(tmp_path / "other").create("lender")
    loan = Loan(site.address, Credentials(other, pins.authority_in(other)))
    with pytest.raises(UsageError, match=r"(?i)cannot reach.*certificate"), Lender(loan):
        pass


def test_the_command_keeps_its_token_out_of_logs_and_the_same_until_it_is_revoked(
    tmp_path, capsys, monkeypatch
):
    tls = tmp_path / "tls"
    identity(tls, ["localhost"])
    controller = SimpleNamespace(address="10.0.0.1:7000", web_url=None)

    def announced():
        serving.announce(controller, ServingOptions(tls=tls))
        return "".join(capsys.readouterr()), (tls / "lend").read_text()

    logged, command = announced()
    assert "NETSUM_TOKEN=" not in logged and str(tls / "lend") in logged
    assert stat.S_IMODE((tls / "lend").stat().st_mode) == 0o600
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert command in announced()[0]
    (grant,) = Tokens(tls).grants()
    assert grant.role == "lender"
    Tokens(tls).revoke(grant.id)
    assert announced()[1] != command


def test_a_lender_follows_a_controller_that_returns_with_another_build():
    news = queue.SimpleQueue()
    with ExitStack() as stack:
        with served_fabric(SMALL, ServingOptions(web="off"), None) as first:
            stack.enter_context(Lender(Loan(first.address, Credentials()), news.put))
        assert "calls again" in news.get(timeout=20)
        again = ServingOptions(listen=first.address, web="off")
        with served_fabric(FabricOptions(words=64), again, None):
            assert news.get(timeout=20) == "back in the pool"


def test_a_lost_proof_stops_a_lender_from_starting_but_ends_none_that_runs(site, monkeypatch):
    news, losses, proof = queue.SimpleQueue(), [b""], LendCall._proof
    monkeypatch.setattr(LendCall, "_proof", lambda call: losses.pop() if losses else proof(call))
    loan = Loan(site.address, site.credentials("lender"), "127.0.0.2")
    with pytest.raises(UsageError, match="do not reach it"), Lender(loan):
        pass
    with Lender(loan, news.put) as lender:
        losses.append(b"")
        next(iter(lender._calls)).cancel()
        assert "calls again" in news.get(timeout=20)
        assert news.get(timeout=20) == "back in the pool"
        assert not losses and not lender.refusal


def test_the_command_names_what_is_wrong(cli, inline):
    address = ready(cli.start("up", "--words", 32))
    for flags, env, cause in [
        (("--words", 64), {}, "--words goes with --write-fabric"),
        (("--advertise", "192.0.2.1"), {}, "not one of this machine's"),
        (("--pipeline", shipped(64)), {}, "P4 program is not the controller's"),
        ((), {"NETSUM_TOKEN": "netsum_a.ca-AAAA"}, "cut short"),
    ]:
        assert cause in inline("switch", "--controller", address, *flags, status=2, **env).stderr
