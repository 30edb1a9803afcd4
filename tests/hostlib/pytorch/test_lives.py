"""How a job starts and ends: its path, a killed rank, and torchrun's restarts."""

from pathlib import Path
from unittest import mock

import pytest
from support.pytorch import OLDEST
from support.waiting import until

import netsum
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions
from netsum_cli.launch import private_fabric
from netsum_protocol.channel import Credentials


def runs(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_import_torch_finds_the_backend_and_loads_nothing_heavy(scenes):
    assert scenes["import"][0]["modules"] == ["netsum", "netsum.errors", "netsum.torch"]


def test_installing_netsum_changes_nothing_for_gloos_users(scenes):
    assert scenes["bystander"][0]["name"] == ("cpu:gloo" if OLDEST else "gloo")


def test_one_host_starts_nothing_and_a_plain_exit_finishes_its_calls(scenes):
    for rank in (0, 1):
        facts = scenes["one host"][rank]
        assert (facts["heavy"], facts["children"], facts["total"]) == ([], [], 4)


def test_on_several_hosts_only_the_groups_that_span_them_use_the_switch(scenes):
    found = scenes["hosts"][1]["found"]
    assert found == {"[0, 1]": [3, False], "[1, 2]": [5, True], "[0, 1, 2]": [6, True]}


@pytest.mark.parametrize("scene", ["killed in shared memory", "killed on a private fabric"])
def test_a_killed_rank_raises_in_the_others_backward_with_its_rank(scenes, scene):
    for rank in (1, 2):
        facts = scenes[scene][rank]
        assert facts["step"] == 3
        assert "PeerLostError" in facts["error"] and "rank 0 stopped answering" in facts["error"]


def test_the_private_fabric_ends_when_every_rank_is_killed(scenes):
    (fabric,) = scenes["killed on a private fabric"][0]["fabrics"]
    until(lambda: not runs(fabric), timeout=30)


def test_ranks_that_share_no_memory_get_a_private_fabric_until_each_destroy(scenes):
    assert [scenes["twice"][rank]["sums"] for rank in (0, 1)] == [[3, 3], [3, 3]]
    assert len(scenes["twice"][0]["fabrics"]) == 2 and not scenes["twice"][0]["left"]


def restarted(python, **env):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun += ["--start-method=fork", "--run-path"]  # So that torch is imported once.
    done = python(*torchrun, "restarts.py", **env)
    assert done.stdout.splitlines() == ["sum 3.0"] * 2
    assert "gRPC" not in done.stderr


def test_a_restart_under_torchrun_meets_again_in_shared_memory(python):
    restarted(python)


def test_a_restart_under_torchrun_takes_over_the_jobs_name(python):
    with embedded_fabric(FabricOptions()) as address, netsum.Client(address) as client:
        restarted(python, NETSUM_CONTROLLER=address, NETSUM_JOB="mine")
        status = client.status()
    assert [job.name for job in status.recent] == ["mine"] * 2 and not status.jobs
    assert len({job.launch for job in status.recent}) == 2


def test_an_exit_finishes_a_groups_first_calls(scenes):
    assert [scenes["first call at exit"][rank]["total"] for rank in (0, 1)] == [4, 4]


def test_a_private_fabric_whose_network_has_gone_ends_with_no_error():
    with mock.patch.object(netsum.Client, "status", side_effect=netsum.ControllerError) as status:
        private_fabric._outlast_job("127.0.0.1:1", Credentials())
    assert status.call_count == 1


def test_the_rank_that_raised_is_named_whether_or_not_it_destroys_its_group(scenes):
    found = scenes["raising"][0]["verdicts"]
    assert found["train"]["text"] == found["tidy"]["text"] == "rank 1: ValueError: no data"
    assert found["handled"]["cause"] != "failed"
    assert found["killed"]["rank"] == 2
    assert found["killed"]["text"].startswith("rank 2 was lost: in group ")
