"""The switch takes a rank's contribution only from where that rank joined."""

import pytest
from controller.core.rig import HOST, contribution
from support.live import Live, assert_summed
from support.waiting import until

from netsum_protocol import wire


@pytest.mark.parametrize("wrong", ["port", "socket"])
def test_a_contribution_from_elsewhere_is_dropped(wrong):
    with Live() as live:
        first, second = ranks = live.start("job")
        other = live.rank("bystander")
        sender = other.socket if wrong == "socket" else second.socket
        port = (other if wrong == "port" else second).request.path.udp_port
        first.send(1)
        until(lambda: live.client.status().slots.in_use == 1)

        # The packet that would complete the sum. The echo follows it through the same port.
        sender.sendto(contribution(second.membership, 1, 1), (HOST, port))
        sender.sendto(wire.Header(kind=wire.Kind.ECHO).pack(), (HOST, port))
        assert len(sender.recv(2048)) == wire.HEADER_BYTES
        status = live.client.status()
        assert (status.slots.in_use, status.jobs[0].switch_chunks) == (1, 0)

        second.send(1)
        for rank in ranks:
            rank.socket.recv(2048)
        assert live.client.status().jobs[0].switch_chunks == 1
        assert_summed(ranks, 2)
