"""What a testbed needs of the machine, and what it leaves there."""

import contextlib
import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.waiting import until

from netsum_cli.fabric import registry
from netsum_os.addresses import split_address

WITHOUT_ADMIN = ("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin")
# The limit is that of the new user namespace alone.
NO_MORE = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"'
WITHOUT_RIGHTS = ("unshare", "--map-root-user", "sh", "-c", NO_MORE, "sh", *WITHOUT_ADMIN)


def family(pid):
    """A process and its descendants."""
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return [pid, *(member for child in children for member in family(child))]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


@pytest.fixture
def user_namespaces(mininet):
    if subprocess.run([*WITHOUT_RIGHTS, "true"], capture_output=True).returncode:
        pytest.skip("this system allows no user namespaces")


def test_testbeds_run_side_by_side_and_a_killed_one_leaves_nothing(user, mininet):
    interfaces = socket.if_nameindex()
    bystander, address = user.testbed("star:2", "--policy=static")
    for number in (signal.SIGKILL, signal.SIGINT):
        started = user.folder / f"started{number}"
        job = "sh", "-c", f"touch {started.name}; sleep 600 & wait"
        victim, other = user.testbed("star:2", "--", *job)
        until(started.exists)
        choices = user("status", status=2).stderr
        assert address in choices and other in choices
        assert socket.if_nameindex() == interfaces
        processes = family(victim.pid)
        assert len(processes) > 6
        victim.send_signal(number)
        until(lambda processes=processes: not any(map(alive, processes)))

    assert json.loads(user("status", "--json").stdout)["policy"] == "static"
    stdout, stderr = bystander.communicate("job a h1,h2 sum.py\nwait\n", timeout=120)
    assert "summed 1/2" in stdout, stderr
    assert "no fabric is running" in user("status", status=2).stderr


def test_under_sudo_the_testbed_is_listed_for_the_user(user, mininet, monkeypatch):
    # Only root can be under sudo. Anyone else stands for themselves.
    invoker = os.geteuid() or 12345
    _, address = user.testbed("star:1", env={"SUDO_UID": str(invoker)})
    folder = user.folder / "registry"
    assert {path.stat().st_uid for path in (folder, *folder.iterdir())} == {invoker}
    monkeypatch.setenv("SUDO_UID", str(invoker))
    monkeypatch.setenv("NETSUM_RUNTIME_DIR", str(folder))
    (entry,) = registry.running()
    assert (entry.address, entry.command, entry.device_id) == (address, "testbed", 0)
    with socket.create_connection(split_address(entry.switch), timeout=60) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert connection.recv(9, socket.MSG_WAITALL)[3] == 4, "gRPC answers with its settings"


def test_without_root_it_runs_in_a_user_namespace(user, user_namespaces):
    prefix = WITHOUT_ADMIN if os.geteuid() == 0 else ()
    typed = "pingall\njob a h1,h2 sum.py\nwait\nh1 readlink /proc/self/ns/user\n"
    done = user("testbed", "star:2", "--switch=embedded", prefix=prefix, typed=typed)
    assert "(2/2 received)" in done.stdout
    assert "summed 1/2" in done.stdout
    assert "user:[" in done.stdout
    assert os.readlink("/proc/self/ns/user") not in done.stdout


def test_without_root_a_lone_switch_is_timed_behind_a_lossy_link(user, user_namespaces):
    line = "bench --link 1gbit --switch host --loss 5% -n 2 --size 256kB --runs 1 --json"
    done = user(*line.split(), prefix=WITHOUT_ADMIN if os.geteuid() == 0 else ())
    (row,) = json.loads(done.stdout)
    assert (row["hosts"], row["spares"]) == (2, None)
    assert row["retransmits"] and row["switch_cpu_seconds"] and row["sent"] > 256_000


def test_a_killed_benchmark_leaves_no_host_and_no_switch(user, mininet):
    victim = user.start("bench", "--link=1mbit", "--switch=hosts", "--workers=1")
    assert any("timing" in line for line in victim.stderr)
    processes = family(victim.pid)
    assert len(processes) > 4
    victim.kill()
    until(lambda: not any(map(alive, processes)))


def test_without_rights_it_says_what_to_do(user, user_namespaces):
    assert "use sudo" in user("testbed", prefix=WITHOUT_RIGHTS, status=2).stderr
    on_hosts = "bench", "--link=1gbit", "--switch=hosts"
    assert "use sudo" in user(*on_hosts, prefix=WITHOUT_RIGHTS, status=2).stderr
    assert "use sudo" in user("doctor", prefix=WITHOUT_RIGHTS, status=1).stdout


def test_doctor_passes_where_a_testbed_runs(user, mininet):
    assert user("doctor").stdout.endswith("The testbed can run here.\n")


def test_doctor_gives_the_fix_for_a_missing_program(user):
    report = user("doctor", env={"PATH": ""}, status=1).stdout
    assert "MISSING   mnexec: install it (Debian and Ubuntu: sudo apt install mininet)" in report
    assert "p4lang-bmv2" in report
