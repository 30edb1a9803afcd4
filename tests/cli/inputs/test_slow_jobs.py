"""What the command says of a slow job. The counts are from real runs of three ranks."""

from types import SimpleNamespace

import pytest

from netsum_cli.display.descriptions import slow_causes

HEALTHY = {
    "world_size": 3,
    "switch_chunks": 16_820,
    "reducer_chunks": 0,
    "preempted": 0,
    "retransmits": 66,
    "straggler": None,
    "evicted": False,
}


@pytest.mark.parametrize(
    ("counts", "causes"),
    [
        ({}, []),
        ({"straggler": 0}, ["waited for rank 0"]),
        ({"switch_chunks": 30, "reducer_chunks": 16_790, "preempted": 16_360}, ["were preempted"]),
        ({"switch_chunks": 0, "reducer_chunks": 16_820}, ["100% of the chunks: too few slots"]),
        ({"switch_chunks": 0, "reducer_chunks": 16_820, "evicted": True}, ["it is evicted"]),
        ({"retransmits": 4588}, ["9% of the contributions were sent again"]),
        ({"switch_chunks": 10}, []),
    ],
)
def test_each_cause_is_named_alone(counts, causes):
    found = slow_causes(SimpleNamespace(**HEALTHY | counts))
    assert len(found) == len(causes)
    assert all(cause in line for cause, line in zip(causes, found, strict=True))
