"""Teams' tokens on a served controller: what they cover, how they end, and what is logged."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import grpc
import pytest
from controller.server.helpers import checked_sum, code
from docs.pages import blocks
from support.live import Live, assert_summed
from support.ranks import ThreadedJob, placed
from support.waiting import until

import netsum
from netsum_cli.fabric.embedded import served_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.fabric.serving import ServingOptions
from netsum_controller import Controller, InvalidError, Store
from netsum_controller.server.access import refusals
from netsum_controller.server.access.rights import Rights
from netsum_controller.server.access.tls import identity
from netsum_controller.server.access.tokens import Tokens
from netsum_protocol.channel import Credentials, connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub

REVOKED = "its token was revoked"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Its leases are so long that none runs out in place of being ended."""
    tls = tmp_path_factory.mktemp("teams") / "tls"
    with served_fabric(FabricOptions(slots=64), ServingOptions(tls=tls, lease=600), None) as served:
        tokens, authority = Tokens(tls), (tls / "ca.pem").read_bytes()

        def token(*scope, **team):
            secret, grant = tokens.create(*scope, **team)
            return Credentials(secret, authority), grant.id

        with netsum.Client(served.address, token()[0]) as client:
            yield SimpleNamespace(
                address=served.address, tls=tls, tokens=tokens, token=token, client=client
            )


def log_of(client):
    with closing(client.watch()) as updates:
        return next(updates).events


@pytest.mark.parametrize(
    ("options", "team", "covered", "others"),
    [
        ("--job a --job b", "a", "a b a~2 a~2~3", "c ab red:a"),
        ("--job red-*", "red-*", "red-1 red-1~2", "red blue-1 red-1:x"),
        ("--job *", "*", "a", "red:a"),
        ("--job run[1]", "run[1]", "run[1] run1", "run2"),
        ("--team red", "red", "red:a red:blue:a", "a blue:a redder:a"),
        ("--team red --job a? --job red:b", "red", "red:a1 red:b~2", "red:a a1 red:red:b"),
    ],
)
def test_a_token_covers_its_names_and_patterns(inline, cli, options, team, covered, others):
    secret = inline("token", "create", "--tls", "tls", *options.split()).stdout.strip()
    rights = Rights.of_token(Tokens(cli.folder / "tls").grant(secret))
    names = f"{covered} {others}".split()
    assert [name for name in names if rights.owns(name, team)] == covered.split()
    assert not any(rights.owns(name, "another") for name in names)


