"""`netsum testbed`: scripts, the prompt, and the demo."""

import os
import pty
import re
import select
import shutil
import subprocess
import sys

import pytest
from support.paths import ROOT

from netsum_pipelines import shipped

EMBEDDED = "--switch=embedded"


def test_a_command_runs_on_every_host_despite_faults(user, switch):
    faults = "--loss=2%", "--duplicate=2%", "--reorder=2%", "--corrupt=1%"
    done = user("testbed", "star:3", "--switch", switch, *faults, "--pcap=out", "--", "sum.py")
    assert switch in done.stderr.splitlines()[0].lower()
    assert sorted(done.stdout.splitlines()[1:]) == [f"summed {rank}/3 None" for rank in range(3)]
    assert re.search(r"world size 3, [1-9]\d* chunks summed in the switch", done.stderr)
    sizes = [capture.stat().st_size for capture in (user.folder / "out").glob("*.pcap")]
    assert sum(size > 20_000 for size in sizes) >= 3


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["star:2", "sum.py"], "a command follows --"),
        (["star:2", "--"], "a command follows --"),
        (["--", "nonesuch"], "nonesuch: command not found"),
        (["none.yaml"], "none.yaml: no such file"),
        (["--switch", "bmv2"], "install the P4 project's p4lang-bmv2 package"),
    ],
)
def test_bad_usage(user, args, message):
    assert message in user("testbed", *args, status=2, env={"PATH": ""}).stderr


def test_the_prompt_from_a_script(user, mininet):
    (user.folder / "net.yaml").write_text("hosts: 3\njobs: {a: {hosts: [h1, h2], command: sum.py}}")
    typed = """pingall
link h1 s1 down
link h1 s1 up
traffic
job a
job b h3 python "sum.py"
wait
h2 netsum status
h3 echo engine=$NETSUM_ENGINE
job bad h1 false
wait
job slow h1 sleep 600
"""
    env = {"NETSUM_CA": "elsewhere.pem", "NETSUM_TOKEN": "elsewhere"}
    done = user("testbed", "net.yaml", EMBEDDED, "--engine=scapy", typed=typed, env=env, status=1)
    for text in ("(6/6 received)", "summed 1/2 scapy", "summed 0/1 scapy", "engine=scapy"):
        assert text in done.stdout
    assert re.search(r"^s1 +h3 +[1-9]\d* +0 +0", done.stdout, re.MULTILINE)
    assert re.search(r"^a +2 .*finished", done.stdout, re.MULTILINE)
    for text in (
        "start the topology's job on h1,h2",
        "job bad failed",
        "stopped job slow",
    ):
        assert text in done.stderr


def test_jobs_start_at_their_times(user, mininet):
    (user.folder / "net.yaml").write_text("""
hosts: 1
jobs:
  late: {hosts: h1, start: 1s, command: date +late=%s.%N}
  early: {hosts: h1, start: 0, command: date +early=%s.%N}
  typed: {hosts: h1, command: date +typed=%s.%N}
""")
    done = user("testbed", "net.yaml", EMBEDDED, typed="wait\n")
    times = dict(re.findall(r"([a-z]+)=(\d+\.\d+)", done.stdout))
    assert times.keys() == {"early", "late"}
    assert float(times["late"]) - float(times["early"]) > 0.5
    refused = user("testbed", "net.yaml", "--", "true", status=2).stderr
    assert "have a `start` in net.yaml: late, early" in refused


def test_mistakes_at_the_prompt_neither_hang_nor_pass(user, mininet):
    (user.folder / "net.yaml").write_text("hosts: 2\nlink: {rate: 5mbit}")
    refusals = {
        "job": "usage: job NAME",
        "job a h1,h9 true": "no host is named 'h9'",
        "job slow h1 sleep 600\njob slow h2 true": "job slow still runs",
        "job a h1 echo hi > log": "no shell to read >",
        "job a h1 nonesuch": "nonesuch: command not found",
        "h1 echo 'open": "unexpected EOF",
        "link h1 h2 down": "usage: link NODE NODE",
        "switch s1 halt": "usage: switch NAME",
        "switch s9 stop": "no switch is named",
        "netsum status": "as in: h1 netsum status",
        "h2 exit\nh2 true": "h2's shell has ended",
    }
    typed = "iperf h1 h2\njob a h1, h2 echo run#1 '# >' # comment\nwait\n"
    typed += "\n".join(refusals) + "\nh1 echo still $((6 * 7))\n"
    done = user("testbed", "net.yaml", EMBEDDED, typed=typed, status=1)
    assert re.search(r"bits/sec +receiver", done.stdout)
    assert done.stdout.count("run#1 # >\n") == 2
    assert "still 42" in done.stdout
    assert "failed" not in done.stderr
    for message in refusals.values():
        assert message in done.stderr


