"""The manual's Python runs as it is written. Each test supplies what its page takes as given."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from docs.pages import PAGES, blocks, example, run
from support.ranks import ThreadedJob

import netsum
from netsum_protocol import wire
from netsum_softswitch import SoftSwitch, UdpPorts


@pytest.fixture
def on_two_ranks(controller, monkeypatch, request):
    """Threads share one environment, so each is given what `netsum run` would put there."""

    def launch(code):
        ranks, join = iter(range(2)), netsum.join
        with ThreadPoolExecutor(2) as threads, monkeypatch.context() as patch:
            name = request.node.name
            patch.setattr(
                netsum, "join", lambda **own: join(name, next(ranks), 2, controller, **own)
            )
            return list(threads.map(run, [code, code]))

    return launch


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_every_block_is_python(page):
    for block in blocks(page, "python"):
        compile(block, page, "exec")


def test_the_first_job(on_two_ranks):
    ranks = on_two_ranks(example("docs/getting-started.md"))
    lines = sorted(names["printed"][0] for names in ranks)
    assert [(rank, mean) for rank, mean, _ in lines] == [(0, 0.5), (1, 0.5)]
    assert all(switch_chunks > 0 for _, _, switch_chunks in lines)


def test_the_apis_job(on_two_ranks):
    for names in on_two_ranks(example("docs/api.md", "async_op=True")):
        ((_, mean, total, _),) = names["printed"]
        assert (mean, total.tolist()) == (0.5, [0, 2, 4, 6, 8])


def test_a_job_with_a_loss_bound(on_two_ranks):
    for names in on_two_ranks(example("docs/training.md", "complete=True")):
        ((_, share),) = names["printed"]
        assert share <= 0.1
        assert (names["gradient"] == 1).all() and (names["weights"] == 1).all()


def test_the_controllers_client(controller, monkeypatch):
    monkeypatch.setenv("NETSUM_CONTROLLER", controller)
    with ThreadedJob(controller, 1, "vision"):
        names = run(example("docs/cluster.md", "netsum.Client()"))
    assert "vision" in [line[0] for line in names["printed"]]
    assert names["preview"].shares


def test_a_controller_for_a_described_switch():
    """The page's address is that of a switch that already runs."""
    code = example("controller/README.md", "SwitchConfig(")
    ports = UdpPorts(count=2, host="127.0.0.1", mac=wire.SWITCH_MAC, udp_port=wire.UDP_PORT)
    with SoftSwitch(ports) as switch:
        assert "127.0.0.1:9559" in code
        ((address,),) = run(code.replace("127.0.0.1:9559", switch.address))["printed"]
    assert address.startswith("127.0.0.1:")


def test_the_embedded_switch_on_udp_ports():
    _, (udp_ports,), _, _ = run(example("softswitch/README.md", "UdpPorts("))["printed"]
    assert len(udp_ports) == 4


def test_the_scapy_layers():
    parsed = run(example("hostlib/netsum/native/README.md", "scapy.layers"))["parsed"]
    assert (parsed.seq, parsed.bitmap, parsed.payload.words) == (7, 3, [5] * 360)
