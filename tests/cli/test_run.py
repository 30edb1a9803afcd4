import json
import os
import re
import signal
from pathlib import Path

import pytest
from support.waiting import until

SUM = """
    import os, numpy as np, netsum
    with netsum.join() as group:
        data = np.arange(int(os.environ.get("LENGTH", 200_000)))
        total = group.all_reduce(data * (group.rank + 1))
        assert (total == data * sum(range(group.world_size + 1))).all()
"""

# Each worker leaves a child and an orphan in a session of its own. None obeys a polite signal.
STUBBORN = """
    trap '' INT TERM
    sleep 600 & echo $! >> pids
    (setsid sleep 600 & echo $! >> pids)
    echo $$ >> pids
"""


def pids(cli):
    path = cli.folder / "pids"
    return path.read_text().split() if path.exists() else []


def survivors(cli):
    return [pid for pid in pids(cli) if Path("/proc", pid).exists()]


def test_private_fabric_sums_through_faults_and_is_removed(cli):
    faults = ("--loss", "2%", "--duplicate", "0.02", "--reorder", "2%", "--seed", 7)
    done = cli("run", "-n", 3, "--job", "sums", *faults, "--", cli.script(SUM))
    summary = re.fullmatch(
        r"netsum: job sums finished .* ([\d,]+) chunks summed .* ([\d,]+) retransmitted\n",
        done.stderr,
    )
    assert summary, done.stderr
    assert "0" not in summary.groups()
    assert done.stdout == ""
    assert os.listdir(cli.folder / "registry") == []


def test_workers_share_a_session_and_each_leads_a_process_group(cli, controller):
    script = cli.script("""
        import os
        assert os.getpgrp() == os.getpid()
        os.write(1, b"%d\\n" % os.getsid(0))
    """)
    first, second = cli("run", "-n", 2, "--", script, NETSUM_CONTROLLER=controller).stdout.split()
    assert first == second


def test_warns_when_the_switch_sums_nothing(cli):
    done = cli("run", "-n", 2, "--slots", 0, "--", cli.script(SUM))
    assert "warning: the switch summed nothing" in done.stderr


def test_scapy_workers_on_the_narrow_build(cli):
    script = cli.script(SUM + "    import sys; assert 'scapy' in sys.modules")
    done = cli("run", "-n", 2, "--engine", "scapy", "--words", 32, "--", script, LENGTH="300")
    assert "warning" not in done.stderr


def test_workers_get_torchruns_environment_and_their_arguments(cli, controller):
    script = cli.script("""
        import json, os, sys
        print(json.dumps({**os.environ, "argv": sys.argv[1:]}), file=open(os.environ["RANK"], "w"))
    """)
    arguments = ["--slots", "a b", "$HOME", "--", "-n"]
    done = cli("run", "-n", 2, "--job", "j", "--", script, *arguments, NETSUM_CONTROLLER=controller)
    seen = [json.loads((cli.folder / str(rank)).read_text()) for rank in range(2)]
    for rank, env in enumerate(seen):
        assert env["argv"] == arguments
        assert (env["RANK"], env["LOCAL_RANK"], env["WORLD_SIZE"]) == (str(rank), str(rank), "2")
        assert (env["NETSUM_CONTROLLER"], env["NETSUM_JOB"]) == (controller, "j")
        assert (env["MASTER_ADDR"], env["OMP_NUM_THREADS"]) == ("127.0.0.1", "1")
    for name in ("MASTER_PORT", "NETSUM_LAUNCH"):
        assert seen[0][name] == seen[1][name] != ""
    assert "no worker called netsum.join()" in done.stderr


def test_two_launches_with_no_names_share_a_fabric(cli, controller):
    script = cli.script(SUM)
    launches = [
        cli.start("run", "-n", n, "--", script, NETSUM_CONTROLLER=controller) for n in (2, 3)
    ]
    for launch in launches:
        assert launch.wait(60) == 0, launch.stderr.read()


def test_survivors_report_the_lost_rank(cli, controller):
    script = cli.script("""
        import os, sys, numpy as np, netsum
        try:
            with netsum.join() as group:
                group.barrier()
                if group.rank == 1:
                    os.kill(os.getpid(), 9)
                group.all_reduce(np.ones(100_000))
        except netsum.PeerLostError as error:
            sys.exit(f"survivor says: {error}")
    """)
    done = cli("run", "-n", 2, "--", script, status=1, NETSUM_CONTROLLER=controller)
    assert "survivor says" in done.stderr
    assert "failed: rank 1 was killed by signal 9" in done.stderr


def test_a_failure_starts_with_the_rank_that_failed_and_the_controller_keeps_it(cli, controller):
    script = cli.script("""
        import sys, netsum
        group = netsum.join()
        group.barrier()
        if group.rank == 1 and sys.argv[1] == "raises":
            sys.tracebacklimit = 0
            raise ValueError("no data")
        sys.exit(3 * group.rank)
    """)
    for job, cause in (
        ("raises", "rank 1: ValueError: no data"),
        ("exits", "rank 1 exited with status 3"),
    ):
        words = "run", "-n", 2, "--job", job, "--", script, job
        assert (
            f"job {job} failed: {cause}"
            in cli(*words, status=1, NETSUM_CONTROLLER=controller).stderr
        )
        assert cause in cli("job", "show", job, NETSUM_CONTROLLER=controller).stdout


def test_a_failure_stops_ranks_that_never_notice(cli, controller):
    script = 'echo $$ >> pids; if [ "$RANK" = 1 ]; then exit 3; fi; exec sleep 600'
    done = cli("run", "-n", 2, "--", "sh", "-c", script, status=1, NETSUM_CONTROLLER=controller)
    assert "rank 1 exited with status 3" in done.stderr
    assert len(pids(cli)) == 2
    assert survivors(cli) == []


def test_children_of_a_finished_job_are_ended(cli, controller):
    cli("run", "-n", 2, "--", "sh", "-c", STUBBORN, NETSUM_CONTROLLER=controller)
    assert len(pids(cli)) == 6
    assert survivors(cli) == []


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_nothing_outlives_the_launcher(cli, controller, number, status):
    script = STUBBORN + "wait"
    launcher = cli.start("run", "-n", 2, "--", "sh", "-c", script, NETSUM_CONTROLLER=controller)
    until(lambda: len(survivors(cli)) == 6)
    os.killpg(launcher.pid, number)
    assert launcher.wait(30) == status
    until(lambda: not survivors(cli))
    assert "Traceback" not in launcher.stderr.read()
