"""Scapy ranks beside native ones, through the compiled P4 program on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netsum
from netsum.engines.interface import Config
from netsum.engines.scapy.transport import Transport
from netsum.scapy.layers import Netsum
from netsum_cli.fabric.embedded import embedded_fabric
from netsum_cli.fabric.options import FabricOptions

MIXED = ("scapy", "native", "scapy")
FAULTS = {"loss": 0.1, "duplicate": 0.05, "reorder": 0.1, "corrupt": 0.01, "seed": 3}


def run_ranks(controller, job, engines, work):
    def one(rank):
        where = {"job": job, "rank": rank, "world_size": len(engines), "controller": controller}
        with netsum.join(engine=engines[rank], timeout=30, **where) as group:
            return work(group)

    with ThreadPoolExecutor(len(engines)) as pool:
        return list(pool.map(one, range(len(engines))))


def integers_of(rank):
    return np.random.default_rng(rank).integers(-(1 << 31), 1 << 31, 1500, np.int32)


def collectives(group):
    """Enough chunks to lap the window, of each operation, and some with no payload."""
    floats = np.random.default_rng(group.rank).normal(size=2000)
    results = [
        group.all_reduce(integers_of(group.rank)),
        group.all_reduce(floats.astype(np.float32), op="avg"),
        group.all_reduce(floats[:200].astype(np.float32), op="max"),
        group.all_reduce(floats[:200].copy(), op="min"),
        group.broadcast(floats[:200].copy(), 1),
    ]
    return [result.tobytes() for result in results], group.stats()


@pytest.fixture(scope="module")
def clean():
    with embedded_fabric(FabricOptions(words=32)) as controller:
        yield controller


@pytest.fixture(scope="module")
def native_bytes(clean):
    (results, _), *_ = run_ranks(clean, "native", ["native"] * 3, collectives)
    assert results[0] == sum(map(integers_of, range(3))).tobytes()
    return results


def test_a_mixed_job_sums_in_the_switch(clean, native_bytes):
    for results, stats in run_ranks(clean, "mixed", MIXED, collectives):
        assert results == native_bytes
        assert stats.switch_chunks > stats.reducer_chunks


@pytest.mark.parametrize("slots", [0, 4])
def test_a_mixed_job_gets_the_same_bytes_through_faults(native_bytes, slots):
    with embedded_fabric(FabricOptions(words=32, slots=slots, **FAULTS)) as controller:
        ranks = run_ranks(controller, "faults", MIXED, collectives)
    for results, stats in ranks:
        assert results == native_bytes
        assert stats.retransmits > 0
        assert stats.reducer_chunks > 0


@pytest.mark.parametrize("engines", [("scapy", "native"), ("native", "scapy")], ids="-".join)
def test_a_rank_that_left_is_named(clean, engines):
    def work(group):
        group.barrier()
        if group.rank == 0:
            with pytest.raises(netsum.PeerLostError, match="rank 1"):
                group.all_reduce(integers_of(0))

    run_ranks(clean, f"left-{engines[0]}", engines, work)


def test_repeated_probes_do_not_hold_up_what_waits_behind_them():
    config = Config(words=32, ranks=2, rank=0, group=0, epoch=0, first_seq=0, ring=8, window=8)
    probe, result = Netsum(kind="PROBE"), Netsum(kind="RESULT")
    near, far = socket.socketpair(type=socket.SOCK_DGRAM)
    with near, far:
        transport = Transport(config, near)
        for packet in (*[probe] * 8, result):
            far.send(bytes(packet))
        assert [packet.kind for packet in transport.receive(limit=2)] == [probe.kind, result.kind]
        far.send(bytes(probe))
        assert [packet.kind for packet in transport.receive(limit=2)] == [probe.kind]
