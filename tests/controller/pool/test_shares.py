"""The closed form, against BytePS's formula and a linear program."""

import random
from itertools import pairwise

import pytest
from scipy.optimize import linprog

from netsum_controller.pool.shares import WHOLE, Candidate, divide, link_loads


def hosts(prefix, count):
    return [f"{prefix}{n}" for n in range(count)]


def stars(names):
    return [Candidate(n + 1, host) for n, host in enumerate(names)]


def plane(number, ranks, leaves, spines):
    size = len(ranks) // len(leaves)
    links = [(host, leaves[rank // size], 1) for rank, host in enumerate(ranks)]
    links += [(leaf, spine, 1 / len(spines)) for leaf in leaves for spine in spines]
    return Candidate(number, spines[0], tuple(links))


def parts(ranks, candidates, **capacities):
    shares = divide(ranks, candidates, 1024, capacities).shares
    return pytest.approx([shares[each.id] / WHOLE for each in candidates], abs=1e-4)


def time(ranks, candidates, **capacities):
    loads = link_loads(ranks, candidates, divide(ranks, candidates, 1024, capacities).shares)
    return max(load / capacities.get(host, 1) for host, load in loads.items())


def best_time(ranks, candidates, capacities):
    loads = [each.loads(ranks) for each in candidates]
    names = sorted({host for load in loads for host in load})
    rows = [[*(load.get(host, 0) for load in loads), -capacities.get(host, 1)] for host in names]
    costs, whole = [0] * len(loads) + [1], [[1] * len(loads) + [0]]
    return linprog(costs, rows, [0] * len(rows), whole, [1]).fun


@pytest.mark.parametrize(("n", "k"), [(3, 1), (8, 0), (8, 1), (8, 4), (8, 8), (32, 20)])
def test_equal_links_follow_the_formula(n, k):
    ranks, scale = hosts("w", n), n * n + k * n - 2 * k
    candidates = stars(ranks + hosts("s", k))
    assert parts(ranks, candidates) == [(n - k) / scale] * n + [2 * (n - 1) / scale] * k
    assert 2 * (n - 1) / n / time(ranks, candidates) == pytest.approx(scale / n**2, rel=1e-3)


def test_spares_beyond_the_workers_share_evenly():
    ranks = hosts("w", 4)
    assert parts(ranks, stars(ranks + hosts("s", 10))) == [0] * 4 + [0.1] * 10


def test_a_host_with_most_ranks_takes_everything():
    candidates = stars(["a", "b", "spare"])
    assert parts(["a"], candidates) == [1, 0, 0]
    assert parts(["b"] * 4, candidates) == [0, 1, 0]
    assert parts(["a", "a", "b"], candidates) == [1, 0, 0]


def test_two_hosts_need_no_spare():
    assert parts(["a", "b"], stars(["a", "b", "spare"])) == [0.5, 0.5, 0]


def test_a_slow_worker_sheds_its_switch():
    ranks = hosts("w", 4)
    assert parts(ranks, stars(ranks), w0=0.25) == [0, 1 / 3, 1 / 3, 1 / 3]


def test_a_cabled_switch_takes_everything_unless_it_is_slow():
    ranks = hosts("w", 4)
    candidates = [*stars(["s0", "s1"]), Candidate(9, "home", cabled=True)]
    assert parts(ranks, candidates) == [0, 0, 1]
    assert parts(ranks, candidates, home=0.125) == [0.4, 0.4, 0.2]


def test_no_candidates_have_no_shares():
    assert divide(["a"], [], 64).shares == {}


@pytest.mark.parametrize("seed", range(40))
def test_stars_are_optimal(seed):
    rng = random.Random(seed)
    workers = hosts("w", rng.randint(2, 8))
    ranks = [host for host in workers for _ in range(rng.choice([1, 1, 2, 4]))]
    names = workers + hosts("s", rng.randint(0, 9))
    candidates = stars(rng.choices(names, k=rng.randint(1, 16)))
    capacities = {host: rng.choice([1, 1, 0.5, 0.1, 3]) for host in names}
    best = best_time(ranks, candidates, capacities)
    assert time(ranks, candidates, **capacities) == pytest.approx(best, rel=2e-3)


@pytest.mark.parametrize("capacities", [{}, {"s0": 0.25}, {"w5": 0.8}])
def test_planes_that_overlap_are_nearly_optimal(capacities):
    ranks, spares = hosts("w", 64), hosts("s", 16)
    leaves = [*zip(ranks[:32], ranks[32:], strict=True), *pairwise(spares)]
    candidates = [plane(n + 1, ranks, pair, pair) for n, pair in enumerate(leaves)]
    assert time(ranks, candidates, **capacities) < 1.02 * best_time(ranks, candidates, capacities)


@pytest.mark.parametrize(
    ("n", "switches", "window", "stripe"),
    [(2, 2, 512, 16), (8, 8, 512, 8), (8, 8, 64, 4), (32, 32, 1024, 2), (128, 32, 1024, 1)],
)
def test_the_stripe_suits_incast_and_the_window(n, switches, window, stripe):
    ranks = hosts("w", n)
    assert divide(ranks, stars(ranks[:switches]), window).stripe == stripe
