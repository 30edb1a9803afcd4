import importlib.util
import itertools
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support.needs import require

from netsum_cli.bench.backend import Backend
from netsum_cli.bench.fabrics import where_mpi_is_faster
from netsum_cli.bench.lineup import Lineup
from netsum_cli.bench.plan import COLLECTIVES, TORCH_COLLECTIVES, Row
from netsum_cli.bench.turns import best_setting
from netsum_cli.bench.workload import Run, Workload
from netsum_cli.commands.bench import missing_for
from netsum_cli.errors import CommandError
from netsum_testbed import requirements


@pytest.fixture
def alone(tmp_path):
    return Lineup(tmp_path, 0, 1)


def doing(action, precision="float32", **fields):
    """A backend that calls action on each piece's output."""

    def prepare(_collective, pieces):
        return lambda: [action(out) for _, out in pieces]

    return Backend("fake", "", prepare, precision, **fields)


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="Gloo comes with PyTorch")
def test_rows_for_netsum_and_gloo(cli, controller):
    work = [(name, 1) for name in COLLECTIVES] + [("reduce_scatter", 3), ("all_gather", 3)]
    line = "bench --against gloo --api join,torch -n 2 --size 64KiB --runs 3 --json --collective"
    listed = ",".join(f"{name}:{calls}" for name, calls in work)
    rows = json.loads(cli(*line.split(), listed, NETSUM_CONTROLLER=controller).stdout)
    assert [(row["collective"], row["calls"], row["backend"], row["api"]) for row in rows] == [
        (*each, *backend)
        for each in work
        for backend in (("netsum", "join"), ("netsum", "torch"), ("gloo", None))
    ]
    for row in rows:
        assert (row["workers"], row["bytes"], len(row["runs"])) == (2, 65536, 3)
        assert row["seconds"] == statistics.median(row["runs"]) > 0
    assert min(rows[0]["sent"], rows[1]["received"]) > 65536
    assert "buckets=" in rows[2]["setting"]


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


def test_a_misplaced_stale_or_nan_sum_is_caught(alone):
    workload = Workload(alone, 1 << 16)
    earlier = []
    assert workload.run(doing(lambda tensor: earlier.append(tensor.copy()))).seconds > 0
    for wrong in (
        lambda tensor: np.copyto(tensor, np.roll(tensor, 360)),
        lambda tensor: np.copyto(tensor, earlier[0]),
        lambda tensor: tensor.put(-1, np.nan),
    ):
        with pytest.raises(CommandError, match="wrong sum"):
            workload.run(doing(wrong))


@pytest.mark.parametrize("collective", COLLECTIVES + TORCH_COLLECTIVES)
def test_a_collective_that_moves_nothing_is_caught(tmp_path, collective):
    def rank(number):
        Workload(Lineup(tmp_path, number, 2), 1 << 16, 0.0, collective, 3).run(doing(len))

    with ThreadPoolExecutor() as pool:
        first, second = [pool.submit(rank, number) for number in range(2)]
        with pytest.raises(CommandError, match="gave a wrong"):
            (first if collective in ("reduce", "gather") else second).result()


def test_costs_are_those_of_one_repeat(alone):
    calls, workload = [], Workload(alone, 1 << 16, calls=4)
    backend = doing(calls.append, counts=lambda: {"sent": 100 * len(calls)})
    runs = [workload.run(backend) for _ in range(3)]
    assert [run.costs["sent"] for run in runs] == [400] * 3
    assert len(calls) == 4 * sum(run.repeats for run in runs)


@pytest.mark.parametrize("precision", ["half", "float16"])
def test_low_precision_allows_rounding_and_no_more(alone, precision):
    def add(error, tensor):
        tensor += error

    workload = Workload(alone, 1 << 16)
    workload.run(doing(partial(add, 3e-5), precision))
    with pytest.raises(CommandError, match="wrong sum"):
        workload.run(doing(partial(add, 0.01), precision))


def rounding(step, keeps=1, takes=1):
    """A backend at quarter precision, which may mishandle its feedback."""

    def call(given, out, feedback):
        whole = given + takes * feedback
        out[:] = np.round(whole / step) * step
        feedback[:] = keeps * (whole - out)

    return Backend("fake", "", lambda _, pieces: lambda: [call(*p) for p in pieces], "quarter")