def test_ctrl_c_at_a_terminal_stops_only_the_command_in_front(user, mininet):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    # The shell leads a session, so the terminal that it opens becomes its own.
    prefix = "sh", "-c", 'exec "$@" <>"$(tty)"', "sh"
    homeless = {"HOME": str(user.folder / "absent")}
    process = user.start("testbed", "star:1", EMBEDDED, prefix=prefix, env=homeless, **streams)

    def answer(keys, *expected):
        os.write(ours, keys.encode())
        seen = b""
        while not re.search(".*".join(expected).encode(), seen, re.DOTALL):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)
        return seen

    answer("", "Try:", "mininet> ")
    answer("job kept h1 sleep 600\n", "mininet> ")
    answer("h1 ping 127.0.0.1\n", "bytes from")
    answer("\x03", "packets transmitted", "mininet> ")
    answer("jobs\n", "kept", "mininet> ")
    last = answer("exit\n", "stopped job kept")
    assert process.wait(60) == 0
    os.write(theirs, b"the end")
    assert b"Error" not in last + answer("", "the end")
    os.close(ours)
    os.close(theirs)


def test_changed_p4_is_refused_or_recompiled_once_and_a_failed_rank_fails_the_run(user, mininet):
    sources = shutil.copytree(ROOT / "p4src", user.folder / "p4src")
    with (sources / "netsum_v1model.p4").open("a") as file:
        file.write("// changed\n")
    path = user.folder / "bin"
    path.mkdir()
    for name in ("bash", "cp", "env", "mnexec", "nsenter", "sh", "true", "which"):
        (path / name).symlink_to(shutil.which(name))
    env = {"PYTHONPATH": str(sources), "PATH": str(path), "BUILD": str(shipped(32))}
    command = "testbed", EMBEDDED, "--words=32", "--"
    refused = user(*command, "true", env=env, status=2)
    assert "p4lang-p4c" in refused.stderr
    assert not refused.stdout

    # Only a comment changed, so this stand-in gives what p4c would.
    (path / "p4c-bm2-ss").write_text('#!/bin/sh\ncp "$BUILD"/netsum.* "${7%/*}"\n')
    (path / "p4c-bm2-ss").chmod(0o755)
    env["PATH"] += os.pathsep + os.environ["PATH"]
    assert "recompiling" in user(*command, "true", env=env).stderr
    failed = user(*command, "sh", "-c", "exit $((RANK == 3))", env=env, status=1)
    assert "recompiling" not in failed.stderr
    assert "rank 3 exited with status 1" in failed.stderr


def test_make_passes_its_variables_on(user, mininet):
    topology = user.folder / "it's mine.yaml"
    topology.write_text("hosts: [only]")
    variables = f"TOPO={topology}", "SWITCH=embedded", "POLICY=static", "SLOTS=96"
    command = ["make", "-s", "-o", "testbed-env", "testbed", *variables, "ARGS=-- netsum status"]
    done = subprocess.run(command, cwd=ROOT, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "with hosts only" in done.stderr
    assert re.search(r"policy +static slots_per_job=0\nslots +96 ", done.stdout)


def test_the_demo(user, switch):
    command = [sys.executable, ROOT / "examples/testbed_demo.py", "--switch", switch]
    done = subprocess.run(command, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the policy changes from static to preempt" in done.stdout
    rows = [line.split() for line in re.findall(r"^(?:long|short) .*", done.stdout, re.MULTILINE)]
    assert len(rows) == 2
    assert sum(int(row[3].replace(",", "")) for row in rows) > 0
    assert all(row[4] == row[5] for row in rows)
