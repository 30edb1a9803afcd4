"""The host library over two racks on lossy links: both engines, and many ranks."""

import json
import sys

import pytest

from netsum_testbed import Plan, Testbed, leaf_spine
from topologies import threads_worker


@pytest.fixture(scope="module")
def reports(mininet):
    """What each job's ranks returned, a rack at a time."""
    with Testbed(Plan(topology=leaf_spine(2, 2, 1, loss=0.03))) as testbed:
        outputs = testbed.run([sys.executable, threads_worker.__file__], timeout=170)
    first, second = map(json.loads, outputs)
    return {job: first[job] + second[job] for job in first}


def test_scapy_ranks_get_the_bytes_of_native_ones(reports):
    assert reports["mixed"] == reports["native"] == [reports["native"][0]] * 5


def test_both_engines_name_a_rank_that_left(reports):
    assert reports["blame"] == [[3], [3], [3], [3], None]


def test_a_flat_group_has_more_ranks_than_a_bitmap(reports):
    assert reports["large"] == [[sum(range(34))]] * 34
