"""`make bench`: its verdicts, its results file and its page. No test depends on a time."""

import importlib.util
import itertools
import sys
from unittest import mock

import pytest

from benchmarks.performance import __main__ as command
from benchmarks.performance import codec, page, parts, quarter, results, steps
from benchmarks.performance.results import Result
from benchmarks.performance.targets import TARGETS
from netsum.native import ffi
from netsum_cli.bench.plan import STARTUP, Row
from netsum_cli.errors import CommandError
from netsum_cli.main import _parser


def result(*rows, **fields):
    return Result(machine="a test", rows=list(rows), **fields)


def row(backend, seconds, collective="all_reduce", workers=8, size=4_000_000, **fields):
    precision = "single" if backend == "netsum" else "float32"
    usual = {"setting": "x", "precision": precision, "zeros": 0.0, "path": "flat", "link": None}
    same = {"backend": backend, "collective": collective, "workers": workers, "seconds": seconds}
    return Row(bytes=size, runs=[seconds], **same, **usual | fields)


def verdicts(**saved):
    lines = [target.judge(saved) for table in TARGETS.values() for target in table]
    return [(line.measured, line.verdict) for line in lines if line.verdict != "not measured"]


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*arguments):
        file = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", ["bench", "--results", str(file), *map(str, arguments)])
        return command.main(), results.load(file)

    return run


def test_targets_on_links_are_met_or_missed():
    collectives = result(
        row("netsum", 0.2, received=4e6),
        row("gloo", 0.34),
        row("netsum", 0.23, calls=64),
        row("gloo", 0.5, calls=64),
        row("netsum", 0.2, "reduce_scatter", received=5e5),
        row("gloo", 0.3398, "reduce_scatter"),
    )
    scaling = result(row("netsum", 0.2, workers=2), row("netsum", 0.224, workers=16))
    slots = result(row("netsum", 1, chunks=1000, reducer_chunks=900, retransmits=20))
    assert verdicts(collectives=collectives, scaling=scaling, slots=slots) == [
        ("1.70 x Gloo", "met"),
        ("15.0% more time", "missed"),
        ("1.699 x Gloo", "missed"),
        ("12.5% of a sum's", "met"),
        ("12.0% more time", "met"),
        ("2.00% sent again", "missed"),
    ]


def test_a_large_sum_is_judged_beside_gloo_and_beside_itself():
    def large(backend, seconds, **fields):
        return row(backend, seconds, size=16_000_000, link=200e6, **fields)

    dense = large("netsum", 0.7), large("netsum", 0.425, precision="half"), large("gloo", 1.19)
    others = large("gloo", 0.6, precision="float16"), large("netsum", 0.1, zeros=0.9)
    assert verdicts(links=result(*dense, *others), loss=result(large("netsum", 1.0))) == [
        ("1.70 x Gloo", "met"),
        ("91.4% of the link", "met"),
        ("2.80 x Gloo", "missed"),
        ("1.41 x Gloo in float16", ""),
        ("7.00 x our dense speed", "met"),
        ("70.0% of our lossless speed", "missed"),
    ]


def test_jobs_that_win_in_turn_are_not_even():
    samples = {"job ours": [150, 50, 100], "job rival": [50, 150, 100]}
    assert verdicts(sharing=result(samples=samples)) == [("66.7% apart", "missed")]


def test_each_pool_is_judged_beside_the_same_gloo_and_the_formula():
    pools = [row("netsum", seconds, spares=k) for k, seconds in ((0, 1.25), (4, 0.9), (8, 0.75))]
    saved = {"pool": result(*pools, row("gloo", 1.2))}
    slow = result(row("netsum", 0.9, spares=4), row("netsum", 1, spares=4, slow_spare=50e6))
    assert verdicts(**saved, **{"slow-spare": slow}) == [
        ("0.96 x Gloo", "missed"),
        ("1.33 x Gloo", "met"),
        ("1.60 x Gloo", "missed"),
        ("0.90 x the speed without it", "missed"),
    ]
    readings = [target.judge(saved).readings for target in TARGETS["spares"][:3]]
    assert [text.split()[-4] for text in readings] == ["1.00", "1.38", "1.75"]


def test_quarter_precision_is_judged_beside_both_of_gloos_types():
    ours = [row("netsum", s, precision="quarter", spares=k) for k, s in ((0, 0.34), (8, 0.2))]
    pool = result(*ours, row("gloo", 1.2), row("gloo", 0.6, precision="float16"))
    steps = {"scales": [0.004], "encode": [0.01], "decode": [0.006], "memcpy": [0.002]}
    assert verdicts(**{"quarter-pool": pool, "quarter-codec": result(samples=steps)}) == [
        ("3.53 x Gloo", "met"),
        ("1.76 x Gloo in float16", "missed"),
        ("6.00 x Gloo", ""),
        ("3.00 x Gloo in float16", ""),
        ("0.80 GB/s of float32", "missed"),
        ("10.0 x memcpy's time", ""),
    ]


def test_jobs_that_are_equally_slow_lack_their_fair_shares():
    samples = {"apart ours": [100], "apart rival": [100], "apart fair": [160]}
    assert verdicts(**{"pool-jobs": result(samples=samples)}) == [
        ("37.5% off a fair share", "missed")
    ]


def test_only_faster_peers_are_listed():
    rows = row("netsum", 2), row("gloo", 1), row("mpi", 3), row("memory", 0.5)
    (line,) = page.losses_table({"shared": result(*rows)}).splitlines()[2:]
    assert line.endswith("| 2,000 ms | Gloo 1,000 ms (x) |")