@pytest.mark.parametrize(
    ("faults", "message"),
    [({"keeps": 0}, "off by"), ({"takes": 0}, "off by"), ({"step": 9}, "left unsent is 1,")],
)
def test_quarter_precision_must_send_nearly_all_and_carry_the_rest(alone, faults, message):
    workload, right = Workload(alone, 1 << 16, calls=2), rounding(0.05)
    for _ in range(3):
        workload.run(right)
    wrong = rounding(**{"step": 0.05} | faults)
    with pytest.raises(CommandError, match=f"wrong sum: .*{message}"):
        workload.run(wrong), workload.run(wrong)


def test_quarter_precision_sends_a_quarter_of_the_bytes(cli, controller):
    line = "bench --precision quarter --collective all_reduce:2,reduce_scatter -n 2 --size 400kB"
    done = cli(*line.split(), "--runs=3", "--json", NETSUM_CONTROLLER=controller)
    rows = json.loads(done.stdout)
    assert [row["precision"] for row in rows] == ["quarter"] * 2
    assert all(100_000 <= row["sent"] < 200_000 for row in rows)


def test_zeros_are_whole_blocks(alone):
    seen = []
    Workload(alone, 100 * 1024, 0.9).run(doing(lambda tensor: seen.append(tensor.copy())))
    filled = np.count_nonzero(seen[0].reshape(100, 256), axis=1)
    assert sorted(filled) == [0] * 90 + [256] * 10


class Timetable(dict):
    """A workload that takes the seconds listed for each setting."""

    def run(self, backend):
        return Run(self[backend.setting], 1, {})


def test_a_trials_winner_must_beat_the_default_at_full_size():
    settings = [Backend("peer", name, None) for name in ("default", "a", "b")]
    trial = Timetable(default=3, a=2, b=1)
    assert best_setting(trial, trial, settings).setting == "b"
    assert best_setting(Timetable(default=9, b=8), trial, settings).setting == "b"
    assert best_setting(Timetable(default=8, b=9), trial, settings).setting == "default"


def test_only_the_winners_variants_are_tried():
    bound = [Backend("peer", name, None) for name in ("a bound", "b bound")]
    settings = [Backend("peer", each.setting[0], None, variants=[each]) for each in bound]
    times = Timetable({"a": 3, "b": 2, "b bound": 1})
    assert best_setting(times, times, settings).setting == "b bound"


def test_each_work_keeps_the_launch_in_which_open_mpi_was_faster():
    def launch(*seconds):
        same = {"setting": "", "workers": 2, "runs": [], "precision": "", "zeros": 0, "path": ""}
        cases = itertools.product((4, 8), ("netsum", "mpi"))
        return [
            Row(backend=backend, bytes=size, seconds=each, link=None, **same)
            for (size, backend), each in zip(cases, seconds, strict=True)
        ]

    rows = where_mpi_is_faster(launch(9, 2, 1, 8), launch(3, 4, 7, 6))
    assert [row.seconds for row in rows] == [9, 2, 7, 6]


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


def test_a_pool_takes_turns_with_its_twin_that_has_a_slow_spare(cli):
    require(*requirements.lan_programs(), *requirements.kernel())
    line = "bench --link 1gbit --switch hosts --slow-spare 250mbit -n 4 --ranks-per-host 2"
    rows = json.loads(cli(*line.split(), "--size=64kB", "--runs=1", "--json").stdout)
    assert [(row["hosts"], row["spares"], row["slow_spare"], row["path"]) for row in rows] == [
        (2, 0, None, "hierarchy"),
        (2, 0, 250e6, "hierarchy"),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--against gloo,nccl", "'nccl' is not a peer"),
        ("--link 1bit", "100kbit to 100Gbit"),
        ("--switch bmv2", "needs --link"),
        ("--collective max:0", "calls from 1 to"),
        ("--collective all_gather -n 3 --size 4kB", "cannot divide 4 kB among 3 workers"),
        ("--path shared --slots 32", "has no switch"),
        ("--link 1gbit --spares 2", "--spares needs --switch hosts"),
        ("--link 1gbit --switch hosts --torchrun --spares 1", "nothing is set up"),
        ("--link 1gbit --switch hosts --ranks-per-host 3", "4 workers do not fill hosts of 3"),
        ("--collective gather", "gather needs --api torch"),
        ("--precision quarter --collective max", "all_reduce and reduce_scatter, not max"),
        ("--precision quarter --api torch", "needs --api join"),
        ("--against deepspeed", "needs --path shared"),
    ],
)
def test_bad_flags_are_named(cli, flags, message):
    assert message in cli("bench", *flags.split(), status=2).stderr
