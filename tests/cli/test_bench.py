import importlib.util
import json
import statistics

import numpy as np
import pytest

import netsum
from netsum_cli.bench.turns import best_setting
from netsum_cli.bench.workload import Backend, Workload
from netsum_cli.commands.bench import missing_for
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


@pytest.mark.parametrize("precision", ["half", "float16"])
def test_low_precision_allows_rounding_and_no_more(controller, precision):
    with netsum.join(job=precision, rank=0, world_size=1, controller=controller) as group:
        workload = Workload(group, 1 << 16)
        workload.run(Backend("right", "", lambda tensor: np.add(tensor, 3e-5, tensor), precision))
        with pytest.raises(CommandError, match="wrong sum"):
            workload.run(
                Backend("wrong", "", lambda tensor: np.add(tensor, 0.01, tensor), precision)
            )


def test_zeros_are_whole_blocks(controller):
    with netsum.join(job="zeros", rank=0, world_size=1, controller=controller) as group:
        seen = []
        Workload(group, 100 * 1024, 0.9).run(Backend("spy", "", lambda t: seen.append(t.copy())))
    filled = np.count_nonzero(seen[0].reshape(100, 256), axis=1)
    assert sorted(filled) == [0] * 90 + [256] * 10


class Timetable(dict):
    """A workload that takes the seconds listed for each setting."""

    calls = 1

    def run(self, backend):
        return self[backend.setting]


def test_a_trials_winner_must_beat_the_default_at_full_size():
    settings = [Backend("peer", name, None) for name in ("default", "a", "b")]
    trial = Timetable(default=3, a=2, b=1)
    assert best_setting(trial, trial, settings).setting == "b"
    assert best_setting(Timetable(default=9, b=8), trial, settings).setting == "b"
    assert best_setting(Timetable(default=8, b=9), trial, settings).setting == "default"


@pytest.mark.skipif(bool(missing_for("mpi")), reason=str(missing_for("mpi")))
@pytest.mark.parametrize("link", [None, 200e6])
def test_open_mpi_on_loopback_and_on_links(cli, link, request):
    if link:
        request.getfixturevalue("mininet")
    line = "bench --against mpi -n 2 --size 8kB --precision single,half --runs 1 --json"
    done = cli(*line.split(), *(["--link", "200mbit"] if link else []), NETSUM_HIERARCHY="on")
    rows = json.loads(done.stdout)
    assert [(row["backend"], row["precision"], row["path"], row["link"]) for row in rows] == [
        ("netsum", "single", "flat", link),
        ("netsum", "half", "flat", link),
        ("mpi", "float32", "tcp", link),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--against gloo,nccl", "'nccl' is not a peer"),
        ("--link 1bit", "100kbit to 100Gbit"),
        ("--switch bmv2", "needs --link"),
    ],
)
def test_bad_flags_are_named(cli, flags, message):
    assert message in cli("bench", *flags.split(), status=2).stderr
