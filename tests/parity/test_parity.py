"""The embedded switch and BMv2 give the same packets and the same counters."""

import shutil
from collections import Counter

import pytest
from parity import traffic
from parity.record import recorded
from parity.switches import BMV2, Embedded, bmv2, replay
from properties.harness.switch import shipped_build

from netsum_pipelines import SHIPPED_WORDS

needs_bmv2 = pytest.mark.skipif(not shutil.which(BMV2), reason=f"{BMV2} is not on PATH")

OUTCOMES = {"events": range(9), "drops": range(1, 7), "occupancy": (1, 2)}
"""The indices in p4src/shared/metadata.p4 that the traffic must reach. One event is preemption."""


def assert_embedded_agrees(words, steps, reference):
    ours = replay(Embedded(words), words, steps)
    for step, (left, expected) in enumerate(zip(ours["left"], reference["left"], strict=True)):
        assert left == expected, f"batch {step} of frames"
    assert ours["counters"] == reference["counters"]

    totals, events = Counter(), shipped_build(words).pipeline.events_per_group
    for cell, count in reference["counters"].items():
        name, index = cell.rstrip("]").split("[")
        totals[name, int(index) % events] += count
    assert not [(name, i) for name, each in OUTCOMES.items() for i in each if not totals[name, i]]


@pytest.mark.parametrize("words", SHIPPED_WORDS)
def test_a_trace_recorded_from_bmv2(words):
    trace = recorded(words)
    assert_embedded_agrees(words, trace["steps"], trace)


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
