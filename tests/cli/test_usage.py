import subprocess
import sys

import pytest

from netsum_cli.commands import COMMANDS


@pytest.mark.parametrize("command", COMMANDS)
def test_help_loads_nothing_heavy(command):
    argv = [sys.executable, "-X", "importtime", "-m", "netsum_cli", command, "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert f"usage: netsum {command}" in done.stdout
    assert "argparse" in loaded
    assert not loaded & {"numpy", "grpc", "scapy", "torch"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "usage: netsum"),
        ("frobnicate", "invalid choice"),
        ("run -n 0 -- true", "from 1 to 32"),
        ("run -n 33 -- true", "from 1 to 32"),
        ("run -n 2", "name a command"),
        ("run -n 2 -- no-such-program", "no-such-program: command not found"),
        ("run -n 2 --loss 5 -- true", "'5' is not a probability"),
        ("run -n 2 --words 7 -- true", "invalid choice"),
        ("run -n 2 --slots 99999999 -- true", "16384"),
        ("run -n 2 --policy nonesuch -- true", "nonesuch"),
        ("up --pipeline nowhere", "nowhere"),
        ("up --listen 50051", "HOST:PORT"),
        ("status", "no fabric is running"),
        ("status --controller nonsense", "HOST:PORT"),
        ("policy set preempt oops", "KEY=VALUE"),
        ("bench --size 10", "whole float32"),
        ("bench --size 900TB", "of memory"),
    ],
)
def test_a_mistake_is_named_with_status_2(cli, line, message):
    done = cli(*line.split(), status=2)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_dead_controller_is_named_before_workers_start(cli, dead_address):
    done = cli("run", "-n", 2, "--", "touch", "ran", status=2, NETSUM_CONTROLLER=dead_address)
    assert dead_address in done.stderr
    assert not (cli.folder / "ran").exists()


def test_fabric_flags_are_refused_for_a_running_fabric(cli, dead_address):
    done = cli("run", "-n", 1, "--slots", 0, "--", "true", status=2, NETSUM_CONTROLLER=dead_address)
    assert "--slots cannot apply" in done.stderr
