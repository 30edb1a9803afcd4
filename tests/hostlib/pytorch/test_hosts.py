"""Jobs on several hosts, with nothing set up. One launch of programs/apart.py runs them all."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from support.lan import lan
from support.needs import require
from support.pytorch import GLOO_CASES
from support.waiting import until

from netsum_testbed import requirements

STATIC = ["--master-addr=h1", "--master-port=29500"]
ELASTIC = ["--rdzv-backend=c10d", "--rdzv-endpoint=h3:29400", "--max-restarts=1"]
# A TLS record begins with these two bytes. The headers before it take 32.
TLS = "meta l4proto tcp @th,256,16 0x1603"


def firewall(host, hook, rule):
    chain = f"add chain ip wall gate {{ type filter hook {hook} priority 0; }}"
    return [(host, "nft", f"add table ip wall; {chain}; add rule ip wall gate {rule}")]


def only_ipv6(host):
    return [
        (host, "sh", "-c", "echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6"),
        (host, "ip", "-4", "addr", "flush", "dev", "eth0"),
        (host, "ip", "addr", "add", f"fd00::{host + 1}/64", "dev", "eth0", "nodad"),
    ]


@dataclass
class Scene:
    ranks: tuple = (1, 1)
    """On each host."""
    torchrun: list | None = None
    names: str = "10.0.0.{}"
    """Where the other hosts' names lead. A host's own leads to 127.0.1.1."""
    commands: list = field(default_factory=list)
    env: dict = field(default_factory=dict)
    one_network: bool = False
    """Whether the hosts all have the first one's network namespace."""
    cause: str = ""
    """Why it runs over Gloo."""


BLOCKED = "UDP is blocked between 10.0.0.1 and 10.0.0.2"
SCENES = {
    "plain": Scene(
        (2, 1, 1), ELASTIC, "10.0.1.{}", [(1, "ip", "link", "set", "eth1", "mtu", "1400")]
    ),
    "killed": Scene((1, 1, 1), env={"GLOO_SOCKET_IFNAME": "eth1"}),
    "fabric_killed": Scene(),
    "one_machine": Scene(names="127.0.0.1", one_network=True),
    "under_gloo": Scene(env={"GLOO_SOCKET_IFNAME": "eth0"}),
    "everything": Scene(
        (2, 1),
        STATIC,
        commands=firewall(1, "input", "meta l4proto udp drop"),
        env={"GLOO_SOCKET_IFNAME": "eth0"},
        cause=BLOCKED,
    ),
    "rejected": Scene(commands=firewall(0, "output", "meta l4proto udp reject"), cause=BLOCKED),
    "only replies": Scene(
        commands=firewall(1, "input", "meta l4proto udp ct state new drop"), cause=BLOCKED
    ),
    "no port": Scene(
        commands=firewall(0, "input", f"iif eth0 {TLS} drop"), cause="10.0.0.2 cannot reach rank 0"
    ),
    "IPv6": Scene(names="fd00::{}", commands=only_ipv6(0) + only_ipv6(1), cause="no IPv4 address"),
    "broken": Scene(cause="no private fabric could start"),
    "too_many": Scene(cause="at most 1 ranks"),
}
BATCHES = [[name for name in SCENES if bool(SCENES[name].cause) == gloo] for gloo in (False, True)]


def parts(name, scene, hosts, folder):
    for number, (host, ranks) in enumerate(zip(hosts, scene.ranks, strict=True)):
        ips = ["127.0.1.1" if h is host else scene.names.format(h.name[1:]) for h in hosts]
        lines = [f"{ip} {each.name}\n" for ip, each in zip(ips, hosts, strict=True)]
        (hosts_file := folder / f"{name} {host.name}").write_text("".join(lines))
        env, torchrun = scene.env | host.environment | {"TMPDIR": str(folder / "tmp")}, None
        if scene.torchrun:
            torchrun = [f"--nnodes={len(hosts)}", f"--nproc-per-node={ranks}", *scene.torchrun]
            torchrun += [f"--node-rank={number}", f"--log-dir={folder}/torchrun"]
        else:
            env |= {"MASTER_ADDR": "h1", "MASTER_PORT": "29500"}
            env |= {"RANK": str(number), "WORLD_SIZE": str(len(hosts))}
        yield {
            "scene": name,
            "name": host.name,
            "namespace": (hosts[0] if scene.one_network else host).namespace,
            "hosts_file": str(hosts_file),
            "env": env | {"NETSUM_RUNTIME_DIR": str(folder / "tmp")},
            "torchrun": torchrun,
            "log": str(folder / f"{name}.log"),
        }


def guests(hosts):
    """The commands that run on these hosts, but for those that hold their namespaces."""
    spaces, found = {os.readlink(host.namespace) for host in hosts}, []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(process / "ns/net") in spaces:
                found.append((process / "cmdline").read_text())
    return [command for command in found if command != "cat\0"]


@dataclass
class Run:
    facts: dict
    folder: Path
    hosts: list

    def log(self, scene):
        return (self.folder / f"{scene}.log").read_text()

    def each(self, scene, fact):
        """By rank."""
        ranks = [self.facts.get((scene, rank), {}) for rank in range(sum(SCENES[scene].ranks))]
        assert any(fact in facts for facts in ranks), self.log(scene)
        return [facts.get(fact) for facts in ranks]


