"""Slots that fail, policies that block, and a switch or controller that goes in mid-tensor."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import grpc
import numpy as np
import pytest
from controller.core.rig import HOST, Rig, total_of
from support.ranks import ThreadedJob
from support.waiting import until

import netsum
from netsum_cli.fabric.embedded import embedded_switch
from netsum_cli.fabric.options import FabricOptions
from netsum_controller import Controller, Fabric, InvalidError, policies
from netsum_controller.server.web.metrics import Metrics
from netsum_protocol.v1 import controller_pb2 as pb


class Reporter:
    """Reports as each rank of a group does."""

    def __init__(self, rig, ranks):
        self._rig, self._ranks, self._seqs = rig, ranks, []

    def __call__(self, seqs):
        self._seqs += seqs
        report = pb.Report(corrupt=len(self._seqs), corrupt_seqs=self._seqs[-32:])
        for rank in self._ranks:
            self._rig.renew(rank, report=report)


def test_a_slot_with_a_stuck_bit_is_retired_and_reported():
    rig = Rig(slots=128)
    ranks = rig.start("a", max_window=64)
    report = Reporter(rig, ranks)
    rig.link.device.stick("w32_00000", 37, 1 << 30, 1 << 30)

    def wrong(seqs):
        sums = {seq: (rig.send(ranks[0], seq) + rig.send(ranks[1], seq))[0][2] for seq in seqs}
        return [seq for seq, words in sums.items() if words != total_of(2, seq)]

    report(wrong(range(7 * 64)))
    assert rig.status().retired_slots == []
    report(wrong(range(7 * 64, 8 * 64)))
    assert wrong(range(8 * 64, 10 * 64)) == []
    status = rig.status()
    assert (status.retired_slots, status.jobs[0].switch_chunks) == ([37], 10 * 64)
    assert status.warnings == [rig.core.state.events[-1].text]
    assert "slot 37 keeps spoiling sums of job 'a'" in status.warnings[0]
    metrics = {metric.name: metric.samples for metric in Metrics(status).collect()}
    assert metrics["netsum_slots_retired"][0].value == 1
    rig.start("b")
    assert all(not 0 <= 37 - part.first_slot < part.slots for part in rig.job("b").mapped)


def test_ranks_get_right_sums_from_a_stuck_slot_until_it_is_retired(launch):
    live = launch(slots=64, lease_seconds=5)
    live.switch.device.stick("w32_00000", 37, 1 << 30, 1 << 30)
    values = np.arange(20_000, dtype=np.int32)

    def sum_and_count():
        for total in job(lambda group: group.all_reduce(values * (group.rank + 1))):
            np.testing.assert_array_equal(total, 3 * values)
        return job.groups[0].stats().corrupt

    with ThreadedJob(live.controller.address, 2, hierarchy="off") as job:
        until(lambda: sum_and_count() and live.client.status().retired_slots == [37])
        assert sum_and_count() == sum_and_count()


@pytest.mark.parametrize("slots", [1, 2, 128])
def test_a_noisy_link_costs_no_slot(slots):
    rig, random = Rig(slots=slots), Random(slots)
    report = Reporter(rig, rig.start("a"))
    for first in range(0, 60_000, 1000):
        report(sorted(random.sample(range(first, first + 1000), 20)))
    assert rig.status().retired_slots == []


def test_a_policy_that_blocks_is_given_up_on_until_it_works_again():
    free, calls = threading.Event(), []

    class Stuck(policies.Fcfs):
        def allocate(self, view):
            calls.append(view)
            free.wait()
            return super().allocate(view)

    rig = Rig(policy=Stuck(), policy_seconds=0.2, lease_seconds=600)
    try:
        ranks = rig.start("a")
        rig.tick(10)
        assert (len(calls), rig.summed(ranks, [1])) == (1, 0)
        assert "took over 0.2 s" in rig.status().warnings[0]
        with pytest.raises(InvalidError, match=r"took over 0\.2 s"):
            rig.core.set_policy(Stuck(), rig.now)
    finally:
        free.set()
    until(lambda: rig.tick(10) or not rig.status().warnings)
    assert rig.summed(ranks, [2]) == 1


def test_a_served_controller_outlives_a_policy_that_never_returns(launch):
    never = threading.Event()

    class Stuck(policies.Fcfs):
        def allocate(self, view):
            never.wait()

    live = launch(policy=Stuck())
    live.callback(never.set)
    live.start("a")
    assert "took over" in live.client.status().warnings[0]
    assert live.client.set_policy("static").shares[0].slots
    live.controller.close()


def test_closing_under_busy_callers_logs_nothing(launch, caplog):
    live = launch()
    held = live.start("a")[0].membership
    renewal = pb.RenewRequest(lease=held.lease, window=held.window, wait_seconds=0.01)
    answers = []

    def call_until_refused(call, request):
        with pytest.raises(grpc.RpcError):
            while True:
                answers.append(call(request))

    with ThreadPoolExecutor(8) as threads, caplog.at_level(logging.WARNING):
        calls = [(live.api.Renew, renewal), (live.api.GetStatus, pb.GetStatusRequest())] * 4
        callers = [threads.submit(call_until_refused, *call) for call in calls]
        until(lambda: len(answers) > 40)
        live.controller.close()
    assert [caller.exception() for caller in callers] == [None] * 8
    assert caplog.records == []


def test_a_call_outlives_a_switch_that_loses_everything_in_mid_tensor():
    options, values = FabricOptions(words=32), np.arange(1_500_000, dtype=np.int32)
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        running = stack.enter_context(ExitStack())
        config = running.enter_context(embedded_switch(options))
        controller = stack.enter_context(Controller(Fabric(switches=[config])))
        client = stack.enter_context(netsum.Client(controller.address))
        job = stack.enter_context(ThreadedJob(controller.address, 2, hierarchy="off"))
        call = thread.submit(job, lambda group: group.all_reduce(values * (group.rank + 1)))
        until(lambda: client.status().jobs[0].switch_chunks > 1000)
        running.close()
        before = client.status().jobs[0].switch_chunks
        assert not call.done()
        running.enter_context(embedded_switch(options, HOST, config.address, config.udp_ports))
        for total in call.result():
            np.testing.assert_array_equal(total, 3 * values)
        status = client.status()
        assert (status.warnings, status.jobs[0].switch_chunks > before) == ([], True)
