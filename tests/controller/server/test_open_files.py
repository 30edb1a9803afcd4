"""A controller with few open files. Each process's connection takes one."""

import contextlib
import json
import socket
import sys

import pytest
from controller.server.helpers import ready

import netsum


def test_the_soft_limit_is_passed_and_the_hard_one_is_named(cli):
    limited = 'ulimit -Sn 64 && ulimit -Hn 140 && exec "$@"'
    up = cli.spawn(["sh", "-c", limited, "sh", sys.executable, "-m", "netsum_cli", "up"])
    address, groups = ready(up), []
    with contextlib.ExitStack() as stack:
        with pytest.raises(netsum.Error, match="limit of 140 open files"):
            for number in range(140):
                groups.append(stack.enter_context(netsum.join(f"job{number}", 0, 1, address)))
                # These groups share one connection, so each brings another, as a process would.
                stack.enter_context(socket.create_connection(address.split(":")))
        jobs = json.loads(cli("status", "--json", NETSUM_CONTROLLER=address).stdout)["jobs"]
        # With the switch's 32 ports and the 64 spare files, the soft limit has room for none.
        assert len(jobs) == len(groups) > 0
        assert groups[0].all_reduce(7) == 7