@pytest.fixture(scope="module")
def run(python, tmp_path_factory):
    require(requirements.program("nft", "nftables"))
    folder, plans, everywhere = tmp_path_factory.mktemp("hosts"), {}, []
    (folder / "tmp").mkdir()
    with contextlib.ExitStack() as stack:
        for name, scene in SCENES.items():
            hosts = stack.enter_context(lan(len(scene.ranks), networks=2)).hosts
            for host, *command in scene.commands:
                assert not hosts[host].run(*command).stderr
            plans[name] = list(parts(name, scene, hosts, folder))
            everywhere += hosts
        batches = [[part for name in batch for part in plans[name]] for batch in BATCHES]
        facts = {}
        for said in map(json.loads, python("apart.py", json.dumps(batches)).stdout.splitlines()):
            facts.setdefault((said["scene"], said["rank"]), {}).update(said)
        yield Run(facts, folder, everywhere)


def test_torchrun_needs_only_the_word_and_so_does_its_restart(run):
    assert run.each("plain", "first") == run.each("plain", "carrier") == ["switch"] * 4
    assert run.each("plain", "pairs")[1] == {"[0, 1]": "shared_memory", "[1, 2]": "switch"}
    assert run.each("plain", "name")[0] != "h3", "the rendezvous was to be on another host"
    assert run.each("plain", "switches")[3] == 3
    assert "Gloo" not in run.log("plain")


def test_quarter_precision_works_over_a_pool_with_hierarchy(run):
    assert run.each("plain", "quarter") == ["passed"] * 4


def test_packets_fit_the_narrowest_link(run):
    assert run.each("plain", "words") == [304] * 4


def test_all_that_listens_is_on_the_jobs_network_or_on_loopback(run):
    assert run.each("plain", "controller")[0].startswith("10.0.1.1:")
    for addresses in run.each("plain", "listening"):
        assert addresses
        assert [a for a in addresses if "10.0.1." not in a and "127.0.0.1" not in a] == []


def test_gloos_variable_chooses_the_network(run):
    assert run.each("killed", "carrier") == ["switch"] * 3
    assert run.each("killed", "controller")[0].startswith("10.0.1.1:")


def test_a_reader_of_the_store_may_call_nothing_and_a_rank_may_control_nothing(run):
    assert run.each("plain", "stranger")[3] == ["UNAUTHENTICATED"]
    assert all("SetPolicy is refused" in error for error in run.each("plain", "control"))


def test_the_fabric_outlives_rank_0_and_the_others_learn_that_it_was_killed(run):
    assert run.each("killed", "served") == [None, True, True]
    assert run.each("killed", "lost") == [None, [0], [0]]


def test_a_group_without_rank_0_outlives_it_and_its_store(run):
    assert run.each("killed", "gathered") == [None, 200_000, 200_000]


def test_a_job_outlives_its_fabric_and_its_later_groups_take_gloo(run):
    assert run.each("fabric_killed", "carriers") == [["switch", "gloo", "gloo"]] * 2
    assert run.log("fabric_killed").count("a group runs over Gloo") == 1


def test_a_hosts_leader_lets_go_of_the_tensor_of_a_mismatched_call(run):
    assert run.each("plain", "freed") == [True] * 4


def test_on_one_machine_long_calls_that_differ_leave_the_group_usable(run):
    assert run.each("one_machine", "carrier") == ["switch"] * 2


def test_a_group_under_another_backend_gets_a_fabric(run):
    assert run.each("under_gloo", "carrier") == ["switch"] * 2


def test_long_calls_that_sum_nothing_go_to_gloo(run):
    moves = {"broadcast": 1, "all_gather": 2}
    assert run.each("under_gloo", "moves") == [[moves | {"all_reduce": 1}, moves]] * 2


def test_no_process_and_no_file_is_left(run):
    until(lambda: not guests(run.hosts), timeout=30)
    assert [p for p in (run.folder / "tmp").iterdir() if "torch" not in p.name] == []


@pytest.mark.parametrize("scene", BATCHES[1])
def test_without_a_fabric_every_rank_takes_gloo_and_the_job_says_so_once(run, scene):
    assert set(run.each(scene, "carrier")) == {"gloo"}
    (said,) = [line for line in run.log(scene).splitlines() if "netsum" in line]
    assert "this job runs over Gloo" in said and SCENES[scene].cause in said


def test_over_gloo_every_call_keeps_its_meaning(run):
    for (scene, _), facts in run.facts.items():
        if scene == "everything":
            outcomes = {name: text for name, text in facts.items() if name.startswith("check ")}
            assert len(outcomes) > 15
            fine = ("passed", "skipped: ")
            assert {
                name: text for name, text in outcomes.items() if not text.startswith(fine)
            } == {}
    assert run.each("everything", "wrong") == [[]] * 3
    assert run.each("everything", "cases")[0] > GLOO_CASES
    assert run.each("everything", "gradient") == [3.0] * 3
    extremes = ["[nan, 0.0]", "[nan, -2.0]"] * 3
    assert run.each("everything", "numbers") == [[*extremes, 60000.0, 2**63 + 5]] * 3


def test_over_gloo_a_group_on_one_host_keeps_its_shared_memory(run):
    assert run.each("everything", "pairs")[1] == {"[0, 1]": "shared_memory", "[1, 2]": "gloo"}
