"""`make bench`: its verdicts, its results file and its page. No test depends on a time."""

import importlib.util
import sys

import pytest

from benchmarks.performance import __main__ as command
from benchmarks.performance import codec, page, results
from benchmarks.performance.results import Result
from benchmarks.performance.targets import judge
from netsum_cli.bench.plan import Row


def result(*rows, **fields):
    return Result(machine="a test", rows={360: list(rows)}, **fields)


def row(backend, seconds, workers=8, size=16_000_000, precision=None, zeros=0.0, link=200e6):
    precision = precision or ("single" if backend == "netsum" else "float32")
    return Row(
        backend=backend,
        setting="x",
        workers=workers,
        bytes=size,
        seconds=seconds,
        runs=[seconds],
        precision=precision,
        zeros=zeros,
        path="flat",
        link=link,
    )


def verdicts(saved):
    return [(line.measured, line.verdict) for line in judge(saved) if line.target]


@pytest.fixture
def run(monkeypatch, tmp_path):
    def run(*arguments):
        file = tmp_path / "results.json"
        monkeypatch.setattr(sys, "argv", ["bench", "--results", str(file), *map(str, arguments)])
        return command.main(), results.load(file)

    return run


def test_targets_on_links_are_met_or_missed():
    dense = row("netsum", 0.7), row("netsum", 0.425, precision="half"), row("gloo", 1.19)
    others = row("gloo", 0.6, precision="float16"), row("netsum", 0.1, zeros=0.9)
    saved = {
        "links": result(*dense, *others),
        "loss": result(row("netsum", 1.0)),
        "workers": result(row("netsum", 0.625, workers=2), row("netsum", 0.65, workers=16)),
    }
    assert verdicts(saved) == [
        ("1.70 x Gloo's speed", "met"),
        ("91.4% of the link as goodput", "met"),
        ("2.80 x Gloo's float32", "missed"),
        ("1.41 x Gloo's float16", ""),
        ("7.00 x our dense speed", "met"),
        ("70.0% of our lossless speed", "missed"),
        ("12.0% more time", "missed"),
    ]


def test_latency_is_judged_at_its_worst_size_and_an_absent_peer_is_explained():
    times = {("netsum", 4): 1, ("gloo", 4): 10, ("netsum", 256): 2, ("gloo", 256): 5}
    rows = [row(name, seconds, 4, size, link=None) for (name, size), seconds in times.items()]
    saved = {"latency": result(*rows, gaps=["skipped: no mpirun"])}
    assert verdicts(saved) == [("0.40 x Gloo's time", "missed"), ("", "skipped: no mpirun")]


def test_only_faster_peers_are_listed():
    saved = {"host": result(row("netsum", 2), row("gloo", 1), row("mpi", 3))}
    assert "Gloo 1,000 ms" in page.losses_table(saved)
    assert "MPI" not in page.losses_table(saved)


def test_results_merge_and_a_missing_tool_skips_its_row(run, monkeypatch):
    assert run("--quick", "codec")[0] == 0
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    status, saved = run("--quick", "packets")
    assert status == 0
    for precision in ("single", "half"):
        encode, scan = (saved["codec"].median(f"{precision} {step}") for step in ("encode", "scan"))
        assert encode > scan > 0
    assert saved["packets"].gaps[0].startswith("skipped: ")


def test_a_wrong_result_fails_and_leaves_no_figure(run, monkeypatch):
    right = codec.block_codes
    monkeypatch.setattr(codec, "block_codes", lambda values: right(values) + 20)
    status, saved = run("--quick", "codec")
    assert (status, saved["codec"].samples) == (1, {})


def test_the_page_is_rewritten_between_its_markers(run, tmp_path):
    copy = tmp_path / "page.md"
    copy.write_text(command.PAGE.read_text())
    results.merge(tmp_path / "results.json", "links", result(row("netsum", 1), row("gloo", 7.77)))
    assert run("--render", "--page", copy)[0] == 0
    assert copy.read_text().count("| 1,000 ms | 7,770 ms |") == 1
    if importlib.util.find_spec("matplotlib"):
        assert len(list(tmp_path.glob("images/*.png"))) == 2
    assert copy.read_text().endswith(command.PAGE.read_text().partition("<!-- /machine -->")[2])


def test_the_page_shows_the_committed_results():
    saved, text = results.load(command.RESULTS), command.PAGE.read_text()
    assert page.peers_table(saved) in text
