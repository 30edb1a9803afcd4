"""Which releases of PyTorch may make a group."""

import json

import pytest

REFUSED = "netsum runs on PyTorch 2.5 to 2.14, and this is "
# The version, and then NETSUM_UNTESTED_TORCH.
CASES = {
    "2.4.1": "upgrade PyTorch",
    "2.4.1 2.4": "upgrade PyTorch",
    "2.5.0a0+872d972e41.nv24.08": None,
    "2.9.1+cu128": None,
    "2.14.7": None,
    "2.15.0.dev20270101+cpu": "set NETSUM_UNTESTED_TORCH=2.15 ",
    "2.15.0.dev20270101+cpu 2.15": None,
    "3.0.0 2.15": "set NETSUM_UNTESTED_TORCH=3.0 ",
}
PROGRAM = """
import json, os, sys, torch, torch.distributed as dist, netsum, netsum.torch

def make(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    dist.destroy_process_group()

found = dict.fromkeys(sys.argv[1:])
for case in found:
    torch.__version__, _, os.environ["NETSUM_UNTESTED_TORCH"] = case.partition(" ")
    try:
        make("netsum")
    except netsum.Error as error:
        found[case] = str(error)
        make("gloo")
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def refusals(python):
    return json.loads(python("-c", PROGRAM, *CASES, GLOO_SOCKET_IFNAME="lo").stdout)


@pytest.mark.parametrize(("case", "advice"), CASES.items())
def test_a_release_runs_or_is_refused_with_a_way_out(refusals, case, advice):
    if advice:
        assert refusals[case].startswith(REFUSED + case.split()[0]) and advice in refusals[case]
    else:
        assert refusals[case] is None