def test_a_token_that_makes_no_sense_is_refused(tmp_path):
    tokens = Tokens(tmp_path)
    for scope, team, cause in [
        *((["job"], team, "a team's name") for team in ("", " red", "a:b", "x" * 65, "a\nb")),
        (["job", "a", ""], "red", "needs a name"),
        (["job", "red:*"], None, "name the team with --team"),
        (["job", *map(str, range(65))], None, "at most 64"),
        (["viewer"], "red", "has no team"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            tokens.create(*scope, team=team)
    assert not tokens.grants()


def test_only_the_operator_chooses_a_team(lab, monkeypatch):
    monkeypatch.setenv("NETSUM_TEAM", "chosen")
    with (
        ThreadedJob(lab.address, 1, "own", credentials=lab.token()[0]),
        ThreadedJob(lab.address, 1, "own", credentials=lab.token("job", team="grey")[0]),
    ):
        teams = {job.name: job.team for job in lab.client.status().jobs}
    assert teams == {"own": "chosen", "grey:own": "grey"}


def test_revoking_a_token_fails_its_ranks_at_once_wherever_they_are(lab):
    (bad, bad_id), (good, _) = (lab.token("job", team="red") for _ in range(2))
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())

        def start(name, *credentials, **options):
            each = [{"credentials": given} for given in credentials]
            job = ThreadedJob(lab.address, len(each), name, each, timeout=20, **options)
            stack.enter_context(job)(checked_sum)
            return job

        kept = start("kept", good, good)
        jobs = [start("flat", bad, bad), start("lone", bad), start("mixed", good, bad)]
        with placed("aabb"):
            jobs.append(start("hosts", *[bad] * 4))
        # Each job's last rank stays idle, so that the others wait for it.
        calls = [threads.submit(checked_sum, group) for job in jobs for group in job.groups[:-1]]
        calls.append(threads.submit(netsum.join, "early", 0, 2, lab.address, credentials=bad))
        until(lambda: lab.client.status().waiting)
        lab.tokens.revoke(bad_id)

        def refused(group):
            """A rank that needs no peer can finish a call until it has heard."""
            while group.world_size == 1:
                checked_sum(group)
            checked_sum(group)

        errors = [call.exception(20) for call in calls]
        errors += [threads.submit(refused, job.groups[-1]).exception(20) for job in jobs]
        found = {(type(error), str(error).partition(": ")[2]) for error in errors}
        assert found == {(netsum.ControllerError, REVOKED)}
        kept(checked_sum)
    names = ("flat", "lone", "mixed", "hosts")
    assert {lab.client.job(f"red:{name}").job.failure for name in names} == {REVOKED}
    assert not lab.client.job("red:kept").job.failure
    logged = [(e.subject, e.job, e.team) for e in log_of(lab.client) if bad_id in e.text]
    assert logged == [("token", "", "red")] * 2 + [("job", f"red:{n}", "red") for n in names]


def test_the_launcher_ends_with_the_revocation(lab, inline):
    credentials, token_id = lab.token("job", team="launched")
    env = {"NETSUM_CONTROLLER": lab.address, "NETSUM_CA": str(lab.tls / "ca.pem")}
    (file,) = lab.tls.glob(f"tokens/{token_id}*")
    worker = "sh", "-c", f"mv {file} {file.with_suffix('.revoked')}; exit 1"
    done = inline("run", "-n", "1", "--", *worker, status=1, NETSUM_TOKEN=credentials.token, **env)
    assert f"failed: {REVOKED} (rank 0 exited" in done.stderr


TRAINER = """
import os, sys, pytest, torch, torch.distributed as dist, netsum.torch
from netsum_cli.main import main

rank = int(os.fork() == 0)
dist.init_process_group("netsum", init_method=sys.argv[-1], rank=rank, world_size=2)
dist.all_reduce(torch.ones(1))
unused = dist.new_group()
if rank == 0:
    sys.argv.pop()
    main()
for group in (None, unused):
    with pytest.raises(dist.DistBackendError, match="its token was revoked"):
        while True:
            dist.all_reduce(torch.ones(1), group=group)
sys.exit(0 if rank else os.wait()[1] != 0)
"""


def test_pytorch_raises_and_takes_no_sub_group_to_gloo(lab, cli):
    pytest.importorskip("torch")
    credentials, token_id = lab.token("job", team="torch")
    env = {"NETSUM_CONTROLLER": lab.address, "NETSUM_CA": str(lab.tls / "ca.pem")}
    command = sys.executable, "-c", TRAINER, "token", "revoke", token_id, "--tls", lab.tls
    done = subprocess.run(
        [*command, (cli.folder / "store").as_uri()],
        env=cli.env | env | {"NETSUM_TOKEN": credentials.token},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0 and "Gloo" not in done.stderr, done.stderr


def test_a_token_revoked_while_the_controller_is_down_ends_ranks_that_ignore_it(
    tmp_path, monkeypatch
):
    identity(tls := tmp_path / "tls", ["localhost"])
    tokens = Tokens(tls)
    monkeypatch.setenv("NETSUM_CA", str(tls / "ca.pem"))
    monkeypatch.setenv("NETSUM_TOKEN", tokens.create()[0])
    with Store(tmp_path / "state") as store, Live(tls=tls, store=store) as live:
        kept, entries = live.start("kept"), live.entries().keys()
        secret, grant = tokens.create("job", team="red")
        credentials = Credentials(secret, (tls / "ca.pem").read_bytes())
        live.api = ControllerStub(live.enter_context(connect(live.controller.address, credentials)))
        assert_summed(deaf := live.start("deaf"), deaf[0].membership.first_seq)
        until(lambda: any(grant.id in event.text for event in log_of(live.client)))
        live.controller.close()
        store.close()
        tokens.revoke(grant.id)
        for _ in ("the start that finds it", "a later one"):
            with (
                Store(tmp_path / "state") as again,
                Controller(live.fabric(), tls=tls, store=again),
            ):
                assert live.entries().keys() == entries
                assert_summed(kept, kept[0].membership.first_seq)
            assert [(job.name, job.failure) for job in again.state.recent] == [
                ("red:deaf", REVOKED)
            ]
            changes = [e.text.split()[0] for e in again.state.events if e.subject == "token"]
            assert changes == ["made", "revoked"]
            kept[0].membership.first_seq += 1


def test_the_log_says_who_changed_what_and_who_was_refused(lab):
    (boss, boss_id), (tenant, tenant_id) = lab.token(), lab.token("job", team="green")
    stranger = Credentials("netsum_" + "x" * 43, boss.authority)
    with ExitStack() as stack:
        operator, green, unknown = (
            ControllerStub(stack.enter_context(connect(lab.address, each)))
            for each in (boss, tenant, stranger)
        )
        operator.UpdateTeam(pb.UpdateTeamRequest(name="green", settings={"max_groups": "0"}))
        for _ in range(20):
            code(operator.UpdateTeam, pb.UpdateTeamRequest(name="green", settings={"weight": "0"}))
            code(green.EvictJob, pb.EvictJobRequest(name=tenant.token))
            assert code(unknown.GetStatus, pb.GetStatusRequest()) == grpc.StatusCode.UNAUTHENTICATED
    with pytest.raises(netsum.AdmissionError, match="max_groups=0"):
        netsum.join("a", 0, 1, lab.address, credentials=tenant)
    actors = f"operator token {boss_id}", f"token {tenant_id} of team green", "127.0.0.1"
    events = log_of(lab.client)
    found = [(e.subject, actors.index(e.actor), e.text) for e in events if e.actor in actors]
    wanted = [
        ("team", 0, "max_groups=0"),
        ("access", 0, "UpdateTeam of 'green' is refused: weight is a number"),
        ("access", 1, "EvictJob of 'netsum_...' is refused: this token may only run"),
        ("access", 2, "GetStatus is refused: the controller does not know this token"),
        ("access", 1, "team 'green' has max_groups=0"),
    ]
    assert [entry[:2] for entry in found] == [entry[:2] for entry in wanted]
    assert all(want[2] in entry[2] for want, entry in zip(wanted, found, strict=True)), found
    assert not any(each.token[7:30] in str(events) for each in (boss, tenant, stranger))


def test_without_checks_the_log_names_an_address():
    with Live(insecure=True) as live:
        live.client.update_team("red", {"weight": "2"})
        assert [e.actor for e in log_of(live.client) if e.subject == "team"] == ["127.0.0.1"]


def test_a_flood_of_refusals_is_folded_and_hides_no_tenants(monkeypatch):
    monkeypatch.setattr(refusals, "FOLD_SECONDS", 0)
    written = []

    async def flood():
        log = refusals.Refusals(written.append)
        for number in range(3000):
            log.of_stranger(f"host {number % 1000}", "refused")
        log.of(Rights("a tenant", team="red"), "refused")
        assert len(written) == refusals.MAX_DISTINCT + 1 and written[-1].team == "red"
        written.clear()
        while not written:
            await asyncio.sleep(0)

    asyncio.run(flood())
    assert [each.text for each in written] == [
        *["2 more times within a minute: refused"] * refusals.MAX_DISTINCT,
        "further refusals within a minute: 2,970",
    ]


def test_the_operators_commands_in_the_manual(lab, inline):
    env = {"NETSUM_CONTROLLER": lab.address, "NETSUM_CA": str(lab.tls / "ca.pem")}
    env["NETSUM_TOKEN"] = lab.token()[0].token
    printed = {}
    for line in "".join(blocks("docs/teams.md", "sh")).splitlines():
        if line.startswith(("netsum token", "netsum team", "netsum job set", "netsum log")):
            words = line.partition(" > ")[0].replace("--tls tls", f"--tls {lab.tls}").split()
            printed[" ".join(words[1:3])] = inline(*words[1:], **env).stdout
            if "revoke" in words:
                until(lambda: log_of(lab.client)[-1].text.startswith("revoked token"))
    assert "max_slots=64" in printed["team list"] and "blue:*" in printed["token list"]
    assert "team red: set weight=2.0 (operator token" in printed["log --changes"]
    assert "revoked token" in printed["log --changes"] and "started" not in printed["log --changes"]
    assert "weight=3.0" in inline("log", "--team", "red", "--job", "vision", **env).stdout
    assert not printed["log --refusals"]
    blue = printed["token create"].strip()
    assert "was revoked" in inline("status", status=2, **env | {"NETSUM_TOKEN": blue}).stderr
    until(lambda: "of team blue" in inline("log", "--refusals", "--team", "blue", **env).stdout)
    assert "blue" not in inline("token", "list", "--tls", lab.tls).stdout
    assert "blue" in inline("token", "list", "--revoked", "--tls", lab.tls).stdout
