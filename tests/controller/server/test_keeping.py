"""A process keeps all its groups through one connection, and idle ones cost nothing."""

import contextlib
import os
import queue
import threading
import time
from unittest import mock

import grpc
import pytest
from support.live import Live
from support.waiting import until

import netsum
from netsum.control.keeper import Keeper
from netsum.session import endpoint, nat
from netsum_controller import Controller
from netsum_protocol.channel import connect
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub


@pytest.fixture(scope="module")
def live():
    with Live() as live:
        yield live


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def join(stack, live, job, group=""):
    return stack.enter_context(netsum.join(job, 0, 1, live.controller.address, group=group))


class Stream:
    def __init__(self, api):
        self._requests = queue.SimpleQueue()
        self.replies = api.Keep(iter(self._requests.get, None), timeout=20)

    def ask(self, *ranks, **fields):
        renewals = [{"lease": rank.membership.lease} for rank in ranks]
        self._requests.put(pb.KeepRequest(**{"renewals": renewals} | fields))
        return next(self.replies)

    def close(self):
        self._requests.put(None)


def test_a_stream_tells_each_change_once_and_its_end_to_the_peers(live, stack):
    (a, peer), (b,) = live.start("a"), live.start("b", 1)
    mine, theirs = (stack.enter_context(contextlib.closing(Stream(live.api))) for _ in range(2))
    assert set(mine.ask(a, b).limits) == {a.membership.lease, b.membership.lease}
    assert mine.ask() == pb.KeepResponse(renewed=True)

    live.client.set_policy("static", {"slots_per_job": 16})
    pushed = next(mine.replies)
    assert not pushed.renewed and pushed.limits[a.membership.lease].window == 16
    live.client.set_policy("preempt")
    while not mine.ask().renewed:
        pass
    live.leave([b])
    until(lambda: mine.ask().lost == [b.membership.lease])
    assert theirs.ask(b).lost == [b.membership.lease]

    assert not theirs.ask(peer).limits[peer.membership.lease].ended
    mine.replies.cancel()
    until(lambda: [list(each.ended) for each in theirs.ask().limits.values()] == [[0]])
    with pytest.raises(grpc.RpcError, match="comm_ratio must be finite"):
        theirs.ask(renewals=[{"lease": peer.membership.lease, "hints": {"comm_ratio": -1}}])
    live.leave([a, peer])


def test_the_engine_hears_of_a_peers_end_again_since_a_late_heartbeat_takes_it_back(live, stack):
    (me, peer), engine = live.start("late"), mock.Mock()
    channel = stack.enter_context(connect(live.controller.address))
    keeper = stack.enter_context(contextlib.closing(Keeper(ControllerStub(channel), "", False)))
    me.membership.lease_seconds = 0.1
    keeper.add(me.membership, mock.Mock(hints=pb.Hints), pb.Report, engine)
    live.leave([peer])
    until(lambda: engine.mark_ended.call_args_list.count(mock.call(0b10)) > 1)
    live.leave([me])


def test_a_further_group_takes_one_descriptor_and_no_thread_or_probe(live, stack, monkeypatch):
    def held():
        threads = [each.name for each in threading.enumerate() if each.name == "netsum-lease"]
        return len(os.listdir("/proc/self/fd")), len(threads)

    join(stack, live, "mesh")
    monkeypatch.setattr(nat, "locate", None)
    monkeypatch.setattr("netsum.session.path._echoes", None)
    descriptors, threads = held()
    groups = [join(stack, live, "mesh", str(n)) for n in range(20)]
    assert [group.all_reduce(n) for n, group in enumerate(groups)] == list(range(20))
    assert held()[0] <= descriptors + 20 and 0 < held()[1] <= threads


def test_a_later_group_proves_an_address_that_a_dead_job_had(live, stack, monkeypatch):
    def reusing_a_port(*arguments):
        sock, switch = open_path(*arguments)
        dead.extend(live.start("dead", 1, udp_port=sock.getsockname()[1]))
        return sock, switch

    dead, open_path = [], endpoint.open_path
    join(stack, live, "heir")
    monkeypatch.setattr(endpoint, "open_path", reusing_a_port)
    assert join(stack, live, "heir", "later").all_reduce(3) == 3
    live.leave(dead)


def test_idle_groups_send_heartbeats_only_while_the_controller_is_away(stack):
    def silent():
        before = [group.stats().bytes_sent for group in groups]
        time.sleep(0.45)  # over two heartbeats
        return [group.stats().bytes_sent for group in groups] == before

    live = stack.enter_context(Live(lease_seconds=2))
    with contextlib.ExitStack() as joined:
        groups = [join(joined, live, "idle", str(n)) for n in range(3)]
        until(silent)
        live.controller.close()
        until(lambda: not silent())
        successor = Controller(live.fabric(), listen=live.controller.address, lease_seconds=2)
        stack.enter_context(successor)
        until(silent)
        assert [(job.groups, job.failure) for job in live.client.status().jobs] == [(3, "")]
        assert [group.all_reduce(7) for group in groups] == [7] * 3
