"""The embedded switch and Intel's model of Tofino give the same packets and the same counters."""

import json
import os
from collections import Counter
from dataclasses import replace

import pytest
from p4src.dataplane.rig import DROPS, EVENTS
from p4src.tofino import record, stf
from p4src.tofino.cases import CASES
from p4src.tofino.harness import HARNESSES, Embedded, model
from p4src.tofino.record import compiled, has_model, recorded
from support.simulated.switch import shipped_build, sums_only_build

from netsum_controller import Pipeline
from netsum_pipelines import P4INFO
from netsum_pipelines.tofino import CHIPS

each_chip = pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.target)
each_case = pytest.mark.parametrize("case", CASES)
each_model = pytest.mark.parametrize(
    "chip",
    [
        pytest.param(
            chip,
            id=chip.target,
            marks=pytest.mark.skipif(
                not (has_model(chip) and os.environ.get(record.OUTPUT)),
                reason=f"needs `make tofino-parity`, with {HARNESSES[chip.generation]} on PATH",
            ),
        )
        for chip in CHIPS
    ],
)

PURPOSES = {
    "sums": "claimed added summed absorbed",
    "duplicates": "repeated summed",
    "preemption": "preempting diverted split reduced",
    "damage": "summed reduced",
    "half": "summed",
    "quarter": "summed",
    "roots": "summed",
    "leaf": "summed climbed descended",
    "spine": "summed",
    "contests": "preempting diverted split repeated spoiled nothing_held",
    "limits": "summed repeated",
    "strays": "malformed foreign no_route shed_frames",
}
"""What the chip must have counted in each case."""


def assert_reaches_its_purpose(case, trace):
    names, seen = {"events": EVENTS.split(), "drops": DROPS.split()}, Counter()
    for name, index, count in (stf.counter(x) for x in trace if x.startswith("check_counter")):
        seen[names[name][index % 16] if name in names else name] += count
    assert not [outcome for outcome in PURPOSES[case].split() if not seen[outcome]]


@each_case
@each_chip
def test_a_trace_recorded_from_the_model(chip, case):
    trace = recorded(chip, case)
    stf.assert_same(stf.play(Embedded(chip.words), trace), trace)
    assert_reaches_its_purpose(case, trace)


@each_chip
def test_the_traces_fill_every_table_with_every_action(chip):
    lines = [line for case in CASES for line in recorded(chip, case) if line.startswith("add ")]
    used = {(key.table, action.name) for key, action in map(stf.entry, lines)}
    info = Pipeline.load(chip.folder / P4INFO).info
    names = {action.preamble.id: action.preamble.alias for action in info.actions}
    offered = {
        (table.preamble.alias, names[ref.id])
        for table in info.tables
        for ref in table.action_refs
        if ref.scope != ref.DEFAULT_ONLY
    }
    # The embedded switch has neither. Every run of the model writes the first.
    assert offered - used == {("cpu_ports", "from_controller"), ("detours", "to_pipe")}


@each_case
def test_a_case_can_still_be_recorded(case):
    lines = CASES[case](32, record.SEED)
    assert_reaches_its_purpose(case, stf.play(Embedded(32), lines))


def test_a_trace_of_other_sources_is_refused(monkeypatch):
    monkeypatch.setattr(record, "source_digest", lambda: "0" * 64)
    with pytest.raises(AssertionError, match="the P4 has changed"):
        recorded(CHIPS[0], "sums")


def test_a_binary_of_other_sources_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv(record.OUTPUT, str(tmp_path))
    with pytest.raises(AssertionError, match="not compiled from today's P4"):
        compiled(CHIPS[0])


@pytest.mark.parametrize(
    ("action", "case"),
    [("owner_spoil", "contests"), ("preempted", "preemption"), ("count_eviction", "preemption")],
)
def test_a_switch_that_lacks_an_action_is_noticed(action, case):
    build, trace = sums_only_build(32), recorded(CHIPS[0], case)
    program = json.loads(build.program)
    (lacking,) = [each for each in program["actions"] if each["name"].endswith(action)]
    lacking["primitives"] = []
    mutant = Embedded(32, replace(build, program=json.dumps(program).encode()))
    with pytest.raises(AssertionError, match="differs"):
        stf.assert_same(stf.play(mutant, trace), trace)


@pytest.mark.parametrize("case", ["sums", "roots"])
def test_maxima_and_roots_differ_by_design(case):
    trace = recorded(CHIPS[0], case)
    with pytest.raises(AssertionError, match="differs"):
        stf.assert_same(stf.play(Embedded(32, shipped_build(32)), trace), trace)


@each_case
@each_model
def test_the_model_still_gives_the_trace(chip, case):
    trace = recorded(chip, case)
    with model(chip, compiled(chip)) as switch:
        again = stf.play(switch, trace)
    stf.assert_same(again, trace)


@pytest.mark.parametrize("case", ["preemption", "contests"])
@each_model
def test_other_traffic_on_the_model(chip, case):
    lines = CASES[case](chip.words, record.SEED + 1)
    with model(chip, compiled(chip)) as switch:
        trace = stf.play(switch, lines)
    stf.assert_same(stf.play(Embedded(chip.words), lines), trace)
