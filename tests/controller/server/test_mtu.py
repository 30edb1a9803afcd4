"""Links that are narrower than Ethernet's."""

import pytest
from controller.server.networks import (
    KEEPS_PORTS,
    container,
    needs_nft,
    network,
    run_job,
    status,
    up,
)

from netsum_pipelines import SHIPPED_WORDS
from netsum_protocol import mtu


def test_a_fabric_takes_what_its_links_carry(cli):
    with network(cables=False) as (_, centre, hosts):
        for n, host in hosts.items():
            centre.ip(f"link set p{n} mtu 1450")
            host.ip("link set eth0 mtu 1450")
        controller = up(cli, centre)
        # 347 words and the headers fill 1,448 bytes.
        assert status(cli, centre, controller)["words"] == max(w for w in SHIPPED_WORDS if w <= 347)
        assert run_job(cli, hosts.values(), controller) == ["", ""]


@needs_nft
def test_a_path_that_is_narrower_than_the_switchs_link_fragments(cli):
    with network(cables=False) as (stack, centre, hosts):
        narrow = container(stack, hosts[2], KEEPS_PORTS)
        hosts[2].ip("link set docker0 mtu 1450")
        narrow.ip("link set eth0 mtu 1450")
        whole, fragmented = run_job(cli, [hosts[1], narrow], up(cli, centre))
        assert whole == "" and "an MTU of 1450" in fragmented and "--words 344" in fragmented


@pytest.mark.parametrize(
    ("link", "words"), [(9000, 360), (1500, 360), (1460, 344), (1436, 344), (1435, 304), (1275, 64)]
)
def test_the_default_build_is_the_largest_that_fits(link, words):
    assert mtu.BUILD_WORDS == SHIPPED_WORDS
    assert mtu.fitting(link, mtu.BUILD_WORDS) == words
