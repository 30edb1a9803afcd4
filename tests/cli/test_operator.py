import json
import os
import signal
import socket

import pytest

from netsum_cli.display.tables import format_table
from netsum_cli.fabric import registry

HOLD = """
    import signal, numpy as np, netsum
    with netsum.join() as group:
        group.all_reduce(np.arange(100_000) + group.rank)
        if group.rank == 0:
            print("summed", flush=True)
        signal.pause()
"""


def test_a_second_terminal_watches_a_job_and_changes_the_policy(cli):
    fabric, address = cli.up("--slots", 256, "--policy", "static")
    job = cli.start(
        "run", "-n", 2, "--job", "held", "--", cli.script(HOLD), NETSUM_CONTROLLER=address
    )
    assert job.stdout.readline() == "summed\n"

    status = json.loads(cli("status", "--json").stdout)
    assert status["policy"] == "static"
    assert status["slots"] == {"total": 256, "allocated": 256, "in_use": 0}
    (held,) = status["jobs"]
    assert (held["name"], held["world_size"], held["preempted"]) == ("held", 2, 0)
    assert held["switch_chunks"] > held["reducer_chunks"]
    assert "held" in cli("status").stdout

    assert {"static", "preempt"} <= set(cli("policy", "list").stdout.split())
    assert "held" in cli("policy", "set", "preempt", "--dry-run").stdout
    assert "nonesuch" in cli("policy", "set", "preempt", "nonesuch=1", status=2).stderr
    assert cli("policy", "get").stdout.split()[0] == "static"
    cli("policy", "set", "preempt")
    assert cli("policy", "get").stdout.split()[0] == "preempt"

    fabric.send_signal(signal.SIGINT)
    assert fabric.wait(30) == 0
    assert os.listdir(cli.folder / "registry") == []


def test_several_fabrics_are_listed_and_a_killed_one_is_forgotten(cli):
    (first, first_address), (_, second_address) = cli.up("--slots", 1), cli.up("--slots", 2)
    choices = cli("status", status=2).stderr
    assert f"--controller {first_address}" in choices
    assert f"--controller {second_address}" in choices
    chosen = cli(
        "status", "--json", "--controller", first_address, NETSUM_CONTROLLER=second_address
    )
    assert json.loads(chosen.stdout)["slots"]["total"] == 1
    first.kill()
    first.wait()
    assert json.loads(cli("status", "--json").stdout)["slots"]["total"] == 2


def test_a_taken_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        assert address in cli("up", "--listen", address, status=2).stderr


def test_a_private_fabric_is_found_only_when_there_is_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("NETSUM_RUNTIME_DIR", str(tmp_path / "registry"))
    with registry.registered("private:1", "run", private=True):
        assert registry.only_address() == "private:1"
        with registry.registered("shared:1", "up", private=False):
            assert registry.only_address() == "shared:1"


def test_a_registry_that_others_can_write_is_not_trusted(cli):
    (cli.folder / "registry").mkdir()
    (cli.folder / "registry").chmod(0o777)
    assert "another user" in cli("status", status=2).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
def test_under_sudo_the_entry_belongs_to_the_user(tmp_path, monkeypatch):
    folder = tmp_path / "registry"
    monkeypatch.setenv("NETSUM_RUNTIME_DIR", str(folder))
    monkeypatch.setenv("SUDO_UID", "4321")
    with registry.registered("shared:1", "up", private=False):
        assert [path.stat().st_uid for path in (folder, *folder.iterdir())] == [4321, 4321]


def test_a_job_name_cannot_drive_the_terminal():
    assert format_table(["job"], [["é\x1b[2J\n"]], "<") == "job\né\\x1b[2J\\n"
