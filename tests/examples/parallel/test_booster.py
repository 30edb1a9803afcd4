"""Colossal-AI's own Booster, in the environment that it needs."""

import os

import pytest
from examples.parallel.jobs import check_losses, check_traffic, together

PYTHON = os.environ.get("NETSUM_COLOSSALAI_PYTHON")
pytestmark = [
    pytest.mark.skipif(
        not PYTHON,
        reason="Colossal-AI needs an older PyTorch: set NETSUM_COLOSSALAI_PYTHON to a Python "
        "that has both, as examples/parallel/booster.py says",
    ),
    pytest.mark.timeout(400),
]
PLUGINS = {
    "booster:torch_ddp": {"all_reduce"},
    # Each tensor-parallel layer all-gathers once, when it is made.
    "booster:hybrid_parallel": {"all_reduce", "all_gather"},
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return together(tmp_path_factory.mktemp("booster"), os.path.abspath(PYTHON), PLUGINS)


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_trains_through_the_switch_as_one_process_does(results, name):
    check_losses(results["runs"][name]["losses"], results["alone"])
    check_traffic(results, name, PLUGINS[name], 1, set())
