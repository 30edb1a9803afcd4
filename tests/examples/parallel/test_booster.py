"""Colossal-AI's own Booster, in the environment that it needs."""

import os
import runpy

import pytest
from examples.parallel.jobs import EXAMPLES, check_losses, check_traffic, together

PYTHON = os.environ.get("NETSUM_COLOSSALAI_PYTHON")
pytestmark = [
    pytest.mark.skipif(
        not PYTHON,
        reason="Colossal-AI needs an environment of its own: set NETSUM_COLOSSALAI_PYTHON to "
        "its Python, as examples/parallel/booster.py says",
    ),
    pytest.mark.timeout(400),
]
PLUGINS = {
    "booster:torch_ddp": {"all_reduce"},
    # Each tensor-parallel layer all-gathers once, when it is made.
    "booster:hybrid_parallel": {"all_reduce", "all_gather"},
    "booster:zero_1": {"all_reduce", "all_gather"},
    "booster:zero_2": {"reduce_scatter", "all_reduce", "all_gather"},
}
GEMINI = "booster:gemini"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("booster")
    return together(folder, os.path.abspath(PYTHON), [*PLUGINS, GEMINI])


@pytest.mark.parametrize("name", PLUGINS)
def test_a_plugin_trains_through_the_switch_as_one_process_does(results, name):
    check_losses(results["runs"][name]["losses"], results["alone"])
    check_traffic(results, name, PLUGINS[name], 1, set())


def test_gemini_trains_through_the_switch_as_one_process_does_but_for_bfloat16(results):
    torch = pytest.importorskip("torch")
    shared = runpy.run_path(EXAMPLES / "transformer.py")
    model = shared["build"]()
    alone = shared["fit"](model, torch.optim.Adam(model.parameters(), 0.003), shared["batches"]())
    assert alone[-1] < alone[0] - 1
    # A bfloat16 between 2 and 4 is a multiple of 1/64.
    assert results["runs"][GEMINI]["losses"] == pytest.approx(alone, abs=1 / 64)
    check_traffic(results, GEMINI, {"all_reduce"}, 0.5, set())