def test_shared_memory_is_judged_at_its_worst_size():
    theirs = {4: 0.9, 64_000: 2, 1_000_000: 1.4, 64_000_000: 1.5}
    rows = [row("netsum", 1, workers=2, size=size) for size in theirs]
    rows += [row("mpi", seconds, workers=2, size=size) for size, seconds in theirs.items()]
    assert verdicts(shared=result(*rows, row("memory", 0.4, workers=2, size=64_000_000))) == [
        ("0.90 x Open MPI", "missed"),
        ("1.40 x Open MPI", "met"),
        ("40.0% of memory's bandwidth", ""),
    ]


def test_a_steps_gain_is_the_time_saved_over_that_of_the_bytes_saved():
    second = 1 / steps.link_seconds(1)
    samples = {"netsum": 1.4, "netsum bytes": second, "gloo": 2, "gloo bytes": 1.75 * second}
    saved = result(samples={f"ddp {name}": [value] for name, value in samples.items()})
    assert verdicts(steps=saved) == [("80.0% of the gain that the bytes allow", "missed")]


def test_a_rate_that_fills_a_core_counts_a_rings_bytes():
    ours = row("netsum", 1, workers=4, cpu_seconds=0.004, switch_cpu_seconds=0.008)
    table = page.cpu_table({"loopback": result(ours, row("gloo", 1, workers=4, cpu_seconds=0.004))})
    assert [line.split(" | ")[2:] for line in table.splitlines()[2:]] == [
        ["1.00", "8.0 Gbit/s |"],
        ["2.00", "4.0 Gbit/s |"],
        ["1.00", "12.0 Gbit/s |"],
    ]


def rows_asked_by(part):
    args = _parser("bench").parse_args(str(part).split()[1:])
    backends = [("netsum", precision) for precision in args.precision or ["single"]]
    backends += [(peer, "float32") for peer in args.against or []]
    backends += [("gloo", "float16")] * bool({"half", "quarter"} & {*(args.precision or ())})
    calls = (args.collective or [("all_reduce", 1)]) + [(STARTUP, 1)] * args.startup
    same = {"link": args.link, "received": 1, "chunks": 1, "reducer_chunks": 0, "retransmits": 0}
    pools = [
        {"spares": spares, "slow_spare": slow}
        for spares, slow in itertools.product(args.spares or [None], {None, args.slow_spare})
    ]
    return [
        row(backend, 1, name, ranks, size, precision=dtype, calls=count, zeros=zeros, **same | pool)
        for (backend, dtype), (name, count), ranks, size, zeros, pool in itertools.product(
            backends, calls, args.workers, args.size, args.zeros or [0], pools
        )
    ]


def test_the_parts_commands_ask_for_all_that_the_targets_need():
    commands = {name: part for name, part in parts.PARTS.items() if isinstance(part, parts.Bench)}
    saved = {name: result(*rows_asked_by(part)) for name, part in commands.items()}
    lines = [target.judge(saved) for table in TARGETS.values() for target in table]
    assert {line.part for line in lines if not line.measured} == parts.PARTS.keys() - commands


def test_a_wrong_result_fails_and_leaves_no_figure(run, monkeypatch):
    status, saved = run("--quick", "codec")
    assert status == 0 and len(verdicts(**saved)) == 2
    assert saved["codec"].median("half encode") > saved["codec"].median("half scan") > 0
    right = codec.block_codes
    monkeypatch.setattr(codec, "block_codes", lambda values: right(values) + 20)
    status, saved = run("--quick", "codec")
    assert (status, saved["codec"].samples) == (1, {})


def test_quarters_codec_is_not_timed_without_its_feedback(run, monkeypatch):
    status, saved = run("--quick", "quarter-codec")
    assert status == 0 and len(verdicts(**saved)) == 2
    right = quarter.lib
    wrong = mock.Mock(wraps=right, NS_FLOAT32=right.NS_FLOAT32)
    wrong.ns_quarter_encode = lambda *args: right.ns_quarter_encode(*args[:3], ffi.NULL, args[4])
    monkeypatch.setattr(quarter, "lib", wrong)
    status, saved = run("--quick", "quarter-codec")
    assert status == 1 and "did not decode" in saved["quarter-codec"].gaps[0]


def test_a_failed_or_skipped_part_is_explained_and_loses_no_other(run, monkeypatch, tmp_path):
    def bench(flags):
        if "--slots" in flags:
            raise CommandError("a wrong sum")
        return [row("netsum", 1)]

    monkeypatch.setattr(parts, "_bench", bench)
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    monkeypatch.setattr(parts.requirements, "kernel", list)
    results.merge(tmp_path / "results.json", "bmv2", result(row("netsum", 1)))
    assert run("small", "host", "bmv2")[0] == 0
    status, saved = run("slots", "shared")
    assert status == 1
    assert [name for name, each in saved.items() if each.rows] == ["bmv2", "small", "shared"]
    assert verdicts(slots=saved["slots"]) == [("", "failed: a wrong sum")]
    assert "mpi" in saved["small"].gaps[0] and saved["host"].gaps[0].startswith("skipped: ")


def test_the_page_is_rewritten_between_its_markers(run, tmp_path):
    copy = tmp_path / "page.md"
    copy.write_text(command.PAGE.read_text())
    results.merge(tmp_path / "results.json", "links", result(row("netsum", 1), row("gloo", 7.77)))
    assert run("--render", "--page", copy)[0] == 0
    assert copy.read_text().count("| 7.77 x Gloo | met | netsum 1,000 ms, Gloo 7,770 ms |") == 1
    if importlib.util.find_spec("matplotlib"):
        assert len(list(tmp_path.glob("images/*.png"))) == 2
    assert copy.read_text().endswith(command.PAGE.read_text().partition("<!-- /components -->")[2])


def test_the_page_shows_the_committed_results():
    text = command.PAGE.read_text()
    assert all(table in text for table in page.tables(results.load(command.RESULTS)).values())
