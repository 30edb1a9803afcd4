"""The window on links with a rate, in simulated time.

Chunks are small and the links slow to match, so a chunk takes as long as a full one at 200 Mbit/s.
"""

import pytest
from support.simulated.cluster import Cluster
from support.simulated.network import MS, NO_FAULTS, SECOND, US, Faults
from support.simulated.switch import shipped_build
from support.simulated.workloads import summing

from netsum_protocol import wire
from netsum_protocol.wire import FRAMING_BYTES, Flag, Header, Kind
from netsum_softswitch import Shaping

WORDS, CHUNK_TIME = 32, 60 * US
FRAME = FRAMING_BYTES + wire.packet_bytes(WORDS)
RATE = 8 * FRAME * SECOND / CHUNK_TIME


def links(hosts, faults=NO_FAULTS, uplinks=RATE, queue=800, slots=2048):
    cluster = Cluster(shipped_build(WORDS), hosts, 0, faults, window=1024, slots=slots, ring=1024)
    for number, host in enumerate(cluster.hosts):
        host.uplink.rate = uplinks
        cluster.switch.shape(cluster.clock, number, Shaping(RATE, queue * FRAME, 50 * FRAME))
    return cluster


def finish(cluster, ranks):
    """When the last rank had its sum."""
    assert cluster.finish(ranks)
    assert all(rank.result for rank in ranks)
    return max(rank.finished_at for rank in ranks)


def total(ranks, counter):
    return sum(getattr(rank.counters, counter) for rank in ranks)


def results(link):
    return [header for header in map(Header.unpack, link.tap) if header.kind == Kind.RESULT]


def freeze(cluster, host, duration):
    """As if its process had no core: packets pile up, and no timer fires."""
    rank, held, deliver = host.rank, [], host.downlink.deliver
    rank.alive, host.downlink.deliver = False, held.append
    cluster.clock.run(duration)
    rank.alive, host.downlink.deliver = True, deliver
    rank.receive(*held)


def test_the_link_stays_busy_and_a_hosts_own_queue_short():
    cluster = links(2)
    ranks = cluster.launch("job", cluster.hosts, summing(4000))
    for _ in range(20):
        cluster.clock.run(10 * MS)
        assert cluster.hosts[0].uplink.backlog < 20 * MS
    assert finish(cluster, ranks) < 1.03 * 4000 * CHUNK_TIME


@pytest.mark.parametrize("slow_hosts", [1, 2])
def test_the_window_grows_to_fill_a_long_path(slow_hosts):
    cluster = links(2)
    for host in cluster.hosts[:slow_hosts]:
        host.uplink.latency = host.downlink.latency = 15 * MS
    ranks = cluster.launch("job", cluster.hosts, summing(8000))
    cluster.clock.run(400 * MS)
    before = ranks[0].counters.chunks
    cluster.clock.run(120 * MS)
    assert ranks[0].counters.chunks - before > 0.9 * 120 * MS / CHUNK_TIME
    finish(cluster, ranks)


def test_marks_keep_the_switchs_queue_near_their_threshold():
    """Delay alone would leave 13 ms in it, and every result marked."""
    cluster = links(2, uplinks=None)
    ranks = cluster.launch("job", cluster.hosts, summing(4000))
    cluster.clock.run(100 * MS)
    cluster.hosts[0].downlink.tap = []
    assert finish(cluster, ranks) < 1.03 * 4000 * CHUNK_TIME
    marks = [bool(header.flags & Flag.CONGESTED) for header in results(cluster.hosts[0].downlink)]
    assert 0 < sum(marks) < 0.8 * len(marks)


def test_marks_are_still_answered_after_the_limit_is_cut_between_calls():
    def two_calls(rank):
        first = yield from summing(1500)(rank)
        yield 40 * MS
        return first and (yield from summing(3000)(rank))

    cluster = links(2)
    ranks = cluster.launch("job", cluster.hosts, two_calls)
    cluster.clock.run(110 * MS)
    assert total(ranks, "chunks") == 2 * 1500
    for number, host in enumerate(cluster.hosts):
        host.rank.set_window(80)
        cluster.switch.shape(cluster.clock, number, Shaping(RATE * 2 / 3, 800 * FRAME))
    cluster.hosts[0].downlink.tap = []
    finish(cluster, ranks)
    marks = [bool(header.flags & Flag.CONGESTED) for header in results(cluster.hosts[0].downlink)]
    assert 0 < sum(marks) < 0.8 * len(marks)


def test_loss_at_a_short_queue_shrinks_the_window():
    cluster = links(2, uplinks=None, queue=40)
    ranks = cluster.launch("job", cluster.hosts, summing(4000))
    cluster.clock.run(200 * MS)
    at_first, done = total(ranks, "retransmits"), total(ranks, "chunks")
    assert at_first
    assert finish(cluster, ranks) < 1.5 * 4000 * CHUNK_TIME
    assert total(ranks, "retransmits") - at_first < 0.1 * (total(ranks, "chunks") - done)


def test_one_percent_loss_costs_under_15_percent():
    cluster = links(8, Faults(loss=0.01))
    ranks = cluster.launch("job", cluster.hosts, summing(5000))
    assert finish(cluster, ranks) < 5000 * CHUNK_TIME / 0.85
    # Lost contributions, lost results and the answers to a reducer that lost one come to 3%.
    assert total(ranks, "retransmits") < 0.06 * total(ranks, "chunks")


def test_a_job_that_comes_second_gets_its_share_of_the_uplinks():
    cluster = links(4)
    first, second = cluster.hosts[:2], cluster.hosts[2:]
    for one, other in zip(first, second, strict=True):
        other.uplink.share(one.uplink)

    def late(rank):
        yield 60 * MS
        return (yield from summing(3000)(rank))

    jobs = [cluster.launch("a", first, summing(4000)), cluster.launch("b", second, late)]
    cluster.clock.run(200 * MS)
    before = [job[0].counters.chunks for job in jobs]
    cluster.clock.run(150 * MS)
    shares = [job[0].counters.chunks - start for job, start in zip(jobs, before, strict=True)]
    assert min(shares) > 0.8 * max(shares)
    finish(cluster, jobs[0] + jobs[1])


def test_a_result_that_waits_in_its_reducers_uplink_is_not_sent_again():
    cluster = links(8, slots=32)
    ranks = cluster.launch("job", cluster.hosts, summing(1500))
    for turn in range(6):
        cluster.clock.run(8 * MS)
        freeze(cluster, cluster.hosts[turn], 20 * MS)
    finish(cluster, ranks)
    assert total(ranks, "reducer_chunks") > total(ranks, "chunks") / 2 and total(ranks, "probes")
    assert total(ranks, "retransmits") < 0.001 * total(ranks, "chunks")


@pytest.mark.parametrize("slots", [2048, 32])
def test_ranks_that_lose_their_core_cause_no_resending(slots):
    cluster = links(3, slots=slots)
    ranks = cluster.launch("job", cluster.hosts, summing(5000))
    for turn in range(6):
        cluster.clock.run(15 * MS)
        freeze(cluster, cluster.hosts[turn % 3], 100 * MS)
    assert not any(rank.result for rank in ranks)
    finish(cluster, ranks)
    assert total(ranks, "probes")
    assert total(ranks, "retransmits") < 0.002 * total(ranks, "chunks")
