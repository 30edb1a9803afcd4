"""A quick part of PyTorch's own suite. `make pytorch-suite` runs all of it."""

import re

import pytest
from hostlib.pytorch.suite import carriers
from support.paths import TESTS

QUICK = """
    test_DistributedDataParallelCPU test_accumulate_gradients_no_sync_allreduce_hook
    test_all_gather_coalesced_with_empty test_all_reduce_coalesced_product test_all_reduce_sum_async
    test_all_to_all_single_unequal_split test_broadcast_full_group test_gather_object
    test_monitored_barrier_gloo_subgroup test_reduce_max test_send_recv_any_source_autograd_profiler
    test_sparse_all_reduce_sum
""".split()  # noqa: SIM905


def test_netsum_passes_what_gloo_passes(python):
    done = python("-m", "hostlib.pytorch.suite", *QUICK, PYTHONPATH=str(TESTS))
    for row in ("Gloo", "netsum, shared memory", "netsum, switch"):
        assert re.search(rf"^{row} +{len(QUICK)} +0 +0\b", done.stdout, re.MULTILINE), done.stdout


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, "^$"),
        ({"backends": ["gloo", "netsum"]}, "backends were"),
        ({"gloo_calls": {"all_reduce": 1}}, "Gloo carried"),
        ({"shared_memory_calls": {"barrier": 1}}, "the other path"),
        ({"chunks": 0}, "no chunk"),
    ],
)
def test_a_pass_counts_only_if_netsum_carried_the_calls(change, fault):
    rank = {"backends": ["netsum"], "chunks": 2, "shared_memory_calls": {}}
    rank |= {"switch_calls": {"all_reduce": 1}, "gloo_calls": {"send": 1}}
    assert re.search(fault, carriers.fault("test_all_reduce_sum", "switch", [rank | change]))
