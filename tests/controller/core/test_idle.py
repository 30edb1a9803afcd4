"""What an idle controller leaves undone."""

import math

from controller.core.rig import Rig
from support.waiting import until

from netsum_controller import policies
from netsum_protocol.v1 import controller_pb2 as pb


def test_an_unused_switch_is_read_every_five_seconds(monkeypatch):
    rig, times = Rig(), set()
    read = rig.link.read
    rig.tick()
    monkeypatch.setattr(rig.link, "read", lambda cells: times.add(rig.now) or read(cells))
    start = rig.now
    for _ in range(22):
        rig.tick(0.5)
    assert times == {start + 5, start + 10}


def test_ticks_wait_only_while_no_job_is_busy_and_no_lease_is_near_its_end():
    rig = Rig()
    assert rig.core.idle_until(rig.now) == math.inf
    ranks, holder = rig.start("a"), rig.core.holder()
    holder.update(pb.KeepRequest(renewals=[{"lease": rank.lease} for rank in ranks]), rig.now)
    assert rig.core.idle_until(rig.now) == rig.now + rig.core.lease_seconds / 2
    working = {"lease": ranks[0].lease, "report": {"busy_seconds": 1}}
    holder.update(pb.KeepRequest(renewals=[working]), rig.now)
    assert rig.core.idle_until(rig.now) == rig.now
    holder.renew_all(rig.now + 4)
    assert rig.core.idle_until(rig.now + 4) == rig.now + 4 + rig.core.lease_seconds / 2


def test_a_users_policy_gets_every_tick():
    class Own(policies.BUILT_IN["fcfs"]):
        """It might act on the time."""

    assert Rig(policy=Own()).core.idle_until(7) == 7


def test_a_lost_switch_is_logged_though_nobody_asks(launch, caplog):
    live = launch()
    address = live.switch.address
    live.stop_switch()
    until(lambda: address in caplog.text)
