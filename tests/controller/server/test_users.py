"""Other users of the machine, with no TLS. Their connections really have their user ids."""

import copy
import grp
import pwd
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import grpc
import pytest
from controller.core.rig import pipeline
from controller.server.forwarding import forwarding, require_other_users, socket_of
from controller.server.helpers import checked_sum, code, codes
from support.live import Live
from support.ranks import ThreadedJob

import netsum
from netsum_cli.errors import UsageError
from netsum_cli.fabric.embedded import embedded_switch, served_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions, guests
from netsum_os.addresses import split_address
from netsum_os.users import Callers, owners
from netsum_p4runtime import p4runtime, stub
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub
from netsum_testbed import Plan, Testbed, star

Code = grpc.StatusCode
ALICE, BOB, VIEWER, STRANGER = 61001, 61002, 61003, 61004
SMALL = FabricOptions(words=32, slots=64)


@pytest.fixture(autouse=True)
def stack():
    require_other_users(STRANGER)
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="module")
def live():
    allowed = {"allow_jobs": guests(f"{ALICE},{BOB}"), "allow_viewers": guests(f"{VIEWER}")}
    with Live(web="127.0.0.1:0", **allowed) as live:
        yield live


@pytest.fixture
def reach(stack):
    """The address at which a server is called as a user."""
    return lambda address, user: stack.enter_context(forwarding(address, user)).address


@pytest.fixture
def api(stack, reach):
    return lambda *whose: ControllerStub(stack.enter_context(connect(reach(*whose))))


def http_status(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}/{path}") as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def p4runtime_codes(address):
    with connect(address) as channel:
        switch, found = stub(channel), set()
        for method in p4runtime.DESCRIPTOR.services_by_name["P4Runtime"].methods:
            request = getattr(p4runtime, method.input_type.name)(
                **{"arbitration": {}} if method.client_streaming else {}
            )
            found.add(
                code(
                    getattr(switch, method.name),
                    iter([request]) if method.client_streaming else request,
                )
            )
        return found


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "localhost", "[::1]"])
def test_by_default_only_the_owner_is_answered(host, reach, api):
    if host == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("needs IPv6 on loopback")
    serving = ServingOptions(listen=f"{host}:0", web=f"{host}:0")
    with served_fabric(SMALL, serving, None) as controller:
        assert set(codes(api(controller.address, STRANGER)).values()) == {Code.PERMISSION_DENIED}
        with netsum.Client(controller.address) as client:
            assert client.get_policy().name == "preempt"
        page = urlsplit(controller.web_url).netloc
        for path in ("", "update", "metrics"):
            assert http_status(reach(page, STRANGER), path) == 403
            assert http_status(page, path) == 200
    with embedded_switch(SMALL, listen=f"{host}:0") as switch:
        assert p4runtime_codes(reach(switch.address, STRANGER)) == {Code.PERMISSION_DENIED}
        assert Code.OK in p4runtime_codes(switch.address)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl on PATH")
def test_another_users_grpcurl_is_told_how_to_get_in(live):
    with open(shutil.which("grpcurl"), "rb") as program:  # Its folder may be closed to them.
        done = subprocess.run(
            [f"/proc/self/fd/{program.fileno()}", "-plaintext", live.controller.address, "list"],
            user=STRANGER,
            pass_fds=[program.fileno()],
            env={},
            capture_output=True,
            text=True,
        )
    assert done.returncode and f"--allow-jobs {STRANGER}" in done.stderr


def test_guests_get_no_controls(live, reach, api):
    def allowed(user):
        answers = codes(api(live.controller.address, user))
        return {name for name, answer in answers.items() if answer != Code.PERMISSION_DENIED}

    looking = {"GetStatus", "GetJob", "ListPolicies", "GetPolicy", "Watch"}
    assert allowed(VIEWER) == looking
    # A Join that names no job is nobody's.
    assert allowed(ALICE) == looking | {"GetPath", "Locate", "Renew", "Keep", "Leave", "Lend"}
    assert allowed(STRANGER) == set()
    page = urlsplit(live.controller.web_url).netloc
    assert [http_status(reach(page, user), "metrics") for user in (VIEWER, ALICE)] == [200, 403]
    assert p4runtime_codes(reach(live.switch.address, ALICE)) == {Code.PERMISSION_DENIED}


def test_guests_run_jobs_of_one_name_and_cannot_touch_each_others(live, reach, api):
    address = live.controller.address
    (owned,) = live.start("train", 1)
    alice, bob = api(address, ALICE), api(address, BOB)
    lease = alice.Join(live.rank("train", 0, 1).request).lease
    with ThreadedJob(reach(address, BOB), 2, "train") as job:
        job(checked_sum)
        names = [each.name for each in live.client.status().jobs]
        assert names == ["train", f"{ALICE}:train", f"{BOB}:train"]
        for theirs in (lease, owned.membership.lease):
            for call, request in [
                (bob.Renew, pb.RenewRequest(lease=theirs)),
                (bob.Leave, pb.LeaveRequest(lease=theirs)),
                (bob.Keep, pb.KeepRequest(renewals=[{"lease": theirs}])),
                (bob.Join, live.rank("again", 0, 1, resume={"lease": theirs}).request),
            ]:
                assert code(call, request) == Code.PERMISSION_DENIED
        assert code(bob.GetJob, pb.GetJobRequest(name=f"{ALICE}:train")) == Code.NOT_FOUND
        assert bob.GetJob(pb.GetJobRequest(name="train")).job.name == f"{BOB}:train"
        assert [each.name for each in bob.GetStatus(pb.GetStatusRequest()).jobs] == names[2:]
    assert code(alice.Renew, pb.RenewRequest(lease=lease)) == Code.OK


