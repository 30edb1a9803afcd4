"""Lent switches beside a Tofino run the shipped build with as many words."""

import pytest
from controller.core.lending import PoolRig
from controller.server.test_lending import offer
from p4src.tofino.server import Referee
from p4src.tofino.test_writes import WIRING

from netsum_cli.fabric.builds import lent_build
from netsum_controller import Core, InvalidError, Pipeline, SwitchConfig
from netsum_controller.server.offers import Terms
from netsum_pipelines import P4INFO
from netsum_pipelines.tofino import CHIPS
from netsum_protocol import lending


def terms_of(chip, **changes):
    path = chip.folder / P4INFO
    home = SwitchConfig(**dict(WIRING), address="10.0.0.253:9559", program=path, p4info=path)
    vars(pipeline := Pipeline.load(path)).update(changes)
    return Terms.of(home, pipeline, False, lent_build)


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.target)
def test_the_shipped_build_is_taken_unless_it_is_too_small(chip):
    terms = terms_of(chip)
    program, _ = lent_build(terms.pipeline.words)
    offered = offer(host="10.0.2.1", digest=lending.digest(program.read_bytes()))
    assert terms.checked(offered, offered.host).host == offered.host
    with pytest.raises(InvalidError, match="takes no lent switch"):
        terms_of(chip, slots=1 << 16).checked(offered, offered.host)


def test_each_switch_is_written_as_its_own_build_says():
    rig, build = PoolRig(), Pipeline.load(CHIPS[0].folder / P4INFO)
    referee, lent = Referee(build.info), terms_of(CHIPS[0]).pipeline
    rig.core = Core(build, WIRING, referee, first_seq=0, lent_pipeline=lent)
    rig.core.resync()
    rig.lend("spare", "10.0.2.1")
    ranks = rig.start("a", 3)
    assert rig.shares(ranks[0]) == {WIRING.host: 1, "10.0.2.1": 0}
    assert len(referee.entries["members"]) == 3
    assert rig.summed_at("10.0.2.1", ranks, range(40)) == 40 == rig.job("a").switch_chunks
