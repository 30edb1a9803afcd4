"""p4runtime-shell shares no code with netsum, so it checks both the switch and the controller."""

import json
import os
import pty
import socket

import pytest

SHELL = '"$CHECKOUT/tools/p4runtime-shell"'
CHUNKS = 50

WORKER = f"""
import os, time
import numpy as np
import netsum

def meet(name):
    if group.rank == 0:
        os.write(1, name.encode() + b" reached\\n")
    while not os.path.exists(name):
        time.sleep(0.02)

with netsum.join() as group:
    for step in ("first", "second"):
        words = np.arange(32 * {CHUNKS}, dtype=np.int32) + 1
        assert (group.all_reduce(words.copy()) == words * group.world_size).all()
        meet(step)
"""

READ = """
import json
from p4runtime_sh import shell

def number(value):
    return int.from_bytes(value, "big")

members = [
    {
        "group": number(entry.match["group"].exact.value),
        "rank": number(entry.match["rank"].exact.value),
        "bit": number(entry.action["rank_bit"].value),
        "full": number(entry.action["full"].value),
    }
    for entry in table_entry["members"].read()
]
pages = {number(entry.match["group"].exact.value) for entry in table_entry["pages"].read()}
(everyone,) = multicast_group_entry(members[0]["group"]).read()
instances = sorted(replica.instance for replica in everyone.replicas)
print(json.dumps([sorted(members, key=lambda m: m["rank"]), sorted(pages), instances]))
"""

DELETE = 'next(table_entry["members"].read()).delete()'

# The shell's own refusal aside, the switch must not take it for the primary.
UNGUARDED_DELETE = """
import grpc
from p4.v1.p4runtime_pb2 import Update
from p4runtime_sh import p4runtime, shell

entry = next(table_entry["members"].read()).msg()
try:
    p4runtime.P4RuntimeClient.write_update(
        shell.client, Update(type=Update.DELETE, entity={"table_entry": entry})
    )
except grpc.RpcError as error:
    print(error.code().name)
"""


def test_it_reads_what_a_job_left_and_disturbs_nothing(terminals, switch, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    terminals.folder = tmp_path
    launch = {"embedded": "run -n 2", "bmv2": "testbed star:2 --switch bmv2"}[switch]
    job = terminals.start(f"netsum {launch} --words 32 -- python worker.py")
    terminals.expect(job, "first reached")

    members, pages, instances = json.loads(terminals.run("make shell", READ).stdout)
    (group,) = pages
    assert members == [{"group": group, "rank": r, "bit": 1 << r, "full": 3} for r in (0, 1)]
    assert instances == [256, 257]

    assert "read-only" in terminals.run(SHELL, DELETE, status=1).stderr
    assert terminals.run(SHELL, UNGUARDED_DELETE).stdout == "PERMISSION_DENIED\n"

    (tmp_path / "first").touch()
    terminals.expect(job, "second reached")
    (example,) = [text for text in terminals.examples("testbed.md", "Inspecting") if "<<" in text]
    _, counted_group, _, summed, *_ = terminals.run(example).stdout.split()
    (status,) = json.loads(terminals.run("netsum status --json").stdout)["jobs"]
    assert int(counted_group) == group
    assert int(summed) == status["switch_chunks"] > CHUNKS

    (tmp_path / "second").touch()
    assert job.wait() == 0


def test_the_prompt_works_and_tables_are_opened_by_name(terminals):
    terminals.expect(terminals.start("netsum up --words 32"), "NETSUM_CONTROLLER=")
    assert "no table nope; it has addresses" in terminals.run(f"{SHELL} --write nope", "", 2).stderr

    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys:
        # IPython then reads plain lines, and asks nothing of the terminal.
        terminals.env["IPY_TEST_SIMPLE_PROMPT"] = "1"
        prompt = terminals.start(SHELL, stdin=terminal)
        os.close(terminal)
        keys.write(b"tables\nexit\n")
        terminals.expect(prompt, r"Attached to device 0 at 127\.0\.0\.1:\d+, read-only\.")
        terminals.expect(prompt, "^members")
        assert prompt.wait() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "no fabric is running"),
        ("--controller {dead}", "none of your fabrics lists a switch"),
        ("--switch {dead}", "cannot read the switch at 127.0.0.1"),
        ("--device-id 1", "--device-id goes with --switch"),
        ("--write members", "the table members is the controller's"),
    ],
)
def test_a_mistake_is_named(terminals, options, message):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        options = options.format(dead=f"127.0.0.1:{holder.getsockname()[1]}")
        assert message in terminals.run(f"{SHELL} {options}", status=2).stderr
