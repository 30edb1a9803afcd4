"""One rank leaves, a second fails in the next call, and a third still lacks the last result."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod

import pytest
from support.live import Live

import netsum
from netsum.engines.scapy.worker import Worker
from netsum_controller import Core

REDUCER, LEAVER, LAGGARD = range(3)


@pytest.mark.parametrize("engine", ["native", "scapy"])
def test_a_call_that_the_leaver_finished_ends_well_on_every_rank(engine, monkeypatch):
    failed, on_result = threading.Event(), Worker.on_result

    def lossy(worker, *arguments):
        if worker._config.rank != LAGGARD or failed.is_set():
            on_result(worker, *arguments)

    def live_as(rank):
        chosen = "scapy" if rank == LAGGARD else engine
        with netsum.join("job", rank, 3, address, engine=chosen, hierarchy=False) as group:
            group.barrier()
            if rank != LEAVER:
                with pytest.raises(netsum.PeerLostError, match="rank 1 left before this call"):
                    group.barrier()
                # Late enough for a rank that does not wait to have gone.
                threading.Timer(0.2, failed.set).start()

    monkeypatch.setattr(Worker, "on_result", lossy)
    monkeypatch.setattr(Core, "__init__", partialmethod(Core.__init__, first_seq=REDUCER))
    with Live(slots=64) as live, ThreadPoolExecutor(3) as pool:
        address = live.controller.address
        list(pool.map(live_as, range(3)))
