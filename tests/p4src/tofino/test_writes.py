"""The controller's requests, held to the P4Info that p4c gave for each Tofino."""

import pytest
from p4src.tofino.server import Referee

from netsum_controller import Core, Pipeline, Port, Wiring, policies
from netsum_pipelines import P4INFO
from netsum_pipelines.tofino import CHIPS, Fit
from netsum_protocol.v1 import controller_pb2 as pb

PORTS = tuple(
    Port(number=8 + 2 * n, ip=f"10.0.0.{n + 1}", mac=f"02:00:00:00:00:{n:02x}") for n in range(16)
)
WIRING = Wiring(host="10.0.0.254", window=1024, queue=4096, cpu_port=64, ports=PORTS)
CPU_PORTS = {"tna": 64, "t2na": 0}
"""Those in pipe 0."""


def exercise(build, referee):
    """More jobs than the tracker has full rings for, under every policy."""
    wiring = WIRING.model_copy(update={"cpu_port": CPU_PORTS[build.info.pkg_info.arch]})
    core = Core(build, wiring, referee, seed=1)
    core.resync()
    tickets = [
        core.join(
            pb.JoinRequest(
                job=f"job{job}",
                rank=rank,
                world_size=2,
                host=str(PORTS[(job + rank) % len(PORTS)].ip),
                udp_port=10000 + job,
                path=core.get_path(),
            ),
            0.0,
        )
        for job in range(40)
        for rank in range(2)
    ]
    for name in policies.BUILT_IN:
        core.set_policy(policies.create(name), 0.0)
    written = {name for name, held in referee.entries.items() if held}
    for ticket in tickets:
        core.leave(pb.LeaveRequest(lease=ticket.membership.lease), 0.0)
    return core, written


@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.target)
def test_the_controller_writes_what_the_p4info_allows(chip):
    build, fit = Pipeline.load(chip.folder / P4INFO), Fit.load(chip)
    core, written = exercise(build, referee := Referee(build.info))
    unused = {"detours", "lanes", "parents", "trunks"}
    assert written == {table.preamble.alias for table in referee.tables.values()} - unused
    kept = {name for name, held in referee.entries.items() if held}
    assert kept == {"hosts", "cpu_ports", "queues", "shedding"}
    status = core.status(0.0)
    assert (status.words, status.slots.total) == (fit.words, fit.slots)


def test_writes_for_a_larger_tracker_are_noticed():
    larger = Pipeline.load(CHIPS[0].folder / P4INFO)
    larger.tracker_pages *= 2
    with pytest.raises(AssertionError, match="tracker_page"):
        exercise(larger, Referee(larger.info))
