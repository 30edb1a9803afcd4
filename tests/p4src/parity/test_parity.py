"""The embedded switch and BMv2 give the same packets and the same counters."""

import shutil
from collections import Counter

import pytest
from p4src.parity import traffic
from p4src.parity.record import recorded
from p4src.parity.switches import BMV2, Embedded, bmv2, replay
from support.simulated.switch import shipped_build

from netsum_p4runtime import p4runtime
from netsum_pipelines import SHIPPED_WORDS
from netsum_protocol.wire import TrafficClass

needs_bmv2 = pytest.mark.skipif(not shutil.which(BMV2), reason=f"{BMV2} is not on PATH")

OUTCOMES = {
    "events": range(12),
    "drops": range(1, 7),
    "occupancy": (1, 2),
    "shed_frames": (TrafficClass.RELIABLE,),
}
"""The indices in p4src/shared/metadata.p4 that the traffic must reach. One event is preemption."""


def assert_embedded_agrees(words, steps, reference):
    ours = replay(Embedded(words), words, steps)
    for step, (left, expected) in enumerate(zip(ours["left"], reference["left"], strict=True)):
        assert left == expected, f"batch {step} of frames"
    assert ours["counters"] == reference["counters"]

    assert_reaches_everything(words, steps, reference["counters"])


def assert_reaches_everything(words, steps, counters):
    pipeline = shipped_build(words).pipeline
    updates = [bytes.fromhex(update) for step in steps for update in step.get("write", ())]
    entries = [p4runtime.Update.FromString(update).entity.table_entry for update in updates]
    written, used = {e.table_id for e in entries}, {e.action.action.action_id for e in entries}
    for table in pipeline.info.tables:
        assert {a.id for a in table.action_refs if a.scope != a.DEFAULT_ONLY} <= used
    assert not [t.preamble.alias for t in pipeline.info.tables if t.preamble.id not in written]

    totals, events = Counter(), pipeline.events_per_group
    for cell, count in counters.items():
        name, index = cell.rstrip("]").split("[")
        totals[name, int(index) % events] += count
    assert not [(name, i) for name, each in OUTCOMES.items() for i in each if not totals[name, i]]


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_a_trace_recorded_from_bmv2(words):
    trace = recorded(words)
    assert_embedded_agrees(words, trace["steps"], trace)


def test_fresh_traffic_reaches_every_table_and_outcome():
    steps = traffic.steps(32, chunks=30, policy="preempt", seed=32)
    assert_reaches_everything(32, steps, replay(Embedded(32), 32, steps)["counters"])


@needs_bmv2
@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_bmv2_still_gives_the_trace(words):
    trace = recorded(words)
    with bmv2(words) as switch:
        again = replay(switch, words, trace["steps"])
    assert again == {"left": trace["left"], "counters": trace["counters"]}


@needs_bmv2
@pytest.mark.parametrize("policy", ["preempt", "shuffle"])
@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_thousands_of_packets_on_bmv2(words, policy):
    steps = traffic.steps(words, chunks=100, policy=policy, seed=1)
    assert sum(len(step.get("frames", ())) for step in steps) > 2000
    with bmv2(words) as switch:
        reference = replay(switch, words, steps)
    assert_embedded_agrees(words, steps, reference)
