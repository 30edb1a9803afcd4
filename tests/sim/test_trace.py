"""A trace's file, its jobs' places and times, and the yardsticks of a comparison."""

from datetime import datetime

import pytest

from netsum_sim import contenders, report, scenario, study, timeline
from netsum_sim.errors import ScenarioError
from netsum_sim.runs import simulate
from netsum_sim.trace import philly, records
from netsum_sim.trace.placement import Request, place

TRACE = """timestamp,duration,num_gpus,gpu_time,cluster
2017-10-09 00:10:00,600.0,4,2400.0,aa
2017-10-08 23:00:00,4800.0,4,19200.0,aa
2017-10-09 00:50:00,9000.0,4,36000.0,bb
2017-10-09 01:00:00,600.0,4,2400.0,aa
2017-10-08 00:00:00,60.0,4,240.0,aa

"""
SCENARIO = """
trace: {file: t.csv, start: 2017-10-09, length: 1h, compression: 600000}
hosts: 4
link: {rate: 10Gbit}
grain: 20us
kinds: {a: {layers: [{size: 50kB, forward: 150us}]}}
"""


@pytest.fixture
def load(tmp_path):
    def load(trace=TRACE, **values):
        (tmp_path / "t.csv").write_bytes(trace if isinstance(trace, bytes) else trace.encode())
        (tmp_path / "s.yaml").write_text(SCENARIO)
        return scenario.changed(scenario.load(tmp_path / "s.yaml"), values)

    return load


def test_jobs_are_sorted_cut_to_the_window_and_compressed(load):
    found = load()
    times = [time for job in found.placed for time in (job.arrival, job.seconds)]
    assert times == pytest.approx([0, 0.002, 0.001, 0.001, 0.005, 0.001])
    assert [len(job.tensors) for job in timeline.plan(found, 0)] == [10, 5, 5]
    assert len(load(**{"trace.cluster": "BB"}).placed) == 1


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TRACE.replace("\n", "\r\n"),
        TRACE.replace(",", ";").replace("-", "/"),
        TRACE.replace(",", "\t").replace("num_gpus", "Num GPUs"),
        "Our cluster, October\n\n" + TRACE.replace(",", ", ").replace(" 0", "T0") + ",,,,\n",
        TRACE.replace("00:10:00", "02:10:00+02:00").replace(",4,", ',"4.0",'),
    ],
)
def test_a_file_is_read_as_people_save_it(load, saved):
    assert load(saved).placed == load().placed


@pytest.mark.parametrize(
    ("trace", "values", "message"),
    [
        (TRACE.replace("num_gpus", "cards"), {}, "no header with the columns"),
        (TRACE.replace("4800.0", "-1"), {}, r"t.csv:3: duration: '-1' is not a number"),
        (TRACE.replace("4800.0", "4800,5"), {}, "t.csv:3: it has 6 values"),
        (TRACE.replace("2017-10-08", "10/08/2017"), {}, "t.csv:3: timestamp: .* year first"),
        (TRACE.replace(",4,", ",0.5,"), {}, "t.csv:2: num_gpus: .* whole number"),
        (TRACE.encode("utf-16"), {}, "save it as CSV in UTF-8"),
        (TRACE.partition("\n")[0], {}, "it has no jobs"),
        (TRACE, {"trace.file": "nonesuch.csv"}, "No such file"),
        (TRACE, {"trace.file": None}, "the excerpt has 48h"),
        (TRACE, {"trace.start": "2018-01-01"}, "no job runs .* from 2017-10-08"),
        (TRACE, {"trace.cluster": "cc"}, "clusters: aa, bb"),
        (TRACE, {"trace.gpus": 4}, "none uses the network"),
        (TRACE, {"hosts": 1}, "needs 4 GPUs, and the hosts have 2"),
        (TRACE, {"hosts": None}, "it needs `hosts`"),
        (TRACE, {"jobs": 3}, "jobs: the trace decides"),
        (TRACE, {"kinds.a.workers": 3}, "workers: the trace decides"),
        (TRACE, {"trace.compression": 1}, "raise `compression`"),
    ],
    ids=lambda value: "" if len(value) > 45 else None,
)
def test_mistakes_are_named(load, trace, values, message):
    with pytest.raises(ScenarioError, match=message):
        timeline.plan(load(trace, **values), 0)


def test_jobs_share_a_host_only_when_no_tighter_place_is_free():
    first, second = place([Request(0, 9, 3), Request(1, 9, 3)], hosts=3, gpus=2)
    assert (first.hosts, second.hosts, second.start) == ((0, 1), (1, 2), 1)
    apart = place([Request(0, 9, 3), Request(1, 9, 4)], hosts=4, gpus=2)
    assert [job.hosts for job in apart] == [(0, 1), (2, 3)]


def test_a_job_on_one_host_holds_its_gpus_and_nobody_overtakes():
    requests = [Request(0, 5, 1), Request(1, 2, 6), Request(2, 1, 4)]
    wide, narrow = place(requests, hosts=3, gpus=2)
    assert (wide.start, wide.after, narrow.start, narrow.after) == (5, (), 7, (0,))


def test_a_job_waits_until_a_late_one_has_left_its_hosts(load):
    first, second, third = simulate(load(hosts=2, jitter="100us"), contenders.Contender()).jobs
    assert first.seconds > 0.0025
    assert second.waited == pytest.approx(first.seconds - 0.001)
    assert first.waited == third.waited == 0
    assert second.running == pytest.approx(second.alone, rel=0.15)


def test_the_excerpt_has_each_window():
    whole = scenario.load("philly")
    assert whole.trace.window == philly.TUNING
    held = [scenario.changed(whole, {"trace.start": w.start}) for w in philly.HELD_OUT]
    assert [len(each.placed) for each in (whole, *held)] == [22, 20, 26, 50, 43, 14]
    assert records.read(philly.FILE)[-1].submitted < datetime(2017, 11, 25)


def test_a_comparison_is_measured_by_the_ceiling_dsa_and_fair_shares():
    short = scenario.changed(scenario.load("philly"), {"trace.length": "2h"})
    rows = study.run(short, ["dsa", "fair", "none"], ceiling=True, processes=1)
    dsa, fair, none, ceiling = report.records(rows)
    assert (ceiling["policy"], ceiling["reducer_traffic"]) == ("unlimited", 0)
    assert (dsa["gap_closed"], ceiling["gap_closed"], fair["over_fair"]) == (0, 1, 1)
    assert (none["ratio"], none["ceiling"]) == (1, ceiling["mean"])
    pairs = zip(none["runs"][0]["jobs"], fair["runs"][0]["jobs"], strict=True)
    ratios = [(job["over_fair"], job["seconds"] / same["seconds"]) for job, same in pairs]
    assert max(ratios) == (none["over_fair"],) * 2
