import importlib.util
import json
import statistics

import numpy as np
import pytest

import netsum
from netsum_cli.bench.workload import Backend, Workload
from netsum_cli.errors import CommandError


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="Gloo comes with PyTorch")
def test_rows_for_netsum_and_gloo(cli, controller):
    line = "bench --against gloo -n 2 --size 256,64KiB --runs 3 --json"
    rows = json.loads(cli(*line.split(), NETSUM_CONTROLLER=controller).stdout)
    assert [(row["backend"], row["workers"], row["bytes"]) for row in rows] == [
        (backend, 2, size) for size in (256, 65536) for backend in ("netsum", "gloo")
    ]
    for row in rows:
        assert len(row["runs"]) == 3
        assert row["seconds"] == statistics.median(row["runs"]) > 0
    assert "buckets=" in rows[1]["setting"]


def test_table_for_both_engines_and_two_world_sizes(cli, controller):
    line = "bench --engine native,scapy -n 1,2 --size 2kB --runs 1"
    _, *rows = cli(*line.split(), NETSUM_CONTROLLER=controller).stdout.splitlines()
    assert [row.split()[1:3] for row in rows] == [
        [f"engine={engine}", workers] for workers in "12" for engine in ("native", "scapy")
    ]


def test_missing_torch_is_named(cli):
    (cli.folder / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    done = cli("bench", "--against", "gloo", status=2, PYTHONPATH=str(cli.folder))
    assert "needs PyTorch" in done.stderr


def test_a_misplaced_stale_or_nan_sum_is_caught(controller):
    with netsum.join(job="checked", rank=0, world_size=1, controller=controller) as group:
        workload = Workload(group, 1 << 16)
        earlier = []
        assert workload.run(Backend("right", "", lambda tensor: earlier.append(tensor.copy()))) > 0
        for wrong in (
            lambda tensor: np.copyto(tensor, np.roll(tensor, 360)),
            lambda tensor: np.copyto(tensor, earlier[0]),
            lambda tensor: tensor.put(-1, np.nan),
        ):
            with pytest.raises(CommandError, match="wrong sum"):
                workload.run(Backend("wrong", "", wrong))