def test_a_guests_reports_retire_a_slot_only_for_that_guest(api):
    with Live(slots=64, allow_jobs=guests(f"{ALICE}")) as live:
        alice = api(live.controller.address, ALICE)
        report = pb.Report(corrupt=32, corrupt_seqs=range(5, 5 + 32 * 64, 64))
        lease = alice.Join(live.rank("a", 0, 1).request).lease
        alice.Leave(pb.LeaveRequest(lease=lease, report=report))
        (slot,) = live.client.status().retired_slots
        for caller, has_it in [(alice, False), (live.api, True)]:
            lease = caller.Join(live.rank("b", 0, 1).request).lease
            mapped = caller.GetJob(pb.GetJobRequest(name="b")).job.mapped
            assert any(0 <= slot - part.first_slot < part.slots for part in mapped) == has_it
            caller.Leave(pb.LeaveRequest(lease=lease))


def test_a_guest_leaves_half_of_the_groups_to_others(api, monkeypatch):
    small = copy.copy(pipeline())
    small.groups = 8
    monkeypatch.setattr("netsum_controller.server.controller.common_pipeline", lambda _: small)
    with Live(allow_jobs=guests(f"{ALICE},{BOB}")) as live:
        alice, bob = (api(live.controller.address, user) for user in (ALICE, BOB))
        request = live.rank("a", 0, 1).request
        for number in range(4):
            request.group = str(number)
            alice.Join(request)
        assert code(alice.Join, live.rank("b", 0, 1).request) == Code.RESOURCE_EXHAUSTED
        assert code(bob.Join, live.rank("b", 0, 1).request) == Code.OK
        assert code(live.api.Join, live.rank("b", 0, 1).request) == Code.OK


def test_guests_are_named_by_group_and_stay_over_a_restart(tmp_path, api):
    nobody = pwd.getpwnam("nobody")

    def answer(user=nobody.pw_uid, **flags):
        serving = ServingOptions(state=tmp_path, web="off", **flags)
        with served_fabric(SMALL, serving, None) as controller:
            return code(api(controller.address, user).GetPath, pb.GetPathRequest())

    assert answer(allow_jobs=guests(f"@{grp.getgrgid(nobody.pw_gid).gr_name}")) == Code.OK
    assert answer() == Code.OK
    assert answer(allow_jobs=guests("none")) == Code.PERMISSION_DENIED
    assert answer(STRANGER, allow_jobs=guests("all")) == Code.OK
    with pytest.raises(UsageError, match="has no user 'no such'"):
        answer(allow_jobs=guests("no such"))
    with pytest.raises(UsageError, match="neither --tls"):
        answer(allow_viewers=guests("all"), insecure=True)


def test_a_closed_or_absent_connection_is_nobodys():
    """The kernel reports a closed socket as root's, and a listener in place of a missing one."""
    with closing(Callers()) as callers, socket.create_server(("127.0.0.1", 0)) as server:
        host, port = server.getsockname()
        with socket_of(STRANGER) as client:
            client.connect((host, port))
            accepted, endpoint = server.accept()
            assert callers.user(endpoint, [host], port) == STRANGER
        with accepted:
            assert accepted.recv(1) == b""
            assert callers.user(endpoint, [host], port) is None
        assert callers.user((host, port), [host], endpoint[1] ^ 1) is None


def test_under_sudo_the_user_who_ran_it_is_an_owner(monkeypatch):
    monkeypatch.setenv("SUDO_UID", str(ALICE))
    assert owners() == {0, ALICE}


def test_in_a_user_namespace_an_unmapped_user_is_not_taken_for_the_owner():
    script = """
from netsum_os.users import *
server = socket.create_server(("127.0.0.1", 0))
print(port := server.getsockname()[1], flush=True)
client = server.accept()
print(os.geteuid(), Callers().user(client[1], ["127.0.0.1"], port) in owners())
"""
    command = ["unshare", "--map-user=65534", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as inside:
        if not (port := inside.stdout.readline()):
            pytest.skip("needs user namespaces")
        with socket_of(STRANGER) as client:
            client.connect(("127.0.0.1", int(port)))
            assert inside.stdout.readline() == "65534 False\n"


def test_the_testbed_lets_only_its_owner_reach_its_servers(mininet, reach, api):
    with Testbed(Plan(topology=star(2))) as testbed:
        (switch,) = testbed.switches.values()
        page = urlsplit(testbed.web_url).netloc
        assert Code.OK in p4runtime_codes(switch) and http_status(page, "metrics") == 200
        assert code(api(testbed.controller, 0).GetPath, pb.GetPathRequest()) == Code.OK
        for address in (switch, page, testbed.controller):
            with socket_of(STRANGER) as client:
                client.settimeout(20)
                client.connect(split_address(address))
                assert client.recv(1) == b""
